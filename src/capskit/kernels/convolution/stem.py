"""Training through several convolutions with batch norm, as one node of autograd.

It runs the kernels of `winograd`, `direct` and `normalisation` with no Python between them.
"""

import functools
import math
import struct
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capskit.kernels import dispatch, native
from capskit.kernels.convolution import direct, reference, winograd
from capskit.kernels.convolution.blocks import Block, tensors_of
from capskit.kernels.convolution.direct import Plan, Sides
from capskit.kernels.normalisation.reference import normalise

_LAYOUT = struct.Struct("15q2f5P")  # that of `Block` in stem.cpp


class _Step(NamedTuple):
    plan: Plan
    window: tuple[Sides, Sides]  # the stride and the padding
    by_winograd: bool
    rectified: bool
    eps: float
    momentum: float


@functools.lru_cache(maxsize=256)
def _choice_for(
    images: Sides, weight: Sides, threads: int, stride: Sides, padding: Sides
) -> tuple[Plan, bool] | None:
    """The plan, and whether it is for Winograd's kernel; or None if neither kernel suits."""
    plan = direct.plan_for(images, weight, stride, padding)
    if not plan.products or math.prod(plan.output_shape) == weight[0]:
        return None
    if winograd.pays(images, weight, stride, padding):
        return plan, True
    return (plan, False) if direct.pays(images, weight, stride, padding, threads) else None


def run_first(blocks: Iterable[Block], images: Tensor) -> tuple[Tensor, int]:
    """Runs as many of the first blocks as the kernels take. Gives their output and their number."""
    if not (torch.is_grad_enabled() and dispatch.use_eager_kernel(images)):
        return images, 0
    shape: Sides = images.shape
    steps, learned, running = [], [], []
    counters: list[Any] = []
    for conv, norm, rectified in blocks:
        own = tensors_of(conv, norm)
        window: Any = conv.stride, conv.padding
        if not (own and norm.training and norm.track_running_stats) or norm.momentum is None:
            break
        weight, *statistics, gain, bias = own
        choice = _choice_for(shape, weight.shape, torch.get_num_threads(), *window)
        if choice is None or (shape[1] % native.MOST_LANES and images.requires_grad):
            break
        if not (weight.requires_grad and all(each.is_contiguous() for each in own)):
            break
        steps.append(_Step(choice[0], window, choice[1], rectified, norm.eps, norm.momentum))
        learned += [weight, gain, bias]
        running += statistics
        counters.append(norm.num_batches_tracked)
        shape = choice[0].output_shape
    if not (steps and dispatch.use_eager_kernel(*learned, *running)):
        return images, 0
    torch._foreach_add_(counters, 1)
    return _Stem.apply(native.channels_last(images), *learned, steps, running), len(steps)


def _packed(steps: Sequence[_Step], learned: Sequence[Tensor], running: Sequence[Tensor]) -> bytes:
    packed = b""
    for at, step in enumerate(steps):
        own = *learned[3 * at : 3 * at + 3], *running[2 * at : 2 * at + 2]
        packed += _LAYOUT.pack(*step.plan.sizes, *step[2:], *(each.data_ptr() for each in own))
    return packed


def _definition(images: Tensor, *arguments: Any) -> Tensor:
    for at, step in enumerate(arguments[-2]):
        weight, gain, bias = arguments[3 * at : 3 * at + 3]
        features = reference.conv2d(images, weight, *step.window)
        images = normalise(features, gain, bias, step.eps, step.rectified)
    return images


class _Stem(torch.autograd.Function):
    """Takes the images, each block's weight, gain and bias, the steps and running statistics."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, *arguments: Any) -> Tensor:
        *learned, steps, running = arguments
        shapes = [step.plan.output_shape for step in steps]
        out = native.empty_channels_last(images, shapes[-1])
        kept = out.new_empty(2 * sum(it[1] + math.prod(it) for it in shapes) - out.numel())
        native.call("stem", _packed(steps, learned, running), len(steps), images, kept, out)
        ctx.save_for_backward(images, *learned, kept)
        ctx.options = steps, running
        return out

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (images, *learned, kept), (steps, running) = ctx.saved_tensors, ctx.options
        if dispatch.needs_reference_backward(upstream):
            inputs = images, *learned
            return dispatch.reference_gradients(_definition, inputs, ctx.options, upstream)
        learned = [each.contiguous() for each in learned]  # a hook may have stored them otherwise
        given = native.channels_last(images), kept.contiguous(), native.channels_last(upstream)
        gradients = [torch.empty_like(each) for each in learned]
        addresses = struct.pack(f"{len(gradients)}P", *(each.data_ptr() for each in gradients))
        wanted = ctx.needs_input_grad[0]
        of_images = native.empty_channels_last(images, images.shape) if wanted else None
        packed = _packed(steps, learned, running)
        native.call("stem_gradients", packed, len(steps), *given, addresses, of_images)
        return of_images, *gradients, None, None
