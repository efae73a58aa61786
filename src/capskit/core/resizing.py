"""Resizing by area, in operations that every device has."""

from collections.abc import Sequence

import torch
from torch import Tensor


def resized_by_area(values: Tensor, size: Sequence[int]) -> Tensor:
    """`(batch, channels, *any size)` to `(batch, channels, *size)`, as adaptive average pooling.

    On Apple's GPUs that refuses sizes which do not divide (PyTorch issue 96056), so there each
    axis is multiplied by a matrix of averaging weights.
    """
    if values.shape[2:] == tuple(size):
        return values
    if values.is_mps:
        return _by_matrices(values, size)
    return torch.nn.functional.interpolate(values, tuple(size), mode="area")


def _by_matrices(values: Tensor, size: Sequence[int]) -> Tensor:
    for side in size:  # each product takes the first spatial axis, and puts the new one last
        identity = torch.eye(values.shape[2])[None]
        weights = torch.nn.functional.adaptive_avg_pool1d(identity, side)[0].to(values)
        values = values.movedim(2, -1) @ weights
    return values
