"""Batch norm over rows, which takes a batch of one and leaves padding out."""

import torch.nn.functional as F
from torch import Tensor, nn


class RowNorm(nn.BatchNorm1d):
    def forward(self, input: Tensor, mask: Tensor | None = None) -> Tensor:
        """`(*rows, features)`. Rows where `mask` `(*rows,)` is False come out as zeros."""
        if mask is None or not self.training:
            normed = self._normalise(input.flatten(0, -2)).view_as(input)
            return normed if mask is None else normed.where(mask[..., None], 0)
        if mask.all():  # picking the rows and putting them back would copy them twice
            return self.forward(input)
        normed = self._normalise(input[mask])
        return normed.new_zeros(input.shape).index_put_((mask,), normed)

    def _normalise(self, rows: Tensor) -> Tensor:
        if not self.training or len(rows) > 1:
            return super().forward(rows)
        statistics = self.running_mean, self.running_var
        return F.batch_norm(rows, *statistics, self.weight, self.bias, eps=self.eps)
