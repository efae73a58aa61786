"""Augments a whole batch, with one resampling."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.task import Augmentation

DRAWS, _KNOTS = 9, 4  # a warp moves so many points along each side, each with two draws more


def draws_for(limits: Augmentation) -> int:
    return DRAWS + 2 * _KNOTS**2 * bool(limits.warp)


def augment(images: Tensor, draws: Tensor, limits: Augmentation) -> Tensor:
    """Changes `(batch, channels, H, W)` images as `draws` `(batch, n)`, in [-1, 1), decide."""
    if limits.brightness or limits.contrast:
        lighter, stronger = draws[:, 5:7, None, None, None].unbind(1)
        from_mean = images - images.mean((1, 2, 3), keepdim=True)
        change = limits.brightness * lighter + limits.contrast * stronger * from_mean
        images = (images + change).clamp(0, 1)
    if limits.erase:
        images = _erase(images, draws[:, 7:9], limits.erase)
    if not (limits.shift or limits.zoom or limits.rotate or limits.warp or limits.flip):
        return images
    height, width = images.shape[2:]
    across, down = (
        _shift(draws[:, axis], limits.shift * side, limits.whole_pixels)
        for axis, side in enumerate((width, height))
    )
    angle, scale = draws[:, 2] * math.radians(limits.rotate), 1 + draws[:, 3] * limits.zoom
    mirror = torch.where((draws[:, 4] < 0) & limits.flip, -1, 1)
    cos, sin = angle.cos() / scale, angle.sin() / scale
    # The grid runs from -1 to 1 on both axes, so a rotation must allow for the aspect ratio.
    rows = [
        [mirror * cos, -mirror * sin * height / width, 2 * across / width],
        [sin * width / height, cos, 2 * down / height],
    ]
    matrix = torch.stack([torch.stack(row, 1) for row in rows], 1)
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    if limits.warp:
        moves = 2 * limits.warp * draws[:, DRAWS:].unflatten(1, (2, _KNOTS, _KNOTS))
        grid = grid + _smooth(moves, height, width)
    on_pixels = limits.whole_pixels and not (limits.zoom or limits.rotate or limits.warp)
    modes = "nearest" if on_pixels else "bilinear", "reflection" if limits.reflect else "zeros"
    return F.grid_sample(images, grid, *modes, align_corners=False)


def _shift(draws: Tensor, reach: float, whole: bool) -> Tensor:
    if not whole:
        return draws * reach
    return ((draws + 1) * (round(reach) + 0.5)).floor().clamp(max=2 * round(reach)) - round(reach)


def _smooth(knots: Tensor, height: int, width: int) -> Tensor:
    """Interpolates `(batch, 2, knot, knot)` to `(batch, height, width, 2)`, an axis at a time."""
    each_knot = torch.eye(_KNOTS, device=knots.device)[None, None]
    down, across = (
        F.interpolate(each_knot, (side, _KNOTS), mode="bicubic", align_corners=True)[0, 0]
        for side in (height, width)
    )
    return (down @ knots @ across.T).movedim(1, 3)


def _erase(images: Tensor, centres: Tensor, share: float) -> Tensor:
    """Gives a patch about each of `centres` `(batch, 2)` the image's mean colour."""
    rows, columns = (
        ((2 * torch.arange(side, device=centre.device) + 1) / side - 1 - centre[:, None]).abs()
        < share
        for side, centre in zip(images.shape[2:], centres.T, strict=True)
    )
    patch = rows[:, None, :, None] & columns[:, None, None]
    return images.mean((2, 3), keepdim=True).where(patch, images)
