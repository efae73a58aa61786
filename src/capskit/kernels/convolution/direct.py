"""Direct convolution on the compiled kernel, for inference on a few small images.

There PyTorch spends more time on arranging the filters than on using them.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from capskit.kernels import dispatch, native
from capskit.kernels.convolution.plan import output_size

_MOST_PRODUCTS = 8_000_000  # beyond, PyTorch's threads win


def applies(images: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]) -> bool:
    if torch.is_grad_enabled() or not dispatch.use_eager_kernel(images, weight):
        return False
    (batch, _, *size), (filters, _, *kernel) = images.shape, weight.shape
    height, width = map(output_size, size, kernel, stride, padding)
    products = batch * height * width * weight.numel()
    return (
        min(height, width) > 0 and products <= _MOST_PRODUCTS and filters % native.MOST_LANES == 0
    )


def conv2d(images: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]) -> Tensor:
    """`reference.conv2d`, with no gradient. The result has its channels last."""
    (batch, channels, *size), (filters, _, *kernel) = images.shape, weight.shape
    native.require_shapes(weight=(weight, (filters, channels, *kernel)))
    y, x = ((*axis, output_size(*axis)) for axis in zip(size, kernel, stride, padding, strict=True))
    out = native.empty_channels_last(images, (batch, filters, y[-1], x[-1]))
    sizes = batch, channels, filters, *y, *x
    native.call("direct_conv2d", sizes, native.channels_last(images), weight.contiguous(), out)
    return out
