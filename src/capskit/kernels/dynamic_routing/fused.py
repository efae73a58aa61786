"""Dynamic routing on the compiled kernel, which recomputes votes and never stores them.

Each step is an operator of its own, so that whatever lies between steps is ordinary autograd.
Yet the pose and weight gradients, the costly part, are formed once for all steps. For that,
every step takes one slot of a *ledger*: a tensor of zeros that nominally depends on the poses
and weights. As that slot's "gradient" the step returns its query and the gradient of its sums.
Autograd reaches the ledger last, with all slots filled, and one pass does the rest.
"""

from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from capskit.kernels import dispatch, native, operators
from capskit.kernels.dynamic_routing import reference


def applies(poses: Tensor, weight: Tensor) -> bool:
    """This kernel is for the CPU. On a GPU, that of `clustering` does its work."""
    return not dispatch.on_triton(poses) and dispatch.use_kernel(poses, weight)


def pays(poses: Tensor) -> bool:
    """Inference on one example would leave the lanes of `FusedSteps` idle."""
    return poses.shape[0] > 1 or torch.is_grad_enabled()


class FusedSteps:
    """`reference.step` for each of a layer's iterations; only the first may have no query.

    Unless `through_couplings`, only the last step passes gradients.
    """

    def __init__(
        self, poses: Tensor, weight: Tensor, iterations: int, leak: bool, through_couplings: bool
    ) -> None:
        self.poses, self.weight = poses.contiguous(), weight.contiguous()
        self.options = (leak, through_couplings)
        self.first_recorded = 0 if through_couplings else iterations - 1
        slots, flags = iterations - self.first_recorded, [self.first_recorded == 0, *self.options]
        self.ledger = dispatch.call_operator(open_ledger, self.poses, self.weight, slots, flags)

    def __call__(self, iteration: int, query: Tensor | None) -> Tensor:
        slot = self.ledger[max(iteration - self.first_recorded, 0)]
        sums = dispatch.call_operator(step, self.poses, self.weight, query, slot, *self.options)
        return sums if iteration >= self.first_recorded else sums.detach()


def run_kernel(
    name: str, poses: Tensor, weight: Tensor, leak: bool, *rest: Tensor | int | None
) -> None:
    sizes = (len(poses), *weight.shape, leak)
    dense = [value.contiguous() if isinstance(value, Tensor) else value for value in rest]
    native.call(name, poses.contiguous(), weight.contiguous(), sizes, *dense)


def _empty_parents(poses: Tensor, weight: Tensor, *_: object) -> Tensor:
    return poses.new_empty(poses.shape[0], *weight.shape[1:3])


def _empty_gradients(poses: Tensor, weight: Tensor, *_: object) -> tuple[Tensor, Tensor]:
    return poses.new_empty(poses.shape), weight.new_empty(weight.shape)


def _blank_ledger(poses: Tensor, weight: Tensor, slots: int, *_: object) -> Tensor:
    return poses.new_zeros(slots, 2, poses.shape[0], *weight.shape[1:3])


@custom_op("capskit::routing_ledger", mutates_args=(), device_types="cpu")
def open_ledger(poses: Tensor, weight: Tensor, slots: int, flags: list[bool]) -> Tensor:
    """Zeros `(slot, 2, batch, parent, out_dim)`. The `flags` are kept for `layer_gradients`."""
    return _blank_ledger(poses, weight, slots)


@custom_op("capskit::routing_step", mutates_args=(), device_types="cpu")
def step(
    poses: Tensor,
    weight: Tensor,
    query: Tensor | None,
    slot: Tensor,
    leak: bool,
    through_couplings: bool,
) -> Tensor:
    sums = _empty_parents(poses, weight)
    native.require_shapes(
        weight=(weight, (poses.shape[1], *sums.shape[1:], poses.shape[2])),
        query=(query, sums.shape),
    )
    run_kernel("routing_step", poses, weight, leak, query, sums)
    return sums


@custom_op("capskit::routing_query_gradient", mutates_args=(), device_types="cpu")
def query_gradient(
    poses: Tensor, weight: Tensor, query: Tensor, sum_gradient: Tensor, leak: bool
) -> Tensor:
    gradient = _empty_parents(poses, weight)
    run_kernel("routing_query_gradient", poses, weight, leak, query, sum_gradient, None, gradient)
    return gradient


@custom_op("capskit::routing_layer_gradients", mutates_args=(), device_types="cpu")
def layer_gradients(
    poses: Tensor, weight: Tensor, ledger: Tensor, flags: list[bool]
) -> tuple[Tensor, Tensor]:
    starts_uniform, leak, through_couplings = flags
    gradients = _empty_gradients(poses, weight)
    options = (len(ledger), starts_uniform, through_couplings)
    run_kernel("routing_layer_gradients", poses, weight, leak, ledger, *options, None, *gradients)
    return gradients


def _step_backward(ctx: Any, sum_gradient: Tensor) -> tuple[Tensor | None, ...]:
    poses, weight, query = inputs = ctx.saved_tensors[:3]
    leak, through_couplings = ctx.options
    if dispatch.needs_reference_backward():
        gradients = dispatch.reference_gradients(reference.step, inputs, ctx.options, sum_gradient)
        return *gradients, None
    gradient = None
    if query is None:
        query = torch.zeros_like(sum_gradient)
    elif through_couplings:
        gradient = query_gradient(poses, weight, query, sum_gradient, leak)
    return None, None, gradient, torch.stack([query, sum_gradient]), None, None


def _ledger_backward(ctx: Any, ledger: Tensor) -> tuple[Tensor | None, ...]:
    if dispatch.needs_reference_backward():  # the steps have then passed on every gradient
        return (None,) * 4
    poses, weight = ctx.saved_tensors
    return *layer_gradients(poses, weight, ledger, ctx.options[1]), None, None


open_ledger.register_fake(_blank_ledger)
step.register_fake(_empty_parents)
query_gradient.register_fake(_empty_parents)
layer_gradients.register_fake(_empty_gradients)
open_ledger.register_autograd(_ledger_backward, setup_context=operators.save_inputs)
step.register_autograd(_step_backward, setup_context=operators.save_inputs)
