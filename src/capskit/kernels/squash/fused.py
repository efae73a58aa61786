"""The standard squash as one kernel, in place of a dozen small operators."""

import math
from typing import Any

import torch
from torch import Tensor

from capskit.kernels import dispatch, native
from capskit.kernels.squash import reference


def squash_and_measure(pose: Tensor) -> tuple[Tensor, Tensor]:
    """`reference.squash_and_measure`, on the kernel where that applies."""
    if not dispatch.use_eager_kernel(pose):
        return reference.squash_and_measure(pose)
    return _Squash.apply(pose) if torch.is_grad_enabled() else forward(pose)


def forward(pose: Tensor) -> tuple[Tensor, Tensor]:
    """The kernel itself, which autograd does not see."""
    squashed, lengths = pose.new_empty(pose.shape), pose.new_empty(pose.shape[:-1])
    native.call("squash", _sizes(pose), pose.contiguous(), squashed, lengths)
    return squashed, lengths


def gradient(pose: Tensor, of_squashed: Tensor, of_lengths: Tensor | None = None) -> Tensor:
    """That of `pose`, from those of the results of `forward`."""
    of_pose = pose.new_empty(pose.shape)
    upstream = of_squashed.contiguous(), None if of_lengths is None else of_lengths.contiguous()
    native.call("squash_gradient", _sizes(pose), pose.contiguous(), *upstream, of_pose)
    return of_pose


def _sizes(pose: Tensor) -> tuple[int, int]:
    return math.prod(pose.shape[:-1]), pose.shape[-1]


class _Squash(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pose: Tensor) -> tuple[Tensor, Tensor]:
        ctx.save_for_backward(pose)
        return forward(pose)

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        [pose] = ctx.saved_tensors
        if dispatch.needs_reference_backward(*upstream):
            return dispatch.reference_gradients(reference.squash_and_measure, [pose], [], upstream)
        return (gradient(pose, *upstream),)
