"""The definition of the convolution that the tiled kernel computes."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor


def conv2d(images: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]) -> Tensor:
    """images `(batch, in, H, W)` and weight `(out, in, h, w)` to `(batch, out, H', W')`."""
    return F.conv2d(images, weight, None, list(stride), list(padding))
