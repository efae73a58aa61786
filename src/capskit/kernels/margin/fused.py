"""The margin loss and its gradient as one kernel, in place of some thirty small operators."""

from typing import Any

import torch
from torch import Tensor

from capskit.kernels import dispatch, native
from capskit.kernels.margin import reference


def margin_loss(lengths: Tensor, flags: Tensor, *options: Any) -> Tensor:
    """`reference.margin_loss`, on the kernel where that applies."""
    are_numbers = all(isinstance(each, int | float) for each in options)
    if are_numbers and not flags.requires_grad and dispatch.use_eager_kernel(lengths, flags):
        return _MarginLoss.apply(lengths, flags, *map(float, options))
    return reference.margin_loss(lengths, flags, *options)


class _MarginLoss(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, lengths: Tensor, flags: Tensor, *options: float) -> Tensor:
        native.require_shapes(flags=(flags, lengths.shape))
        loss, slopes = lengths.new_empty(()), lengths.new_empty(lengths.shape)
        given = lengths.contiguous(), flags.contiguous()
        native.call("margin_loss", len(lengths), lengths.numel(), *given, *options, loss, slopes)
        ctx.save_for_backward(lengths, flags, slopes)
        ctx.options = options
        return loss

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *inputs, slopes = ctx.saved_tensors
        if dispatch.needs_reference_backward(upstream):
            return dispatch.reference_gradients(
                reference.margin_loss, inputs, ctx.options, upstream
            )
        return upstream * slopes, None, None, None, None
