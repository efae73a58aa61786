"""Batch norm that learns nothing, and takes a batch of one."""

import torch.nn.functional as F
from torch import Tensor, nn


class Standardise(nn.BatchNorm1d):
    def __init__(self, features: int) -> None:
        super().__init__(features, eps=4e-4, affine=False)

    def forward(self, input: Tensor) -> Tensor:
        """`(batch, features)`, each to a mean of 0 and a variance of 1."""
        if len(input) > 1:
            return super().forward(input)
        return F.batch_norm(input, self.running_mean, self.running_var, eps=self.eps)
