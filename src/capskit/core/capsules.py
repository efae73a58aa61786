"""What capsule layers take and give."""

from dataclasses import dataclass

import torch
from torch import Tensor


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


torch.export.register_dataclass(Capsules, serialized_type_name="capskit.Capsules")
