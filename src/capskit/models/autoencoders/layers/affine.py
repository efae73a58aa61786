"""Poses in the plane, as the six entries in the top two rows of an affine matrix."""

import math

import torch
from torch import Tensor


def gentle(raw: Tensor) -> Tensor:
    """Undoes the factors in `to_pose`, so that a unit of each of `(..., 6)` moves a pose alike."""
    scales, angle, rest = raw.split([2, 1, 3], -1)
    return torch.cat([scales, angle / (2 * math.pi), 0.2 * rest], -1)


def to_pose(raw: Tensor, dim: int = -1, similarity: bool = False) -> Tensor:
    """Two scales, an angle, a shear and two shifts along `dim`, to a pose along `dim`.

    This is the map of Kosiorek et al. 2019. Zeros give 0.51 times the identity.
    """
    wide, tall, angle, shear, x, y = raw.unbind(dim)
    wide, angle = wide.sigmoid() + 0.01, 2 * math.pi * angle
    tall = wide if similarity else tall.sigmoid() + 0.01
    cos, sin = angle.cos(), angle.sin()
    a, b, c, d = wide * cos, -wide * sin, tall * sin, tall * cos
    if not similarity:
        shear = (5 * shear).tanh()
        a, b = a + shear * c, b + shear * d
    return torch.stack([a, b, (5 * x).tanh(), c, d, (5 * y).tanh()], dim)


def compose(outer: Tensor, inner: Tensor, dim: int = -1) -> Tensor:
    """The matrix product outer x inner. Other axes broadcast."""
    a, b, x, c, d, y = inner.unbind(dim)
    rows = [row.unbind(dim) for row in outer.chunk(2, dim)]
    entries = [(p * a + q * c, p * b + q * d, p * x + q * y + shift) for p, q, shift in rows]
    return torch.stack([*entries[0], *entries[1]], dim)


def invert(pose: Tensor) -> Tensor:
    """`(..., 6)` to `(..., 2, 3)`. A pose maps template to image; drawing needs the reverse."""
    a, b, x, c, d, y = pose.unbind(-1)
    adjugate = torch.stack([d, -b, b * y - d * x, -c, a, c * x - a * y], -1)
    return (adjugate / (a * d - b * c)[..., None]).unflatten(-1, (2, 3))
