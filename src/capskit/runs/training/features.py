"""The outputs of frozen layers, kept for every training example."""

from collections.abc import Callable

import torch
from torch import Tensor

from capskit.data.store import allocate


class FeatureCache:
    """Computes an example's features on first use, so that no time passes without a step."""

    def __init__(self, compute: Callable[[Tensor], Tensor], count: int) -> None:
        self.compute, self.known = compute, torch.zeros(count, dtype=torch.bool)
        self.values = torch.empty(0)

    def __call__(self, indices: Tensor) -> Tensor:
        """`(batch,)` indices to `(batch, ...)` features."""
        missing = indices[~self.known[indices]]
        if len(missing):
            found = self.compute(missing)
            if not len(self.values):
                self.values = allocate((len(self.known), *found.shape[1:]), found.dtype)
            self.values[missing], self.known[missing] = found, True
        return self.values[indices]
