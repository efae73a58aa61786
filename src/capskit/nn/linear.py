"""The capsule layer in which every child votes for every parent."""

import contextlib
import math
from typing import Literal, overload

import torch
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts
from capskit.core.squash import widen
from capskit.routing import DynamicRouting, LayerShape, Routing, Votes


class CapsuleLinear(nn.Module):
    """Routes `in_capsules` children of `in_dim` to `out_capsules` parents of `out_dim`.

    `weight` is `(child, parent, out_dim, in_dim)`. With `in_capsules=None` all children share
    `(parent, out_dim, in_dim)`, so there may be any number of them, in any order. The default
    routing is `DynamicRouting()`.
    """

    def __init__(
        self,
        in_capsules: int | None,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        *,
        routing: Routing | None = None,
    ) -> None:
        super().__init__()
        children = () if in_capsules is None else (in_capsules,)
        require_counts(
            in_capsules=children, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim
        )
        self.routing = DynamicRouting() if routing is None else routing
        if not isinstance(self.routing, Routing):
            raise CapskitError(
                f"routing must be a Routing such as DynamicRouting(), got {routing!r}."
            )
        self.shape = LayerShape(in_capsules, in_dim, out_capsules, out_dim)
        self.weight = nn.Parameter(torch.empty(*children, out_capsules, out_dim, in_dim))
        nn.init.normal_(self.weight, std=self.routing.weight_std(self.shape))
        self.router = self.routing.build(self.shape)

    @overload
    def forward(
        self, x: Tensor | Capsules, mask: Tensor | None = ..., *, couplings: Literal[False] = ...
    ) -> Capsules: ...
    @overload
    def forward(
        self, x: Tensor | Capsules, mask: Tensor | None = ..., *, couplings: Literal[True]
    ) -> tuple[Capsules, Tensor]: ...
    def forward(
        self, x: Tensor | Capsules, mask: Tensor | None = None, *, couplings: bool = False
    ) -> Capsules | tuple[Capsules, Tensor]:
        """Poses `(batch, *child, in_dim)` to parents with poses `(batch, out_capsules, out_dim)`.

        Several child axes, such as a grid and its types, are flattened. `mask` is bool
        `(batch, *child)`, True for a real child. With `couplings=True` the result is a pair, whose
        second part is `(iteration, batch, child, parent)`; that takes the reference path.
        """
        pose, activation, mask = self._flatten(x, mask)
        device = pose.device.type
        record: list[Tensor] | None = [] if couplings else None
        # Sums over thousands of votes, and the logits made from them, need float32.
        autocast = torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)
        wide, weight = widen(pose), widen(self.weight)
        if wide.dtype != weight.dtype:
            raise CapskitError(
                f"The poses are {pose.dtype} but the layer is {self.weight.dtype}; "
                f"convert them with .to({self.weight.dtype})."
            )
        activation = None if activation is None else activation.to(wide.dtype)
        votes = Votes(wide, weight, activation, mask, record)
        with torch.autocast(device, enabled=False) if autocast else contextlib.nullcontext():
            out: Capsules = self.router(votes)
        if not autocast:
            out = Capsules(out.pose.to(pose.dtype), out.activation.to(pose.dtype), out.mask)
        if record is None:
            return out
        if not record:
            raise CapskitError(f"{self.routing} has no couplings: it never calls votes.normalise.")
        return out, torch.stack(record)

    def _flatten(
        self, x: Tensor | Capsules, mask: Tensor | None
    ) -> tuple[Tensor, Tensor | None, Tensor | None]:
        """Checks the input, and gives poses, activations and the mask with one child axis."""
        if not isinstance(x, Tensor | Capsules):
            raise CapskitError(f"CapsuleLinear takes a Tensor or Capsules, got {type(x).__name__}.")
        if isinstance(x, Capsules):
            pose, activation, masks = x.pose, x.activation, [mask, x.mask]
        else:
            pose, activation, masks = x, None, [mask]
        children, in_dim = self.shape.children, self.shape.in_dim
        wrong_count = children is not None and math.prod(pose.shape[1:-1]) != children
        if pose.ndim < 3 or pose.shape[-1] != in_dim or wrong_count:
            raise CapskitError(
                f"CapsuleLinear expected poses (batch, {children or 'children'}, {in_dim}), or a "
                f"grid of as many children, but got {tuple(pose.shape)}."
            )
        for name, given in [("activation", activation), *[("mask", each) for each in masks]]:
            if given is not None and given.shape != pose.shape[:-1]:
                raise CapskitError(
                    f"CapsuleLinear expected the {name} to be {tuple(pose.shape[:-1])}, one value "
                    f"per child, but got {tuple(given.shape)}."
                )
        real = None
        for each in masks:
            if each is not None and each.dtype != torch.bool:
                raise CapskitError(f"The mask must be bool, got {each.dtype}; try mask.bool().")
            if each is not None:
                real = each.flatten(1) if real is None else real & each.flatten(1)
        return pose.flatten(1, -2), None if activation is None else activation.flatten(1), real

    def extra_repr(self) -> str:
        sizes = (self.shape.children, self.shape.in_dim, self.shape.parents, self.shape.out_dim)
        return f"{', '.join(map(str, sizes))}, routing={self.routing}"
