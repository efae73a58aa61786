"""Gives a kernel that is a custom operator its backward pass."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor

from capskit.kernels import dispatch


def save_inputs(ctx: Any, inputs: tuple[Any, ...], output: object) -> None:
    """Saves the tensors, which come first and may be None, and the rest as `ctx.options`."""
    tensors = [each for each in inputs if each is None or isinstance(each, Tensor)]
    ctx.save_for_backward(*tensors)
    ctx.options = inputs[len(tensors) :]


def empty_gradients(tensors: Sequence[Tensor | None]) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in tensors if each is not None]


def register_backward(forward: Any, backward: Any, definition: Callable[..., Any]) -> None:
    """`backward(tensors, upstream, *options)` gives the gradients of the first few tensors.

    `definition` takes the arguments of `forward`, and serves for second derivatives.
    """

    def differentiate(ctx: Any, upstream: Any) -> tuple[Tensor | None, ...]:
        tensors = list(ctx.saved_tensors)
        if dispatch.needs_reference_backward():
            return dispatch.reference_gradients(definition, tensors, ctx.options, upstream)
        found = backward(tensors, upstream, *ctx.options)
        return *found, *[None] * (len(tensors) + len(ctx.options) - len(found))

    forward.register_autograd(differentiate, setup_context=save_inputs)
