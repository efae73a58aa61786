"""Inference on a few images, through several convolutions with batch norm, in one call.

The definition is that of the modules themselves, in eval mode.
"""

import math
import struct
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from capskit.kernels import dispatch, native
from capskit.kernels.convolution import direct

Block = tuple[nn.Conv2d, nn.BatchNorm2d, bool]  # the last says whether a ReLU follows

_LAYOUT = struct.Struct("13q5P2f")  # that of `Block` in direct.cpp


def tensors_of(conv: nn.Conv2d, norm: nn.BatchNorm2d) -> list[Tensor]:
    """The weight, and the norm's mean, variance, gain and bias; or none, if they are unusual."""
    # Straight from the modules' dictionaries, since attributes would take most of the time.
    weight, learned, running = conv._parameters.get("weight"), norm._parameters, norm._buffers
    if weight is None or conv._parameters.get("bias") is not None:
        return []
    own: list[Any] = [running.get("running_mean"), running.get("running_var")]
    own += [learned.get("weight"), learned.get("bias")]
    channels = weight.shape[:1]
    return [] if any(it is None or it.shape != channels for it in own) else [weight, *own]


def run_first(blocks: Iterable[Block], images: Tensor) -> tuple[Tensor, int]:
    """Runs as many of the first blocks as the kernel takes. Gives their output and their number."""
    if torch.is_grad_enabled() or not dispatch.use_eager_kernel(images):
        return images, 0
    shape: tuple[int, ...] = images.shape
    described, read = [], []
    for conv, norm, rectified in blocks:
        if norm.training or not (own := tensors_of(conv, norm)):
            break
        plan = direct.plan_for(shape, own[0].shape, conv.stride, conv.padding)
        if not 0 < plan.products <= direct.FEW_PRODUCTS:
            break
        described.append((plan.sizes, norm.eps, 0 if rectified else -math.inf))
        read += own
        shape = plan.output_shape
    if not (described and dispatch.use_eager_kernel(*read)):
        return images, 0
    read = [each.contiguous() for each in read]
    addresses = [each.data_ptr() for each in read]
    packed = b"".join(
        _LAYOUT.pack(*sizes, *addresses[5 * at : 5 * at + 5], eps, lowest)
        for at, (sizes, eps, lowest) in enumerate(described)
    )
    out = native.empty_channels_last(images, shape)
    native.call("conv_blocks", packed, len(described), native.channels_last(images), out)
    return out, len(described)
