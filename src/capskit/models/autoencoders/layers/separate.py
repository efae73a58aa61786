"""A linear layer for each capsule."""

import math

import torch
from torch import Tensor, nn


class SeparateLinear(nn.Module):
    """`(batch, capsule, inputs)` to `(batch, capsule, outputs)`, with no weights in common."""

    def __init__(
        self, capsules: int, inputs: int, outputs: int, gain: float = 1.0, bias: bool = True
    ) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.empty(capsules, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(capsules, outputs)) if bias else None
        std = gain / math.sqrt(inputs)
        nn.init.trunc_normal_(self.weight, std=std, a=-2 * std, b=2 * std)

    def forward(self, x: Tensor) -> Tensor:
        product = (x.transpose(0, 1) @ self.weight).transpose(0, 1)
        return product if self.bias is None else product + self.bias
