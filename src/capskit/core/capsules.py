"""What capsule layers take and give."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from capskit.core.errors import CapskitError


@dataclass(frozen=True, eq=False)
class Capsules:
    """A batch of capsules, on a grid with any number of axes or none. A pytree.

    Attributes:
        pose: `(batch, *grid, type, dim)`.
        activation: `(batch, *grid, type)`, how far each capsule is present, from 0 to 1.
        mask: optional, bool `(batch, *grid, type)`; False marks padding.
    """

    pose: Tensor
    activation: Tensor
    mask: Tensor | None = None

    def __add__(self, other: "Capsules") -> "Capsules":
        """Adds the poses. A sum is as present as the more present of its terms.

        A masked capsule adds nothing, so a sum is masked only where both terms are.
        """
        if not isinstance(other, Capsules):
            return NotImplemented
        if self.pose.shape != other.pose.shape:
            raise CapskitError(
                f"Capsules can be added only if their poses have one shape, but these are "
                f"{tuple(self.pose.shape)} and {tuple(other.pose.shape)}."
            )
        first, second = self._cleared(), other._cleared()
        activation = first.activation.maximum(second.activation)
        mask = None if self.mask is None or other.mask is None else self.mask | other.mask
        return Capsules(first.pose + second.pose, activation, mask)

    @staticmethod
    def cat(groups: Sequence["Capsules"]) -> "Capsules":
        """Joins the types of capsules that have the same batch, grid and dim."""
        if not all(isinstance(each, Capsules) for each in groups):
            raise CapskitError("Capsules.cat takes Capsules. For bare poses, use torch.cat.")
        shapes = [tuple(each.pose.shape) for each in groups]
        if not shapes or any(
            (*each[:-2], each[-1]) != (*shapes[0][:-2], shapes[0][-1]) for each in shapes
        ):
            raise CapskitError(
                f"Capsules can be joined only if they differ in nothing but their types, but "
                f"these have the poses {shapes}."
            )
        pose = torch.cat([each.pose for each in groups], -2)
        activation = torch.cat([each.activation for each in groups], -1)
        if all(each.mask is None for each in groups):
            return Capsules(pose, activation)
        masks = [
            torch.ones_like(each.activation, dtype=torch.bool) if each.mask is None else each.mask
            for each in groups
        ]
        return Capsules(pose, activation, torch.cat(masks, -1))

    def _cleared(self) -> "Capsules":
        """With zeros for padding. It is replaced and not multiplied, as it may be NaN."""
        if (mask := self.mask) is None:
            return self
        return Capsules(self.pose.where(mask[..., None], 0), self.activation.where(mask, 0), mask)


torch.export.register_dataclass(Capsules, serialized_type_name="capskit.Capsules")
