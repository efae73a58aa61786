"""Augments a whole batch, with one resampling."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.task import Augmentation

DRAWS = 9


def augment(images: Tensor, draws: Tensor, limits: Augmentation) -> Tensor:
    """Changes `(batch, channels, H, W)` images as `draws` `(batch, DRAWS)`, in [-1, 1), decide."""
    if limits.brightness or limits.contrast:
        lighter, stronger = draws[:, 5:7, None, None, None].unbind(1)
        from_mean = images - images.mean((1, 2, 3), keepdim=True)
        change = limits.brightness * lighter + limits.contrast * stronger * from_mean
        images = (images + change).clamp(0, 1)
    if limits.erase:
        images = _erase(images, draws[:, 7:], limits.erase)
    if not (limits.shift or limits.zoom or limits.rotate or limits.flip):
        return images
    height, width = images.shape[2:]
    size = draws.new_tensor([width, height])
    reach = limits.shift * size
    if limits.whole_pixels:
        reach = reach.round()
        shift = ((draws[:, :2] + 1) * (reach + 0.5)).floor().minimum(2 * reach) - reach
    else:
        shift = draws[:, :2] * reach
    angle, scale = draws[:, 2] * math.radians(limits.rotate), 1 + draws[:, 3] * limits.zoom
    mirror = torch.where((draws[:, 4] < 0) & limits.flip, -1, 1)
    cos, sin = angle.cos() / scale, angle.sin() / scale
    # The grid runs from -1 to 1 on both axes, so a rotation must allow for the aspect ratio.
    rows = [
        [mirror * cos, -mirror * sin * height / width, 2 * shift[:, 0] / width],
        [sin * width / height, cos, 2 * shift[:, 1] / height],
    ]
    matrix = torch.stack([torch.stack(row, 1) for row in rows], 1)
    grid = F.affine_grid(matrix, list(images.shape), align_corners=False)
    on_pixels = limits.whole_pixels and not (limits.zoom or limits.rotate)
    modes = "nearest" if on_pixels else "bilinear", "reflection" if limits.reflect else "zeros"
    return F.grid_sample(images, grid, *modes, align_corners=False)


def _erase(images: Tensor, centres: Tensor, share: float) -> Tensor:
    """Gives a patch about each of `centres` `(batch, 2)` the image's mean colour."""
    rows, columns = (
        ((2 * torch.arange(side).to(centre) + 1) / side - 1 - centre[:, None]).abs() < share
        for side, centre in zip(images.shape[2:], centres.T, strict=True)
    )
    patch = rows[:, None, :, None] & columns[:, None, None]
    return images.mean((2, 3), keepdim=True).where(patch, images)
