"""Segmenting an input of any size in overlapping tiles, whose answers are blended."""

import itertools
import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from capskit.data.masked import Region

_TILE_SIDE, _TILE_VALUES = {2: 512, 3: 96}, 2**24
_OVERLAP = 32  # pixels
_COARSEST = 8  # tiles start at multiples of a network's coarsest stride, so that they agree


def tile_for(shape: Sequence[int]) -> tuple[int, ...]:
    """For a model that learned from crops of `(channels, *size)`."""
    channels, *crop = shape
    side = min(_TILE_SIDE[len(crop)], int((_TILE_VALUES / channels) ** (1 / len(crop))))
    return tuple(_COARSEST * math.ceil(max(side, own, 2 * _OVERLAP) / _COARSEST) for own in crop)


def segmented(scores_in: Callable[[Region], Tensor], within: Region, tile: Sequence[int]) -> Tensor:
    """The class of each pixel `within`, as uint8. `scores_in` gives `(classes, *size)` of a tile.

    Scores are kept only for one layer of tiles across the longest axis.
    """
    size = [each.stop - each.start for each in within]
    spans = [_spans(*sides) for sides in zip(size, tile, strict=True)]
    along = size.index(max(size))
    found, carried = torch.empty(size, dtype=torch.uint8), None
    for layer, following in itertools.pairwise([*spans[along], slice(size[along], None)]):
        sums = None
        for region in itertools.product(*spans[:along], [layer], *spans[along + 1 :]):
            moved = (
                slice(it.start + at.start, it.stop + at.start)
                for it, at in zip(region, within, strict=True)
            )
            scores = scores_in(tuple(moved))
            if sums is None:
                sums = scores.new_zeros(
                    len(scores), *size[:along], layer.stop - layer.start, *size[along + 1 :]
                )
            sums[(slice(None), *region[:along], slice(None), *region[along + 1 :])] += _faded(
                scores
            )
        assert sums is not None
        if carried is not None:
            sums.narrow(along + 1, 0, carried.shape[along + 1]).add_(carried)
        done, carried = sums.tensor_split([following.start - layer.start], along + 1)
        found.narrow(along, layer.start, done.shape[along + 1]).copy_(done.max(0).indices)
        carried = carried.clone()
    return found


def _spans(side: int, tile: int) -> list[slice]:
    starts = range(0, max(1, side - _OVERLAP), tile - _OVERLAP)
    return [slice(start, min(start + tile, side)) for start in starts]


def _faded(scores: Tensor) -> Tensor:
    """Towards the edges, where a tile sees the least. Only the order of the sums matters."""
    for axis, side in enumerate(scores.shape[1:], 1):
        inwards = torch.arange(1, side + 1)
        weights = (inwards.minimum(inwards.flip(0)) / _OVERLAP).clamp(max=1).square()
        scores = scores * weights.view(-1, *[1] * (scores.ndim - 1 - axis))
    return scores
