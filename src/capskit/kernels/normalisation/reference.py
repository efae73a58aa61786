"""The definition of batch norm, perhaps followed by ReLU."""

import torch.nn.functional as F
from torch import Tensor


def normalise(
    features: Tensor, weight: Tensor, bias: Tensor, eps: float, rectified: bool
) -> Tensor:
    """`(batch, channel, H, W)` to the same, by the batch's own statistics."""
    normalised = F.batch_norm(features, None, None, weight, bias, training=True, eps=eps)
    return normalised.relu() if rectified else normalised
