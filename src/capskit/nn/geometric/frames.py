"""Geometric poses, and what an image looks like from one.

A pose is `(x, y, angle, log scale)`. Lengths are in pixels from the image's top left corner, so the
first pixel's centre is at (0.5, 0.5). Angles are in radians, anticlockwise as the image is seen.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.precision import without_autocast


def place(pose: Tensor, offset: Tensor) -> Tensor:
    """Where `offset` `(..., 2)`, in the frame of `pose` `(..., 4)`, lies in the image."""
    x, y, angle, log_scale = pose.unbind(-1)
    cos, sin = log_scale.exp() * angle.cos(), log_scale.exp() * angle.sin()
    across, down = offset.unbind(-1)
    return torch.stack([x + cos * across + sin * down, y - sin * across + cos * down], -1)


def locate(pose: Tensor, point: Tensor) -> Tensor:
    """The way back from `place`: the offset of `point` `(..., 2)` in the frame of `pose`."""
    inverse = torch.cat([torch.zeros_like(pose[..., :2]), -pose[..., 2:]], -1)
    return place(inverse, point - pose[..., :2])


def enlarged(pose: Tensor, factor: float) -> Tensor:
    """`(..., 4)` as it is in an image that is `factor` times as large."""
    shift = pose.new_tensor([0, 0, 0, math.log(factor)])
    return pose * pose.new_tensor([factor, factor, 1, 1]) + shift


def square_offsets(side: int, spacing: float) -> Tensor:
    """`(side * side, 2)`: a grid about the origin, row by row."""
    steps = (torch.arange(side) - (side - 1) / 2) * spacing
    return torch.stack(torch.meshgrid(steps, steps, indexing="xy"), -1).flatten(0, 1)


def sample(images: Tensor, poses: Tensor, offsets: Tensor) -> Tensor:
    """Reads `(batch, channels, H, W)` at `offsets` `(samples, 2)` from `poses` `(batch, count, 4)`.

    Gives `(batch, count, samples, channels)`. Beyond its edge, an image goes on as it ends.
    """
    corners = place(poses[:, :, None], F.pad(torch.eye(2).to(poses), (0, 0, 1, 0)))
    corners = corners * poses.new_tensor([2 / images.shape[3], 2 / images.shape[2]]) - 1
    weights = torch.cat([1 - offsets.sum(1, keepdim=True), offsets], 1)
    with without_autocast(images):
        grid = (corners.mT @ weights.T).mT
    return F.grid_sample(images, grid, "bilinear", "border", False).permute(0, 2, 3, 1)


def blur(images: Tensor, sigma: float) -> Tensor:
    """A Gaussian blur of `(batch, channels, H, W)`."""
    reach = math.ceil(2 * sigma)
    taps = [math.exp(-0.5 * (step / sigma) ** 2) for step in range(-reach, reach + 1)]
    height, width = images.shape[2:]
    images = F.pad(images, (reach,) * 4, "replicate")
    # Sums of shifted views are several times as fast as a convolution of so few channels.
    for axis, side in ((2, height), (3, width)):
        total = images.narrow(axis, 0, side) * (taps[0] / sum(taps))
        for start, tap in enumerate(taps[1:], 1):
            total = total.add(images.narrow(axis, start, side), alpha=tap / sum(taps))
        images = total
    return images
