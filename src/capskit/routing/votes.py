"""Votes as poses, weights and wiring, and the few operations that routings are made of."""

from collections.abc import Callable

import torch
from torch import Tensor

from capskit.kernels import dispatch
from capskit.kernels.dynamic_routing import fused, reference

Step = Callable[[int, Tensor | None], Tensor]


class Votes:
    """Every child's vote for every parent, formed only if an operation needs them.

    A layer makes this for its routing. Masked children vote zero and get zero couplings.

    Attributes:
        poses: `(batch, child, in_dim)`.
        weight: `(child, parent, out_dim, in_dim)`, or `(parent, out_dim, in_dim)` if shared.
        activation: `(batch, child)`, zero where masked.
        mask: bool `(batch, child)`, or None if every child is real.
    """

    def __init__(
        self,
        poses: Tensor,
        weight: Tensor,
        activation: Tensor | None = None,
        mask: Tensor | None = None,
        couplings: list[Tensor] | None = None,
    ) -> None:
        """`couplings`, if given, collects every result of `normalise`."""
        if activation is None:
            activation = torch.ones_like(poses[..., 0])
        if mask is not None:  # replaced, not multiplied, as padding may be NaN
            poses, activation = poses.where(mask[..., None], 0), activation.where(mask, 0)
        self.poses, self.weight, self.activation, self.mask = poses, weight, activation, mask
        self._couplings = couplings
        self._dense: Tensor | None = None
        self._shared = weight.ndim == 3

    def dense(self) -> Tensor:
        """The votes themselves, `(batch, child, parent, out_dim)`."""
        if self._dense is None:
            formula = "bid,jed->bije" if self._shared else "bid,ijed->bije"
            votes = torch.einsum(formula, self.poses, self.weight)
            # Parent by parent in memory, so that `dot` and `pool` need no copy.
            self._dense = votes.transpose(1, 2).contiguous().transpose(1, 2)
        return self._dense

    def dot(self, parents: Tensor) -> Tensor:
        """Each vote's dot product with `(batch, parent, out_dim)`: `(batch, child, parent)`."""
        if self._shared:
            return self.poses @ torch.einsum("jed,bje->bdj", self.weight, parents)
        return torch.einsum("bije,bje->bij", self.dense(), parents)

    def distance(self, parents: Tensor) -> Tensor:
        """Each vote's squared distance to `(batch, parent, out_dim)`: `(batch, child, parent)`."""
        return (self.dense() - parents[:, None]).square().sum(-1)

    def normalise(self, logits: Tensor | None = None, leak: bool = False) -> Tensor:
        """Couplings `(batch, child, parent)`: each child's softmax over the parents.

        No logits means zeros. With `leak`, a "none of the above" parent takes a share too.
        """
        if logits is None:
            logits = self.poses.new_zeros(*self.poses.shape[:2], self.weight.shape[-3])
        if self.mask is None:
            couplings = reference.couplings(logits, leak)
        else:
            real = self.mask[..., None]
            couplings = reference.couplings(logits.where(real, 0), leak) * real
        if self._couplings is not None:
            self._couplings.append(couplings)
        return couplings

    def pool(self, couplings: Tensor) -> Tensor:
        """Votes summed under `(batch, child, parent)` weights: `(batch, parent, out_dim)`."""
        if self._shared:  # summing first and transforming after needs no votes
            return torch.einsum("jed,bjd->bje", self.weight, couplings.mT @ self.poses)
        return torch.einsum("bij,bije->bje", couplings, self.dense())

    def count(self) -> Tensor:
        """The number of real children, `(batch,)`."""
        real = torch.ones_like(self.activation) if self.mask is None else self.mask
        return real.sum(1).to(self.poses.dtype)

    def _dynamic_steps(self, iterations: int, leak: bool, through_couplings: bool) -> Step:
        """`step(iteration, query)` is `pool(normalise(dot(query)))`, fused where possible."""
        fusable = not self._shared and self._couplings is None
        if fusable and dispatch.use_kernel(self.poses, self.weight):
            return fused.FusedSteps(self.poses, self.weight, iterations, leak, through_couplings)

        def step(iteration: int, query: Tensor | None) -> Tensor:
            couplings = self.normalise(None if query is None else self.dot(query), leak)
            return self.pool(couplings if through_couplings else couplings.detach())

        return step
