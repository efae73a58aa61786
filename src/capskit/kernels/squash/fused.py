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
        of_pose, dense = pose.new_empty(pose.shape), [it.contiguous() for it in (pose, *upstream)]
        native.call("squash_gradient", _sizes(pose), *dense, of_pose)
        return (of_pose,)
