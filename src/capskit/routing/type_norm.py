"""Batch norm for each parent type, as the routings that fit Gaussians use it."""

import torch.nn.functional as F
from torch import Tensor, nn


class TypeNorm(nn.BatchNorm1d):
    """Batch norm of `(batch, parent, ...)` that also takes one example, and half precision."""

    running_mean: Tensor

    def forward(self, input: Tensor) -> Tensor:
        values = input.to(self.running_mean.dtype)
        if values.numel() > self.num_features:
            return super().forward(values).to(input.dtype)
        statistics = self.running_mean, self.running_var  # one value has none of its own
        return F.batch_norm(values, *statistics, self.weight, self.bias).to(input.dtype)


def on_rows(norm: nn.Module, values: Tensor, real: Tensor | None) -> Tensor:
    """Keeps parents that see only padding out of the batch's statistics."""
    return norm(values) if real is None else values.index_put((real,), norm(values[real]))
