"""Beliefs about an angle, as Fourier series of their log density.

A belief is `(..., 2 * HARMONICS)`: the weights of cos(k angle), and then of sin(k angle). It can be
flat for a round thing, or have several peaks for a symmetric one. Beliefs are pooled by adding.
"""

import math

import torch
from torch import Tensor

HARMONICS = 6
_STEPS = 72
_TARGET_BLUR = math.radians(3)  # keeps a belief from growing ever sharper in training


def waves(angle: Tensor) -> Tensor:
    """`(...)` to `(..., 2 * HARMONICS)`, whose product with a belief is the log density there."""
    phases = angle[..., None] * _orders(angle)
    return torch.cat([phases.cos(), phases.sin()], -1)


def turn(belief: Tensor, angle: Tensor) -> Tensor:
    """The belief about an angle that is greater by `angle` `(...)`."""
    (even, odd), (cos, sin) = belief.chunk(2, -1), waves(angle).chunk(2, -1)
    return torch.cat([even * cos - odd * sin, even * sin + odd * cos], -1)


def most_likely(belief: Tensor) -> Tensor:
    """`(...)`: the best of a grid of angles, improved by one step of Newton's method."""
    grid = _grid(belief)
    angle = grid[(belief @ waves(grid).T).argmax(-1)]
    value, slope = turn(belief, -angle).chunk(2, -1)
    orders, half_step = _orders(belief), math.pi / _STEPS
    curvature = (value * orders**2).sum(-1).clamp_min(1e-6)
    return angle + ((slope * orders).sum(-1) / curvature).clamp(-half_step, half_step)


def softened(belief: Tensor, most: float) -> Tensor:
    """With the same peaks, but amplitudes that sum to less than `most`."""
    even, odd = belief.chunk(2, -1)
    amplitude = (even**2 + odd**2 + 1e-12).sqrt().sum(-1, keepdim=True)
    return belief * most / (most + amplitude)


def surprise(belief: Tensor, angle: Tensor) -> Tensor:
    """`(...)`: the negative log likelihood of `angle`. It is 0 for a flat belief."""
    damping = (-0.5 * (_TARGET_BLUR * _orders(belief)) ** 2).exp().repeat(2)
    total = (belief @ waves(_grid(belief)).T).logsumexp(-1) - math.log(_STEPS)
    return total - (belief * damping * waves(angle)).sum(-1)


def _orders(like: Tensor) -> Tensor:
    return torch.arange(1, HARMONICS + 1, dtype=like.dtype, device=like.device)


def _grid(like: Tensor) -> Tensor:
    return (torch.arange(_STEPS, dtype=like.dtype, device=like.device) / _STEPS - 0.5) * math.tau
