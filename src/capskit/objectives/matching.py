"""Which found objects are the marked ones, and the average precision that follows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from capskit.data.objects.found import Found

_NEAR = 1 / 3  # of a box's mean side
_LEAST_OVERLAP = 0.5


def by_centre(found: Found, marks: Tensor, usual_sizes: Sequence[float]) -> Tensor:
    """`(found,)`: the index of each one's mark in `(marks, 5)`, or -1.

    A hit has the mark's class, and lies within a third of its box's mean side of its centre. A
    point has the usual size of its class.
    """
    sides = marks[:, 3:].mean(1)
    # Nothing matches a class that the model lacks, so any size will do for that.
    usual = torch.tensor(usual_sizes)[marks[:, 0].long().clamp(max=len(usual_sizes) - 1)]
    sides = sides.where(sides > 0, usual)
    distance = (found.centre[:, None] - marks[:, 1:3]).norm(dim=2)
    return _greedy(found, marks, 1 - distance / (_NEAR * sides))


def by_overlap(found: Found, marks: Tensor) -> Tensor:
    """As `by_centre`, where a hit's box has an intersection over union of at least a half."""
    shared = _shared_area(found, marks)
    union = found.box.prod(1, keepdim=True) + marks[:, 3:].prod(1) - shared
    return _greedy(found, marks, shared / union - _LEAST_OVERLAP + 1e-7)


def in_crowds(found: Found, crowds: Tensor) -> Tensor:
    """Bool `(found,)`: whether half of each lies in a crowd of its class, and so is no mistake."""
    inside = _shared_area(found, crowds) >= _LEAST_OVERLAP * found.box.prod(1, keepdim=True)
    return (inside & (found.label[:, None] == crowds[:, 0])).any(1)


def _shared_area(found: Found, marks: Tensor) -> Tensor:
    """`(found, marks)`"""
    centre, box = found.centre[:, None], found.box[:, None]
    first = torch.maximum(centre - box / 2, marks[:, 1:3] - marks[:, 3:] / 2)
    last = torch.minimum(centre + box / 2, marks[:, 1:3] + marks[:, 3:] / 2)
    return (last - first).clamp_min(0).prod(2)


def average_precision(scores: Tensor, hits: Tensor, marks: int, as_coco: bool = False) -> float:
    """The area under the curve of the best precision at each recall or more, as in Pascal VOC.

    COCO takes the mean of that curve at 101 recalls instead.
    """
    hits = hits[scores.argsort(descending=True, stable=True)].double()
    best = (hits.cumsum(0) / torch.arange(1, len(hits) + 1)).flip(0).cummax(0).values.flip(0)
    if not as_coco:
        return float(best @ hits) / marks
    places = np.searchsorted(hits.cumsum(0).numpy() / marks, np.linspace(0, 1, 101))
    return float(np.append(best.numpy(), 0)[places].mean())


def _greedy(found: Found, marks: Tensor, fit: Tensor) -> Tensor:
    """In order of score, each takes the free mark of its class that has the best positive fit."""
    fit = fit.where(found.label[:, None] == marks[:, 0], 0)
    table, matches = fit.numpy(), torch.full((len(fit),), -1)
    for row in (fit > 0).any(1).nonzero()[:, 0].tolist():
        if table[row, mark := int(table[row].argmax())] > 0:
            matches[row], table[:, mark] = mark, 0
    return matches
