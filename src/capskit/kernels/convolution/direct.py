"""Direct convolution on the compiled kernel, for small filters on small images.

There PyTorch spends much of its time on arranging the filters and the images.
"""

import functools
import math
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.grad import conv2d_input

from capskit.kernels import dispatch, native
from capskit.kernels.convolution import reference
from capskit.kernels.convolution.plan import output_size

Sides = tuple[int, ...]

FEW_PRODUCTS = 8_000_000  # beyond, the other kernels win where they apply
_FEW_TAPS = 100  # weights of one filter
_MOST_CACHED = 2**18  # values of the filters, and of one image


class Plan(NamedTuple):
    sizes: tuple[int, ...]  # as the kernel reads them
    output_shape: tuple[int, ...]
    products: int  # 0 if the kernel cannot take these shapes

    @property
    def fills_vectors(self) -> bool:
        return self.output_shape[1] % native.MOST_LANES == 0


@functools.lru_cache(maxsize=256)
def plan_for(images: Sides, weight: Sides, stride: Sides, padding: Sides) -> Plan:
    if len(images) != 4 or images[1] != weight[1]:
        return Plan((), (), 0)
    y, x = zip(images[2:], weight[2:], stride, padding, strict=True)
    height, width = max(output_size(*y), 0), max(output_size(*x), 0)
    sizes = *images[:2], weight[0], *y, height, *x, width
    products = images[0] * height * width * math.prod(weight)
    return Plan(sizes, (images[0], weight[0], height, width), products)


def suits_inference(images: Tensor, weight: Tensor, stride: Sides, padding: Sides) -> bool:
    """Whether this is inference with so little work that the kernel beats all others."""
    return (
        not torch.is_grad_enabled()
        and dispatch.use_eager_kernel(images, weight)
        and (plan := plan_for(images.shape, weight.shape, stride, padding)).products > 0
        and plan.products <= FEW_PRODUCTS
        and plan.fills_vectors
    )


def suits_batches(images: Tensor, weight: Tensor, stride: Sides, padding: Sides) -> bool:
    return dispatch.use_eager_kernel(images, weight) and pays(
        images.shape, weight.shape, stride, padding, torch.get_num_threads()
    )


def pays(images: Sides, weight: Sides, stride: Sides, padding: Sides, threads: int) -> bool:
    """Whether it beats PyTorch on a batch of that shape, as it does with strides or few taps."""
    return (
        (min(stride) > 1 or math.prod(weight[1:]) <= _FEW_TAPS)
        and max(math.prod(weight), math.prod(images[1:])) <= _MOST_CACHED
        and images[0] >= threads  # those of the gradients divide the images
        and (plan := plan_for(images, weight, stride, padding)).products > 0
        and plan.fills_vectors
    )


def conv2d(
    images: Tensor, weight: Tensor, stride: Sides, padding: Sides, bias: Tensor | None = None
) -> Tensor:
    """`reference.conv2d`, plus any `bias`. The result has its channels last."""
    arguments = native.channels_last(images), weight, bias, stride, padding
    return _Convolution.apply(*arguments) if torch.is_grad_enabled() else _convolve(*arguments)


def _convolve(
    images: Tensor, weight: Tensor, bias: Tensor | None, stride: Sides, padding: Sides
) -> Tensor:
    plan = plan_for(images.shape, weight.shape, stride, padding)
    assert plan.products, "the kernel trusts its sizes"
    assert plan.fills_vectors
    native.require_shapes(bias=(bias, weight.shape[:1]))
    out = native.empty_channels_last(images, plan.output_shape)
    learned = weight.contiguous(), None if bias is None else bias.contiguous()
    native.call("direct_conv2d", plan.sizes, images, *learned, out)
    return out


class _Convolution(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        ctx.save_for_backward(*arguments[:2])
        ctx.window = arguments[3:]
        return _convolve(*arguments)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        images, weight = inputs = ctx.saved_tensors
        window = ctx.window
        of_bias = upstream.sum((0, 2, 3)) if ctx.needs_input_grad[2] else None
        if dispatch.needs_reference_backward(upstream):
            found = dispatch.reference_gradients(reference.conv2d, inputs, window, upstream)
            return *found[:2], of_bias, None, None
        upstream, of_images, of_weight = native.channels_last(upstream), None, None
        sizes = plan_for(images.shape, weight.shape, *window).sizes
        if ctx.needs_input_grad[0] and images.shape[1] % native.MOST_LANES:
            of_images = conv2d_input(images.shape, weight, upstream, *window)
        elif ctx.needs_input_grad[0]:
            of_images = native.empty_channels_last(images, images.shape)
            filters = native.channels_last(weight)
            native.call("direct_image_gradient", sizes, upstream, filters, of_images)
        if ctx.needs_input_grad[1]:
            of_filters = weight.new_empty(weight.permute(2, 3, 1, 0).shape)
            images = native.channels_last(images)
            native.call("direct_filter_gradient", sizes, images, upstream, of_filters)
            of_weight = of_filters.permute(3, 2, 0, 1)
        return of_images, of_weight, of_bias, None, None
