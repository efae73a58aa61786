"""What the routed layers share: weights, a router, input checks and precision."""

import logging
from typing import Literal, overload

import torch
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.precision import under_autocast, without_autocast
from capskit.core.settings import convert
from capskit.core.squash import widen
from capskit.kernels import dispatch
from capskit.routing import DynamicRouting, LayerShape, Routing, Votes

log = logging.getLogger(__name__)

_VANISHED = 1e-4  # no entry of any pose is larger

Transform = Literal["linear", "matrix", "single", "none"]


def is_matrix(transform: str, in_dim: int, out_dim: int) -> bool:
    convert("transform", transform, Transform)
    if transform == "none" and in_dim != out_dim:
        raise CapskitError(
            f"With transform='none' a vote is its child's pose, so in_dim and out_dim must be "
            f"equal, got {in_dim} and {out_dim}."
        )
    if transform == "matrix" and (in_dim, out_dim) != (16, 16):
        raise CapskitError(
            f"transform='matrix' multiplies 4x4 poses, so in_dim and out_dim must be 16, got "
            f"{in_dim} and {out_dim}."
        )
    return transform == "matrix"


class RoutedLayer(nn.Module):
    """A subclass gives the wiring: `check`, `wire` and, if parents lie on a grid, `arrange`."""

    def __init__(
        self,
        shape: LayerShape,
        voters: tuple[int, ...],
        routing: Routing | None,
        transform: Transform,
    ) -> None:
        """`voters` are the leading axes of the weight: the children that have their own."""
        super().__init__()
        self.shape, self._routing = shape, DynamicRouting() if routing is None else routing
        per_pair = (4, 4) if shape.matrix else (shape.out_dim, shape.in_dim)
        self.pairs, alike = (*voters, shape.parents), transform in ("single", "none")
        self.transform = transform
        self._require_suitable(self.routing)
        self.weight_shape = per_pair if alike else (*self.pairs, *per_pair)
        if transform == "none":
            self.register_buffer("weight", torch.eye(shape.in_dim), persistent=False)
        else:
            self.weight = nn.Parameter(torch.empty(self.weight_shape))
            nn.init.normal_(self.weight, std=self.routing.weight_std(shape))
        self.router = self.routing.build(shape)
        self._has_run = False

    @property
    def routing(self) -> Routing:
        """Another may be assigned, if it learns the same weights of its own, or none."""
        return self._routing

    @routing.setter
    def routing(self, routing: Routing) -> None:
        self._require_suitable(routing)
        router, learned = routing.build(self.shape), self.router.state_dict(keep_vars=True)
        shapes = [{it: each[it].shape for it in each} for each in (learned, router.state_dict())]
        if shapes[0] != shapes[1]:
            raise CapskitError(
                f"{routing} and this layer's {self.routing} differ in the weights that they learn, "
                "so one cannot replace the other. Make a new layer."
            )
        for name, parameter in router.named_parameters():  # loading would take these flags
            parameter.requires_grad_(learned[name].requires_grad)
        router.to(self.weight.device, self.weight.dtype).load_state_dict(learned, assign=True)
        self._routing, self.router = routing, router.train(self.training)

    def _require_suitable(self, routing: object) -> None:
        if not isinstance(routing, Routing):
            raise CapskitError(
                f"routing must be a Routing such as DynamicRouting(), got {routing!r}."
            )
        if self.transform in ("single", "none") and not routing.starts_apart:
            raise CapskitError(
                f"With transform={self.transform!r} all parents get the same votes, and since this "
                "routing starts from uniform couplings they would stay identical. Use "
                "InterestRouting, or 'linear' or 'matrix'."
            )

    def check(self, pose_shape: tuple[int, ...]) -> None:
        raise NotImplementedError

    def wire(self, children: Capsules, weight: Tensor, record: list[Tensor] | None) -> Votes:
        raise NotImplementedError

    def arrange(self, values: Tensor, children: Capsules) -> Tensor:
        """Unflattens the first axis of a router's result."""
        return values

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
        """Routes children, given as `Capsules` or as fully active poses, to parents.

        `mask` is bool with one value per child, True for a real one. With `couplings=True` the
        result is a pair, whose second part is `(iteration, batch, *parent grid, child, parent)`;
        that takes the reference path.
        """
        children = self._children(x, mask)
        dtype = children.pose.dtype
        # Sums over thousands of votes, and the logits made from them, need float32.
        pose, weight = widen(children.pose), widen(self.weight)
        if weight.shape != self.weight_shape:
            raise CapskitError(
                f"Expected the weight to be {self.weight_shape}, but got {tuple(weight.shape)}."
            )
        if pose.dtype != weight.dtype:
            raise CapskitError(
                f"The poses are {dtype} but the layer is {self.weight.dtype}; "
                f"convert them with .to({self.weight.dtype})."
            )
        children = Capsules(pose, children.activation.to(pose.dtype), children.mask)
        record: list[Tensor] | None = [] if couplings else None
        autocast = under_autocast(pose)
        with without_autocast(pose):
            weight = weight.expand(*self.pairs, -1, -1).contiguous() if weight.ndim == 2 else weight
            votes = self.wire(children, weight, record)
            routed: Capsules = self.router(votes)
        self._warn_of_vanishing(children, routed)
        pose, activation = (
            self.arrange(each if autocast else each.to(dtype), children)
            for each in (routed.pose, routed.activation)
        )
        real = None if routed.mask is None else self.arrange(routed.mask, children)
        if real is None and children.mask is not None and activation.ndim > 2:
            # A window of padding is padding.
            real = self.arrange(votes.count() > 0, children)[..., None].expand_as(activation)
        out = Capsules(pose, activation, real)
        if record is None:
            return out
        if not record:
            raise CapskitError(f"{self.routing} has no couplings: it never calls votes.normalise.")
        return out, torch.stack([self.arrange(each, children) for each in record])

    def _warn_of_vanishing(self, children: Capsules, parents: Capsules) -> None:
        """Only the layer where it happens speaks, so a stack says it once.

        Only the first pass of training is looked at, since reading a value makes a GPU's host wait.
        """
        if not self.training or torch.compiler.is_compiling() or self._has_run:
            return
        if not (parents.pose.numel() and dispatch.has_values(parents.pose)):
            return
        self._has_run = True
        before, after = (each._cleared().pose.detach().abs() for each in (children, parents))
        if before.numel() and before.max() >= _VANISHED > after.max():
            log.warning(
                "The capsules have vanished in %s: no entry of a pose exceeds %.0e. The usual "
                "cause is the squash, which squares short lengths. The network will hardly learn "
                "unless each routed layer is followed by a CapsuleNorm, or wrapped in a "
                "CapsuleResidual.",
                *(type(self).__name__, float(after.max())),
            )

    def _children(self, x: Tensor | Capsules, mask: Tensor | None) -> Capsules:
        """Checks the input, and joins its own mask with the given one."""
        layer = type(self).__name__
        if not isinstance(x, Tensor | Capsules):
            raise CapskitError(f"{layer} takes a Tensor or Capsules, got {type(x).__name__}.")
        given = x if isinstance(x, Capsules) else Capsules(x, x.new_ones(x.shape[:-1]))
        self.check(tuple(given.pose.shape))
        expected, real = given.pose.shape[:-1], None
        for name, each in (("activation", given.activation), ("mask", given.mask), ("mask", mask)):
            if each is not None and each.shape != expected:
                raise CapskitError(
                    f"{layer} expected the {name} to be {tuple(expected)}, one value per child, "
                    f"but got {tuple(each.shape)}."
                )
            if each is not None and name == "mask":
                if each.dtype != torch.bool:
                    raise CapskitError(f"The mask must be bool, got {each.dtype}; try mask.bool().")
                real = each if real is None else real & each
        return Capsules(given.pose, given.activation, real)


def regroup(children: Capsules, positions: int, types: int) -> Capsules:
    """The same children as `(batch, positions, types)`."""
    shape = (children.pose.shape[0], positions, types)
    mask = None if children.mask is None else children.mask.reshape(shape)
    pose = children.pose.reshape(*shape, children.pose.shape[-1])
    return Capsules(pose, children.activation.reshape(shape), mask)
