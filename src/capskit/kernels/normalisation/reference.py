"""The definition of batch norm followed by ReLU."""

import torch.nn.functional as F
from torch import Tensor


def normalise_and_rectify(features: Tensor, weight: Tensor, bias: Tensor, eps: float) -> Tensor:
    """`(batch, channel, H, W)` to the same, by the batch's own statistics."""
    return F.batch_norm(features, None, None, weight, bias, training=True, eps=eps).relu()
