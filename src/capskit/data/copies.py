"""Examples that are copies or near-copies of each other.

Texts are copies if they differ only in case, spaces and punctuation. Images and volumes are
near-copies if they are all but equal when shrunk, as after resizing or saving as JPEG, and are far
nearer to each other than to the rest. Signals must be equal.
"""

import dataclasses
import math
import unicodedata
from typing import NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.data.examples import Examples, as_floats

_SKETCH_VALUES = 200
_MOST_DIFFERENCE = 0.12  # of a near-copy, as a share of the image's own contrast
# A near-copy is also within this share of the distance to the neighbour of this rank. Without that,
# plain things such as the digit 1 would all be copies of each other.
_SHARE_OF_NEIGHBOUR, _NEIGHBOUR = 0.25, 8
_PAIRS_AT_ONCE = 2**23
_MOST_ALL_PAIRS = 20_000  # in larger training sets, only exact copies are kept together
_LARGEST_SET, _LARGEST_SHARE = 5, 0.1  # more copies than that are just a common input


class Sketches(NamedTuple):
    """As much of some examples as it takes to know their copies."""

    keys: Tensor  # (count,) hashes
    small: Tensor  # (count, channels, *size) in float16; (count, 0) unless they are pictures

    @classmethod
    def of(cls, examples: Examples, size: tuple[int, ...] | None = None) -> Self:
        keys = _without_punctuation(examples).fingerprints()
        if examples.kind not in ("image", "volume"):
            return cls(keys, torch.empty(len(keys), 0, dtype=torch.float16))
        channels, *sides = examples.shape
        most = round((_SKETCH_VALUES / channels) ** (1 / len(sides)))
        size = size or tuple(min(side, most) for side in sides)
        small = [F.interpolate(as_floats(each), size, mode="area") for each in examples.pieces()]
        return cls(keys, torch.cat(small).half())

    def take(self, chosen: slice) -> "Sketches":
        return Sketches(self.keys[chosen], self.small[chosen])


def originals(examples: Sketches, among: Sketches) -> Tensor:
    """`(count,)`: for each example, the index of a copy `among` the others, or -1."""
    first = _first_places(among.keys)
    found = torch.tensor([first.get(key, -1) for key in examples.keys.tolist()])
    for example, other in _near_pairs(examples.small, among.small).flip(0).tolist():
        if examples.keys[example].item() not in first:
            found[example] = other
    return found


def grouped_with_copies(examples: Examples) -> Examples:
    """With `groups` that also join each example to its copies, if there are any."""
    count, sketches = len(examples), Sketches.of(examples)
    _, first, inverse = np.unique(sketches.keys.numpy(), True, True)
    links = np.stack([np.arange(count), first[inverse]], 1)
    if count <= _MOST_ALL_PAIRS:
        links = np.concatenate([links, _near_pairs(sketches.small, sketches.small).numpy()])
    sets = _connected(links, count)
    rare = np.bincount(sets)[sets] <= max(_LARGEST_SET, _LARGEST_SHARE * count)
    if not len(links := links[rare[links[:, 0]] & (links[:, 0] != links[:, 1])]):
        return examples
    if examples.groups is not None:
        _, first, inverse = np.unique(examples.groups, True, True)
        links = np.concatenate([links, np.stack([np.arange(count), first[inverse]], 1)])
    groups = _connected(links, count)
    if examples.groups is None:
        return dataclasses.replace(examples, groups=groups.astype(str).astype(object))
    leaders = np.unique(groups, return_index=True)[1]  # joined groups take one of their names
    return dataclasses.replace(examples, groups=examples.groups[leaders[groups]])


def _connected(links: np.ndarray, count: int) -> np.ndarray:
    """`(count,)`: one number for all that `(pairs, 2)` join, directly or through others."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(links)), links.T), shape=(count, count))
    return connected_components(graph, directed=False)[1]


def _first_places(keys: Tensor) -> dict[int, int]:
    return {key: index for index, key in reversed(list(enumerate(keys.tolist())))}


def _near_pairs(examples: Tensor, others: Tensor) -> Tensor:
    """`(pairs, 2)` indices into both; of an example's near-copies, the nearest comes first."""
    if examples.shape[1:] != others.shape[1:] or not examples[0].numel() or len(others) < 2:
        return torch.empty(0, 2, dtype=torch.long)
    examples, others = _blurred(examples.float()).flatten(1), _blurred(others.float()).flatten(1)
    contrast = (examples - examples.mean(1, keepdim=True)).norm(dim=1)
    examples, others = examples - others.mean(0), others - others.mean(0)
    squares, pairs = others.square().sum(1), []
    for rows in torch.arange(len(examples)).split(math.ceil(_PAIRS_AT_ONCE / len(others))):
        scores = torch.addmm(squares, examples[rows], others.T, alpha=-2)
        nearest = scores.topk(min(_NEIGHBOUR, len(others)), largest=False).indices
        distances = (others[nearest] - examples[rows, None]).norm(dim=2)  # anew, for exactness
        limit = (_MOST_DIFFERENCE * contrast[rows]).minimum(_SHARE_OF_NEIGHBOUR * distances[:, -1])
        row, rank = (distances < limit[:, None]).nonzero().T
        pairs.append(torch.stack([rows[row], nearest[row, rank]], 1))
    return torch.cat(pairs)


def _blurred(small: Tensor) -> Tensor:
    """Resizing blurs a copy, which then matters less. The coarser sketches are blurred enough."""
    return F.avg_pool2d(small, 2, 1) if small.ndim == 4 and min(small.shape[2:]) >= 14 else small


def _without_punctuation(examples: Examples) -> Examples:
    if examples.kind != "text" or examples.schema.tokens == "characters":
        return examples
    marks = torch.tensor(
        [all(unicodedata.category(letter)[0] == "P" for letter in word) for word in examples.words]
    )
    # A text of nothing but punctuation stays as it is.
    return examples.mapped(
        lambda texts: texts * ~(marks[texts] & (~marks[texts] & (texts > 0)).any(1, keepdim=True))
    )
