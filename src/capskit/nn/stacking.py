"""What lets a deep stack of routed layers learn: a normalisation and a residual block."""

import torch
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts
from capskit.core.squash import length, squash, widen
from capskit.nn.routed import RoutedLayer

_LEAST_SQUARE = 1e-16  # far below the usual epsilon, since the point is to revive tiny poses
_ENLARGING = 2.0**32


class CapsuleNorm(nn.Module):
    """Gives the capsules at each position a usual length again, and keeps their proportions.

    Poses `(batch, *grid, types, dim)` are divided by the root mean square of the lengths at their
    position, get a learned scale and shift, and are squashed. Activations become the new lengths,
    so this is for vector capsules. No example depends on another, in training or in evaluation.
    """

    def __init__(self, types: int, dim: int) -> None:
        super().__init__()
        require_counts(types=types, dim=dim)
        self.weight = nn.Parameter(torch.ones(types * dim))
        self.bias = nn.Parameter(torch.zeros(types * dim))
        self.capsule_shape = types, dim

    def forward(self, x: Tensor | Capsules, mask: Tensor | None = None) -> Capsules:
        children = _as_capsules(x, mask)
        given, mask = children.pose, children.mask
        pose, shape = widen(given), self.capsule_shape
        if pose.shape[-2:] != shape:
            raise CapskitError(
                f"CapsuleNorm expected poses (batch, *grid, {shape[0]}, {shape[1]}), but got "
                f"{tuple(pose.shape)}."
            )
        pose = pose if mask is None else pose.where(mask[..., None], 0)
        count = shape[0] if mask is None else mask.sum(-1).clamp_min(1)[..., None, None]
        mean_square = pose.square().sum((-2, -1), keepdim=True) / count
        # Enlarged, since ONNX's optimiser would drop the addition of so small a number.
        enlarged = _ENLARGING * mean_square + _ENLARGING * _LEAST_SQUARE
        pose = pose * (_ENLARGING**0.5 * enlarged.rsqrt())
        pose = squash(pose * self.weight.view(shape) + self.bias.view(shape), "exponential")
        pose = (pose if mask is None else pose.where(mask[..., None], 0)).to(given.dtype)
        return Capsules(pose, length(pose), mask)

    def extra_repr(self) -> str:
        return ", ".join(map(str, self.capsule_shape))


class CapsuleResidual(nn.Module):
    """`x + CapsuleNorm(layer(x))`, for a routed `layer` that keeps the shape of its input."""

    def __init__(self, layer: RoutedLayer) -> None:
        super().__init__()
        if not isinstance(layer, RoutedLayer):
            raise CapskitError(
                f"CapsuleResidual takes one routed layer, such as CapsuleConv2d, but got "
                f"{type(layer).__name__}. Around several, add their Capsules yourself."
            )
        self.layer, self.norm = layer, CapsuleNorm(layer.shape.parents, layer.shape.out_dim)
        # A new block changes its input little, so that a deep stack starts as a shallow one.
        nn.init.constant_(self.norm.weight, 0.3)

    def forward(self, x: Tensor | Capsules, mask: Tensor | None = None) -> Capsules:
        skipped, routed = _as_capsules(x, mask), self.layer(x, mask)
        if routed.pose.shape != skipped.pose.shape:
            raise CapskitError(
                f"CapsuleResidual needs a layer that keeps the shape of its poses, but this one "
                f"turns {tuple(skipped.pose.shape)} into {tuple(routed.pose.shape)}."
            )
        joined = skipped + self.norm(routed)
        return Capsules(joined.pose, joined.activation, skipped.mask)  # padding stays padding


def _as_capsules(x: Tensor | Capsules, mask: Tensor | None) -> Capsules:
    """With `mask` joined to their own."""
    given = x if isinstance(x, Capsules) else Capsules(x, length(x).clamp(max=1))
    if mask is None:
        return given
    if (mask.shape, mask.dtype) != (given.activation.shape, torch.bool):
        raise CapskitError(
            f"Expected a bool mask {tuple(given.activation.shape)}, one value per capsule, but got "
            f"{tuple(mask.shape)} of {mask.dtype}."
        )
    return Capsules(given.pose, given.activation, mask if given.mask is None else mask & given.mask)
