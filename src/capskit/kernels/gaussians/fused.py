"""Fitting Gaussians in one pass, in place of some fifty small tensor operations."""

from typing import Any

from torch import Tensor
from torch.library import custom_op

from capskit.kernels import dispatch, native
from capskit.kernels.gaussians import reference
from capskit.kernels.gaussians.reference import LEAST_MASS, Gaussians


def fit(sums: Tensor, centre: Tensor, floor: float) -> Gaussians:
    """`reference.fit`, for which a GPU has no kernel."""
    if dispatch.on_triton(sums):
        return reference.fit(sums, centre, floor)
    return Gaussians(*dispatch.call_operator(forward, sums, centre, floor))


def _run(name: str, floor: float, sums: Tensor, centre: Tensor, *rest: Tensor) -> None:
    sizes = centre.shape[:2].numel(), centre.shape[2]
    tensors = (each.contiguous() for each in (sums, centre, *rest))
    native.call(name, *sizes, float(floor), LEAST_MASS, *tensors)


def _empty_gaussians(sums: Tensor, centre: Tensor, floor: float) -> list[Tensor]:
    return [centre.new_empty(centre.shape[:axes]) for axes in (2, 3, 3, 2)]


def _empty_gradients(sums: Tensor, centre: Tensor, *_: object) -> list[Tensor]:
    return [sums.new_empty(sums.shape), centre.new_empty(centre.shape)]


@custom_op("capskit::gaussians", mutates_args=(), device_types="cpu")
def forward(sums: Tensor, centre: Tensor, floor: float) -> list[Tensor]:
    rows, parents, dim = centre.shape
    native.require_shapes(sums=(sums, (rows, parents, 1 + 2 * dim)), centre=(centre, centre.shape))
    gaussians = _empty_gaussians(sums, centre, floor)
    _run("gaussians_fit", floor, sums, centre, *gaussians)
    return gaussians


@custom_op("capskit::gaussians_gradients", mutates_args=(), device_types="cpu")
def backward(sums: Tensor, centre: Tensor, floor: float, upstream: list[Tensor]) -> list[Tensor]:
    gradients = _empty_gradients(sums, centre)
    _run("gaussians_gradients", floor, sums, centre, *upstream, *gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: list[Tensor]) -> None:
    ctx.save_for_backward(*inputs[:2])
    ctx.floor = inputs[2]


def _differentiate(ctx: Any, upstream: list[Tensor]) -> tuple[Tensor | None, ...]:
    inputs = ctx.saved_tensors
    if dispatch.needs_reference_backward():
        return *dispatch.reference_gradients(reference.fit, inputs, [ctx.floor], upstream), None
    return *backward(*inputs, ctx.floor, upstream), None


forward.register_fake(_empty_gaussians)
backward.register_fake(_empty_gradients)
forward.register_autograd(_differentiate, setup_context=_save)
