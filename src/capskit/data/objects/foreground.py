"""Telling the object in a crop from a plain background."""

from typing import NamedTuple

import torch
from torch import Tensor

_PLAIN_SHARE, _PLAIN_TOLERANCE = 0.6, 0.04  # so much of a plain border is so near to one colour


class Foreground(NamedTuple):
    background: Tensor  # (count, channels, 1, 1): the median colour of the border
    plain: Tensor  # bool (count,): whether most of the border has that colour
    opacity: Tensor  # (count, 1, H, W): 0 for that colour, and 1 for what is far from it


def foreground(crops: Tensor) -> Foreground:
    """Of floats `(count, channels, H, W)`."""
    border = torch.cat([crops[..., [0, -1], :].flatten(2), crops[..., [0, -1]].flatten(2)], 2)
    background = border.median(2, keepdim=True).values
    near = (border - background).abs().amax(1) < _PLAIN_TOLERANCE
    contrast = (crops - background[..., None]).abs().amax(1, keepdim=True)
    full = 0.3 * contrast.amax((2, 3), keepdim=True).clamp_min(1e-3)
    plain = near.float().mean(1) >= _PLAIN_SHARE
    return Foreground(background[..., None], plain, (contrast / full).clamp(max=1))
