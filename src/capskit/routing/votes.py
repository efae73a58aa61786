"""Votes as poses, weights and wiring, and the few operations that routings are made of."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.core.window import Window
from capskit.kernels import dispatch
from capskit.kernels.clustering import fused as fused_clustering
from capskit.kernels.clustering import reference
from capskit.kernels.dynamic_routing.fused import FusedSteps
from capskit.kernels.gaussians import fused as fused_gaussians
from capskit.kernels.gaussians.reference import LEAST_MASS, Gaussians, fit, of_moments

Step = Callable[[int, Tensor | None], Tensor]


class Moments(NamedTuple):
    mass: Tensor  # (batch, parent)
    mean: Tensor  # (batch, parent, out_dim)
    variance: Tensor  # (batch, parent, out_dim)


class Votes:
    """Every child's vote for every parent, formed only if an operation needs them.

    A layer makes this for its routing. In a convolutional layer each parent position counts as
    an example of its own in `batch`, and `child` runs over its window. Only `normalise` knows
    that windows share children. Masked children, padding among them, get zero couplings.
    """

    def __init__(
        self,
        children: Capsules,
        weight: Tensor,
        window: Window,
        matrix: bool = False,
        offsets: Tensor | None = None,
        couplings: list[Tensor] | None = None,
    ) -> None:
        """Poses are `(batch, position, type, in_dim)`; see `clustering.reference.votes`.

        `couplings`, if given, collects every result of `normalise`.
        """
        poses, activation, mask = children.pose, children.activation, children.mask
        if mask is not None:  # replaced, not multiplied, as padding may be NaN
            poses, activation = poses.where(mask[..., None], 0), activation.where(mask, 0)
        self._poses, self._activation, self._mask = poses, activation, mask
        self._weight, self._window, self._matrix, self._offsets = weight, window, matrix, offsets
        self._couplings = couplings
        self._dense: Tensor | None = None
        self._plain = not matrix and offsets is None and window.is_whole
        self._shared = self._plain and weight.shape[:2] == (1, 1) and window.grid != (1, 1)

    @property
    def poses(self) -> Tensor:
        """The children's poses, `(batch, child, in_dim)`; zero where masked."""
        return self._window.unfold(self._poses)

    @property
    def activation(self) -> Tensor:
        """The children's activations, `(batch, child)`; zero where masked."""
        return self._window.unfold(self._activation)

    @property
    def mask(self) -> Tensor | None:
        """Bool `(batch, child)`, or None if every child is real."""
        if self._mask is None and self._window.padding == (0, 0):
            return None
        return self._window.unfold(self._presence()) > 0

    def count(self) -> Tensor:
        """The number of real children, `(batch,)`."""
        return self._window.unfold(self._presence()).sum(1)

    def dense(self) -> Tensor:
        """The votes themselves, `(batch, child, parent, out_dim)`."""
        if self._dense is None:
            wiring = self._offsets, self._window, self._matrix
            votes = reference.votes(self._poses, self._weight, *wiring)
            # Parent by parent in memory, so that `dot` and `pool` need no copy.
            self._dense = votes.transpose(1, 2).contiguous().transpose(1, 2)
        return self._dense

    def dot(self, parents: Tensor) -> Tensor:
        """Each vote's dot product with `(batch, parent, out_dim)`: `(batch, child, parent)`."""
        if self._shared:
            return self.poses @ torch.einsum("jed,bje->bdj", self._weight[0, 0], parents)
        return torch.einsum("bije,bje->bij", self.dense(), parents)

    def distance(self, parents: Tensor, precision: Tensor | None = None) -> Tensor:
        """Each vote's squared distance to `(batch, parent, out_dim)`: `(batch, child, parent)`.

        `precision`, shaped like `parents`, weighs each entry's square.
        """
        squares = (self.dense() - parents[:, None]).square()
        if precision is None:
            return squares.sum(-1)
        return torch.einsum("bije,bje->bij", squares, precision)

    def normalise(
        self, logits: Tensor | None = None, leak: bool = False, hard: bool = False
    ) -> Tensor:
        """Couplings `(batch, child, parent)`: each child's softmax over all parents that see it.

        No logits means zeros. With `leak`, a "none of the above" parent takes a share too. With
        `hard`, a child's highest logits share all of it, and no gradient passes.
        """
        mask = self.mask
        if logits is None:
            logits = self._poses.new_zeros(*self.activation.shape, self._weight.shape[2])
        if mask is not None:
            logits = logits.where(mask[..., None], 0)
        if hard:
            best = logits == self._window.per_child(logits.amax(2), "amax")[..., None]
            logits = torch.zeros_like(logits).masked_fill(~best, -torch.inf)
        couplings = reference.assignments(logits, self._window, leak)
        couplings = couplings if mask is None else couplings * mask[..., None]
        if self._couplings is not None:
            self._couplings.append(couplings)
        return couplings

    def pool(self, couplings: Tensor) -> Tensor:
        """Votes summed under `(batch, child, parent)` weights: `(batch, parent, out_dim)`."""
        if self._shared:  # summing first and transforming after needs no votes
            return torch.einsum("jed,bjd->bje", self._weight[0, 0], couplings.mT @ self.poses)
        return torch.einsum("bij,bije->bje", couplings, self.dense())

    def moments(self, couplings: Tensor) -> Moments:
        """Each parent's `mass`, `mean` and `variance` under `(batch, child, parent)` weights."""
        mass = couplings.sum(1)
        shares = couplings / mass.clamp_min(LEAST_MASS)[:, None]
        mean = self.pool(shares)
        squares = (self.dense() - mean[:, None]).square()
        return Moments(mass, mean, torch.einsum("bij,bije->bje", shares, squares))

    def _presence(self) -> Tensor:
        real = torch.ones_like(self._activation)
        return real if self._mask is None else real * self._mask

    def _fusable(self) -> bool:
        if self._couplings is not None:
            return False
        if not dispatch.on_triton(self._poses):
            return dispatch.use_kernel(self._poses, self._weight)
        parents, *map_shape = self._weight.shape[2:]
        out_dim, in_dim = (16, 16) if self._matrix else map_shape
        inputs = in_dim + (0 if self._offsets is None else out_dim)
        return dispatch.use_triton((inputs, parents, out_dim), self._poses, self._weight)

    def _dynamic_steps(self, iterations: int, leak: bool, through_couplings: bool) -> Step:
        """`step(iteration, query)` is `pool(normalise(dot(query)))`, fused where possible."""

        def plain(iteration: int, query: Tensor | None) -> Tensor:
            couplings = self.normalise(None if query is None else self.dot(query), leak)
            return self.pool(couplings if through_couplings else couplings.detach())

        def fused(iteration: int, query: Tensor | None) -> Tensor:
            score: reference.Score = "none" if query is None else "dot"
            options = reference.Options(self._window, self._matrix, score, leak, through_couplings)
            sums = self._cluster(self._presence(), None, None, query, options)
            return sums[..., 1 : 1 + sums.shape[2] // 2]

        if self._shared or not self._fusable():
            return plain
        if self._plain and self._window.grid == (1, 1) and not dispatch.on_triton(self._poses):
            if self._poses.shape[0] == 1 and not torch.is_grad_enabled():
                return plain  # one example would leave the kernel's lanes idle
            return FusedSteps(
                self.poses, self._weight.squeeze(0), iterations, leak, through_couplings
            )
        return fused

    def _gaussian_step(
        self, clusters: tuple[Tensor, Tensor, Tensor] | None, weigh_children: bool, floor: float
    ) -> Gaussians:
        """Fitted under the logits `bias - distance(mean, precision) / 2`, or under zeros."""
        bias, mean, precision = clusters or (None, None, None)
        if not self._fusable():
            logits = None
            if bias is not None and mean is not None:
                logits = bias[:, None] - 0.5 * self.distance(mean, precision)
            couplings = self.normalise(logits)
            couplings = couplings * self.activation[..., None] if weigh_children else couplings
            return of_moments(*self.moments(couplings), floor)
        options = reference.Options(self._window, self._matrix, "distance" if clusters else "none")
        weights = self._activation if weigh_children else self._presence()
        # The sums are about a point among the votes, so that the variance does not cancel.
        mean = self._heaviest_vote(weights) if mean is None else mean
        sums = self._cluster(weights, bias, mean, precision, options)
        return (fit if dispatch.on_triton(sums) else fused_gaussians.fit)(sums, mean, floor)

    def _heaviest_vote(self, weights: Tensor) -> Tensor:
        """`(batch, parent, out_dim)`, without a gradient: the votes of each window's top child."""
        (_, positions, types), unfold = weights.shape, self._window.unfold
        slot = unfold(weights).argmax(1)
        numbers = torch.arange(weights.numel(), device=weights.device)
        child = unfold(numbers.view_as(weights)).gather(1, slot[:, None])
        pose, weight = self._poses.detach().flatten(0, 2)[child], self._weight.detach()
        slot = slot % weight.shape[:2].numel()
        if self._matrix:  # with the parents side by side, one product serves them all
            wide = weight.transpose(2, 3).flatten(3).flatten(0, 1).index_select(0, slot)
            vote = (pose.view(-1, 4, 4) @ wide).unflatten(2, (-1, 4)).transpose(1, 2).flatten(2)
        else:
            vote = torch.einsum("bjed,bd->bje", weight.flatten(0, 1)[slot], pose[:, 0])
        return vote if self._offsets is None else vote + self._offsets[child // types % positions]

    def _cluster(
        self,
        weights: Tensor,
        bias: Tensor | None,
        centre: Tensor | None,
        scale: Tensor | None,
        options: reference.Options,
    ) -> Tensor:
        """`clustering.reference.step` on the kernel, with None for zeros."""
        height, width = self._window.parent_grid
        dim = 16 if self._matrix else self._weight.shape[3]
        rows, count = self._poses.shape[0] * height * width, self._weight.shape[2]
        zeros = self._poses.new_zeros(dim).expand(rows, count, dim)
        fields = [zeros[..., :1] if bias is None else bias[..., None]]
        parents = torch.cat([*fields, *(zeros if t is None else t for t in (centre, scale))], 2)
        return fused_clustering.step(
            self._poses, weights, self._weight, parents, self._offsets, options
        )
