"""Votes as poses, weights and wiring, and the few operations that routings are made of."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.core.window import Window
from capskit.kernels.clustering import reference
from capskit.kernels.gaussians.reference import LEAST_MASS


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
        self._children = children._cleared()
        self._weight, self._window, self._matrix, self._offsets = weight, window, matrix, offsets
        self._couplings = couplings
        self._dense: Tensor | None = None
        self._plain = not matrix and offsets is None and window.is_whole
        self._shared = self._plain and weight.shape[:2] == (1, 1) and math.prod(window.grid) != 1

    @property
    def poses(self) -> Tensor:
        """The children's poses, `(batch, child, in_dim)`; zero where masked."""
        return self._window.unfold(self._children.pose)

    @property
    def activation(self) -> Tensor:
        """The children's activations, `(batch, child)`; zero where masked."""
        return self._window.unfold(self._children.activation)

    @property
    def mask(self) -> Tensor | None:
        """Bool `(batch, child)`, or None if every child is real."""
        if self._children.mask is None and self._window.is_full:
            return None
        return self._window.unfold(self._presence()) > 0

    def count(self) -> Tensor:
        """The number of real children, `(batch,)`."""
        return self._window.unfold(self._presence()).sum(1)

    def dense(self) -> Tensor:
        """The votes themselves, `(batch, child, parent, out_dim)`."""
        if self._dense is None:
            wiring = self._offsets, self._window, self._matrix
            votes = reference.votes(self._children.pose, self._weight, *wiring)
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
            logits = self._children.pose.new_zeros(*self.activation.shape, self._weight.shape[2])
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
        real = torch.ones_like(self._children.activation)
        return real if self._children.mask is None else real * self._children.mask
