"""Keeping the few capsules that matter, in each example of a batch."""

import torch
from torch import Tensor


def strongest(strengths: Tensor, most: int) -> Tensor:
    """The indices of the greatest of `(batch, count)`, leaving out what is 0 in every row."""
    most = min(most, strengths.shape[1])
    if not torch.compiler.is_compiling() and len(strengths):  # an exported graph has fixed sizes
        most = max(1, min(most, int((strengths > 0).sum(1).max())))
    return strengths.topk(most, 1).indices


def pick(values: Tensor, indices: Tensor) -> Tensor:
    """From `(batch, count, ...)`, the rows that `(batch, chosen)` names."""
    rest = values.shape[2:]
    return values.gather(1, indices[(..., *[None] * len(rest))].expand(-1, -1, *rest))
