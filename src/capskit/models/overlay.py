"""Images laid over one another in pairs, as in MultiMNIST."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.task import Batch


class Pairs(NamedTuple):
    singles: Tensor  # (2, batch, *input_shape)
    labels: Tensor  # (2, batch)

    @property
    def x(self) -> Tensor:
        return self.singles.sum(0).clamp(max=1)

    def flags(self, classes: int) -> Tensor:
        """Bool `(batch, classes)`."""
        return F.one_hot(self.labels, classes).any(0)


def pairs_within(batch: Batch, generator: torch.Generator | None = None) -> Pairs:
    """Gives each image a random partner of another class, if the batch has one."""
    x, labels = batch
    luck = torch.rand(len(x), len(x), generator=generator, device=x.device)
    partners = (luck + (labels[:, None] != labels)).argmax(1)
    return Pairs(torch.stack([x, x[partners]]), torch.stack([labels, labels[partners]]))
