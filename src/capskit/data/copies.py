"""Examples that are copies or near-copies of each other.

Copies have the same key. Near-copies are pictures that are all but equal when shrunk, and far
nearer to each other than to the rest. Each kind of input makes its own keys and small pictures.
"""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.data.examples import Examples

_MOST_DIFFERENCE = 0.12  # of a near-copy, as a share of the image's own contrast
# A near-copy is also within this share of the distance to the neighbour of this rank. Without that,
# plain things such as the digit 1 would all be copies of each other.
_SHARE_OF_NEIGHBOUR, _NEIGHBOUR = 0.25, 8
_PAIRS_AT_ONCE = 2**23
# Many pictures are sorted into cells of about this size, and each also visits the next nearest.
_CELL, _CELLS_VISITED = 2500, 3
_LARGEST_SET, _LARGEST_SHARE = 5, 0.1  # more copies than that are just a common input


class Sketches(NamedTuple):
    """As much of some examples as it takes to know their copies."""

    keys: Tensor  # (count,) hashes
    small: Tensor  # (count, channels, *size) in float16; (count, 0) unless they are pictures

    @classmethod
    def of_keys(cls, keys: Tensor) -> Self:
        return cls(keys, torch.empty(len(keys), 0, dtype=torch.float16))

    @classmethod
    def joined(cls, parts: Sequence["Sketches"]) -> Self:
        """Pictures of another shape than the first are left blank, and so match nothing."""
        pictures = [each.small for each in parts]
        shape = pictures[0].shape[1:]
        small = [x if x.shape[1:] == shape else x.new_full((len(x), *shape), -1) for x in pictures]
        return cls(torch.cat([each.keys for each in parts]), torch.cat(small))

    def take(self, chosen: Tensor) -> "Sketches":
        return Sketches(self.keys[chosen], self.small[chosen])


def originals(examples: Sketches, among: Sketches) -> Tensor:
    """`(count,)`: for each example, the index of a copy `among` the others, or -1."""
    first = {key: index for index, key in reversed(list(enumerate(among.keys.tolist())))}
    found = torch.tensor([first.get(key, -1) for key in examples.keys.tolist()])
    for example, other in _near_pairs(examples.small, among.small).flip(0).tolist():
        if examples.keys[example].item() not in first:
            found[example] = other
    return found


def copies_within(sketches: Sketches) -> list[list[int]]:
    """Pairs of indices that link each example to its copies and its near-copies."""
    near = _near_pairs(sketches.small, sketches.small).numpy()
    links = np.concatenate([_links_among_equals(sketches.keys.numpy()), near])
    return links[links[:, 0] != links[:, 1]].tolist()


def grouped_with_copies(examples: Examples, copies: list[list[int]]) -> Examples:
    """With `groups` that also join each example to its `copies`, if there are any."""
    count, links = len(examples), np.array(copies, int).reshape(-1, 2)
    sets = _connected(links, count)
    rare = np.bincount(sets)[sets] <= max(_LARGEST_SET, _LARGEST_SHARE * count)
    if not len(links := links[rare[links[:, 0]]]):
        return examples
    if examples.groups is None:
        groups = _connected(links, count).astype(str).astype(object)
        return dataclasses.replace(examples, groups=groups)
    groups = _connected(np.concatenate([links, _links_among_equals(examples.groups)]), count)
    leaders = np.unique(groups, return_index=True)[1]  # joined groups take one of their names
    return dataclasses.replace(examples, groups=examples.groups[leaders[groups]])


def _connected(links: np.ndarray, count: int) -> np.ndarray:
    """`(count,)`: one number for all that `(pairs, 2)` join, directly or through others."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links)), links.T), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _links_among_equals(values: np.ndarray) -> np.ndarray:
    """`(count, 2)`: each index, and the first that has the same value."""
    _, first, inverse = np.unique(values, True, True)
    return np.stack([np.arange(len(values)), first[inverse]], 1)


def _near_pairs(examples: Tensor, others: Tensor) -> Tensor:
    """`(pairs, 2)` indices into both; of an example's near-copies, the nearest comes first."""
    if examples.shape[1:] != others.shape[1:] or not examples[0].numel() or len(others) < 2:
        return torch.empty(0, 2, dtype=torch.long)
    examples, others = _blurred(examples.float()).flatten(1), _blurred(others.float()).flatten(1)
    tolerance = _MOST_DIFFERENCE * (examples - examples.mean(1, keepdim=True)).norm(dim=1)
    examples, others = examples - others.mean(0), others - others.mean(0)
    pairs = []
    for asking, visiting in _cells(examples, others):
        near = others[visiting]
        for rows in asking.split(math.ceil(_PAIRS_AT_ONCE / len(near))):
            nearest = _nearest(examples[rows], near, _NEIGHBOUR)
            distances = (near[nearest] - examples[rows, None]).norm(dim=2)  # anew, for exactness
            limit = tolerance[rows].minimum(_SHARE_OF_NEIGHBOUR * distances[:, -1])
            row, rank = (distances < limit[:, None]).nonzero().T
            pairs.append(torch.stack([rows[row], visiting[nearest[row, rank]]], 1))
    return torch.cat(pairs)


def _cells(examples: Tensor, others: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Indices into both: some examples, and those of the others that may be their neighbours."""
    centres = others[::_CELL].unique(dim=0)
    home, visited = _nearest(examples, centres, 1)[:, 0], _nearest(others, centres, _CELLS_VISITED)
    for cell in home.unique():
        yield (home == cell).nonzero()[:, 0], (visited == cell).any(1).nonzero()[:, 0]


def _nearest(points: Tensor, others: Tensor, count: int) -> Tensor:
    """`(points, count)` indices into `others`, the nearest first."""
    scores = torch.addmm(others.square().sum(1), points, others.T, alpha=-2)
    return scores.topk(min(count, len(others)), largest=False).indices


def _blurred(small: Tensor) -> Tensor:
    """Resizing blurs a copy, which then matters less. The coarser sketches are blurred enough."""
    return F.avg_pool2d(small, 2, 1) if small.ndim == 4 and min(small.shape[2:]) >= 14 else small
