"""3x3 convolution at stride 1, on a compiled kernel that needs a quarter of the products."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from capskit.kernels import dispatch, native
from capskit.kernels.convolution import reference
from capskit.kernels.convolution.plan import output_size

_TILE, _PLANES = 4, 36
# Transforming the filters must pay, and tiles that are mostly empty do not.
_FEWEST_TILES, _MOST_PRODUCTS = 32, 0.65  # the latter, as a share of direct convolution's


def applies(images: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]) -> bool:
    return dispatch.use_eager_kernel(images, weight) and pays(
        images.shape, weight.shape, stride, padding
    )


def pays(
    images: Sequence[int], weight: Sequence[int], stride: Sequence[int], padding: Sequence[int]
) -> bool:
    """For those shapes."""
    if tuple(weight[2:]) != (3, 3) or tuple(stride) != (1, 1):
        return False
    outputs = [max(0, output_size(side, 3, 1, padding[0])) for side in images[2:]]
    tiles = math.prod(math.ceil(side / _TILE) for side in outputs)
    return (
        all(count % native.MOST_LANES == 0 for count in weight[:2])
        and padding[0] == padding[1] <= 2
        and images[0] * tiles >= _FEWEST_TILES
        and _PLANES * tiles <= _MOST_PRODUCTS * 9 * math.prod(outputs)
    )


def conv2d(images: Tensor, weight: Tensor, padding: int) -> Tensor:
    """`reference.conv2d`. The result has its channels last."""
    native.require_shapes(weight=(weight, (len(weight), images.shape[1], 3, 3)))
    return _Convolution.apply(native.channels_last(images), weight, padding)


def _sizes(images: Tensor, out_channels: int, padding: int) -> list[int]:
    return [*images.shape[:2], out_channels, *images.shape[2:], padding]


def _convolve(images: Tensor, filters: Tensor, padding: int) -> Tensor:
    """`filters` are `(3, 3, in, out)`."""
    outputs = (output_size(side, 3, 1, padding) for side in images.shape[2:])
    channels = filters.shape[3]
    out = native.empty_channels_last(images, (len(images), channels, *outputs))
    sizes = _sizes(images, channels, padding)
    native.call("winograd_conv2d", sizes, images, filters.contiguous(), out)
    return out


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, padding: int) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.padding = padding
        return _convolve(images, weight.permute(2, 3, 1, 0), padding)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), padding = ctx.saved_tensors, ctx.padding
        if dispatch.needs_reference_backward(upstream):
            inputs, window = (images, weight), [(1, 1), (padding, padding)]
            return dispatch.reference_gradients(reference.conv2d, inputs, window, upstream)[:3]
        upstream, of_images, of_weight = native.channels_last(upstream), None, None
        if ctx.needs_input_grad[0]:  # a convolution too, with the filters turned by half a circle
            of_images = _convolve(upstream, weight.permute(2, 3, 0, 1).flip(0, 1), 2 - padding)
        if ctx.needs_input_grad[1]:
            of_filters = weight.new_empty(weight.shape[::-1])
            sizes, images = _sizes(images, len(weight), padding), native.channels_last(images)
            native.call("winograd_filter_gradient", sizes, images, upstream, of_filters)
            of_weight = of_filters.permute(3, 2, 0, 1)
        return of_images, of_weight, None
