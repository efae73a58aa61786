"""Capsule lengths, and the non-linearities that rescale them."""

import copy
from collections.abc import Callable

import torch
from torch import Tensor, nn

from capskit.core.errors import CapskitError, unknown_name

Squash = str | Callable[[Tensor], Tensor]

# What multiplies a capsule of length n.
_FACTORS: dict[str, Callable[[Tensor], Tensor]] = {
    "standard": lambda n: n / (1 + n * n),  # Sabour et al. 2017
    "half": lambda n: n / (0.5 + n * n),  # Su Jianlin
    "unit": lambda n: (n * n + 1e-7).rsqrt(),
    "exponential": lambda n: -(-n).expm1() / n,  # Mazzia et al. 2021
}
# sqrt is infinitely steep at 0. A floor avoids that without the bias of an added epsilon, and
# this one keeps second derivatives within float32.
_LEAST_ENERGY = 1e-24


def widen(values: Tensor) -> Tensor:
    """At least float32: a squared length overflows float16 at 256."""
    if not isinstance(values, Tensor):
        kind = type(values).__name__
        raise CapskitError(
            f"Expected a tensor, got {kind}; of Capsules, give .pose or .activation."
        )
    if not values.is_floating_point():
        raise CapskitError(f"Capsules must be floating-point, got {values.dtype}; try .float().")
    return values.to(torch.promote_types(values.dtype, torch.float32))


def length(pose: Tensor) -> Tensor:
    """`(..., dim)` to `(...)`: the Euclidean length, with finite derivatives at zero."""
    return widen(pose).square().sum(-1).clamp_min(_LEAST_ENERGY).sqrt().to(pose.dtype)


def squash(pose: Tensor, kind: Squash = "standard") -> Tensor:
    """`(..., dim)` to `(..., dim)`: keeps each capsule's direction and maps its length n.

    "standard" gives n² / (1 + n²), "half" n² / (0.5 + n²), "exponential" 1 - exp(-n) and "unit"
    about 1. The zero capsule stays zero. A callable is applied as it is.
    """
    if not isinstance(kind, str):
        return kind(pose)
    check_squash(kind)
    wide = widen(pose)
    return (wide * _FACTORS[kind](length(wide).unsqueeze(-1))).to(pose.dtype)


def own_copy(kind: Squash) -> Squash:
    """A squash may be a module with parameters, of which each layer needs its own."""
    return copy.deepcopy(kind) if isinstance(kind, nn.Module) else kind


def check_squash(kind: Squash) -> None:
    if not callable(kind) and kind not in _FACTORS:
        raise unknown_name("squash", kind, _FACTORS)
