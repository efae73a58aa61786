"""Direct convolution on the compiled kernel, for small filters on small images.

There PyTorch spends much of its time on arranging the filters and the images.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.grad import conv2d_input

from capskit.kernels import dispatch, native
from capskit.kernels.convolution import reference
from capskit.kernels.convolution.plan import output_size

Sides = Sequence[int]

_FEW_PRODUCTS = 8_000_000  # beyond, the other kernels win where they apply
_MOST_CACHED = 2**17  # values of the filters, and of one image


def suits_inference(images: Tensor, weight: Tensor, stride: Sides, padding: Sides) -> bool:
    """Whether this is inference with so little work that the kernel beats all others."""
    if torch.is_grad_enabled() or not _can_run(images, weight):
        return False
    pixels = math.prod(_outputs(images, weight, stride, padding))
    return 0 < images.shape[0] * pixels * weight.numel() <= _FEW_PRODUCTS


def suits_batches(images: Tensor, weight: Tensor, stride: Sides, padding: Sides) -> bool:
    """Whether it beats PyTorch on many images, which it does where the filters take strides."""
    return (
        min(stride) > 1
        and _can_run(images, weight)
        and max(weight.numel(), math.prod(images.shape[1:])) <= _MOST_CACHED
        and images.shape[0] >= torch.get_num_threads()  # the threads divide the images
        and min(_outputs(images, weight, stride, padding)) > 0
    )


def conv2d(images: Tensor, weight: Tensor, stride: Sides, padding: Sides) -> Tensor:
    """`reference.conv2d`. The result has its channels last."""
    if torch.is_grad_enabled():
        return _Convolution.apply(native.channels_last(images), weight, stride, padding)
    return _convolve("direct_conv2d", images, weight, stride, padding)


def conv_block(
    images: Tensor, weight: Tensor, stride: Sides, padding: Sides, norm: nn.BatchNorm2d
) -> Tensor:
    """`norm(conv2d(...)).relu()` in one pass, by the running statistics and with no gradient."""
    per_channel: Any = norm.running_mean, norm.running_var, norm.weight, norm.bias
    each_filter = weight.shape[:1]
    for each in per_channel:
        native.require_shapes(statistics=(each, each_filter))
    further = *(each.contiguous() for each in per_channel), float(norm.eps)
    return _convolve("direct_conv_block", images, weight, stride, padding, *further)


def _can_run(images: Tensor, weight: Tensor) -> bool:
    return (
        dispatch.use_eager_kernel(images, weight)
        and images.ndim == 4
        and images.shape[1] == weight.shape[1]
        and weight.shape[0] % native.MOST_LANES == 0
    )


def _outputs(images: Tensor, weight: Tensor, stride: Sides, padding: Sides) -> list[int]:
    sides = map(output_size, images.shape[2:], weight.shape[2:], stride, padding)
    return [max(side, 0) for side in sides]


def _sizes(images: Tensor, weight: Tensor, stride: Sides, padding: Sides) -> tuple[int, ...]:
    (batch, channels, height, width), (filters, _, tall, wide) = images.shape, weight.shape
    y, x = (height, tall, stride[0], padding[0]), (width, wide, stride[1], padding[1])
    return batch, channels, filters, *y, output_size(*y), *x, output_size(*x)


def _convolve(
    kernel: str, images: Tensor, weight: Tensor, stride: Sides, padding: Sides, *further: Any
) -> Tensor:
    native.require_shapes(weight=(weight, (weight.shape[0], images.shape[1], *weight.shape[2:])))
    sizes = _sizes(images, weight, stride, padding)
    outputs = _outputs(images, weight, stride, padding)
    out = native.empty_channels_last(images, (images.shape[0], weight.shape[0], *outputs))
    native.call(kernel, sizes, native.channels_last(images), weight.contiguous(), *further, out)
    return out


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, stride: Sides, padding: Sides) -> Tensor:
        ctx.save_for_backward(images, weight)
        ctx.window = stride, padding
        return _convolve("direct_conv2d", images, weight, stride, padding)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (images, weight), window = ctx.saved_tensors, ctx.window
        if dispatch.needs_reference_backward():
            found = dispatch.reference_gradients(
                reference.conv2d, (images, weight), window, upstream
            )
            return *found, None, None
        upstream, of_images, of_weight = native.channels_last(upstream), None, None
        sizes = _sizes(images, weight, *window)
        if ctx.needs_input_grad[0] and images.shape[1] % native.MOST_LANES:
            of_images = conv2d_input(images.shape, weight, upstream, *window)
        elif ctx.needs_input_grad[0]:
            of_images = native.empty_channels_last(images, images.shape)
            filters = native.channels_last(weight)
            native.call("direct_image_gradient", sizes, upstream, filters, of_images)
        if ctx.needs_input_grad[1]:
            of_weight, images = weight.new_empty(weight.shape), native.channels_last(images)
            native.call("direct_filter_gradient", sizes, images, upstream, of_weight)
        return of_images, of_weight, None, None
