"""A fixed description of an image, by the directions of its edges (after Dalal and Triggs 2005)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

_DIRECTIONS, _CELLS = 12, 7  # the latter along each side
_REACH = 1.6  # of the grid, in root mean square distances of the edges from their centre


def gradient_histograms(images: Tensor) -> Tensor:
    """`(batch, channel, H, W)` to `(batch, 588)`: a histogram for each cell of a grid.

    The grid follows the centre and the spread of the edges, so a figure may lie anywhere.
    """
    strength = _strength_by_direction(images)
    down, across = _cell_weights(strength.sum(1))
    return (down[:, None] @ strength @ across[:, None].mT).sqrt().flatten(1)


def _strength_by_direction(images: Tensor) -> Tensor:
    """`(batch, direction, H, W)`. A Sobel gradient is shared between its two nearest directions."""
    along_x = images.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    filters = torch.stack([along_x, along_x.T])[:, None]
    planes = F.pad(images.flatten(0, 1)[:, None], [1] * 4, "replicate")
    x, y = F.conv2d(planes, filters).unflatten(0, images.shape[:2]).unbind(2)
    length, direction = x.hypot(y), y.atan2(x) * _DIRECTIONS / math.tau
    lower = direction.floor()
    strength = images.new_zeros(len(images), _DIRECTIONS, *images.shape[2:])
    for nearby in (lower, lower + 1):
        share = 1 - (direction - nearby).abs()
        strength.scatter_add_(1, nearby.long() % _DIRECTIONS, length * share)
    return strength


def _cell_weights(edges: Tensor) -> list[Tensor]:
    """Triangular windows over the rows and over the columns, `(batch, cell, H or W)`."""
    edges = edges / edges.sum((1, 2), keepdim=True).clamp_min(1e-12)
    offsets, variance = [], edges.new_zeros(len(edges))
    for shares in (edges.sum(2), edges.sum(1)):
        places = torch.arange(shares.shape[1]).to(shares)
        offsets.append(places - (shares @ places)[:, None])
        variance += (shares * offsets[-1].square()).sum(1)
    width = (2 * _REACH / _CELLS * variance.sqrt()).clamp_min(1)[:, None, None]
    cells = torch.arange(_CELLS).to(edges)[:, None] - (_CELLS - 1) / 2
    return [(1 - (each[:, None] / width - cells).abs()).clamp_min(0) for each in offsets]
