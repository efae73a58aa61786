"""The definition of what a decoder draws from the longest capsule."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


def decode(pose: Tensor, lengths: Tensor, layers: Sequence[tuple[Tensor, Tensor]]) -> Tensor:
    """From `(1, classes, dim)` and `(1, classes)`, through weights and biases, to `(1, values)`."""
    values = (pose * F.one_hot(lengths.argmax(1), lengths.shape[1])[..., None]).flatten(1)
    for weight, bias in layers[:-1]:
        values = F.linear(values, weight, bias).relu()
    return F.linear(values, *layers[-1]).sigmoid()
