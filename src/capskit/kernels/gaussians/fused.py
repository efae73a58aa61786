"""Fitting Gaussians in one pass, in place of some fifty small tensor operations."""

from torch import Tensor
from torch.library import custom_op

from capskit.kernels import dispatch, native, operators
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


@custom_op("capskit::gaussians", mutates_args=(), device_types="cpu")
def forward(sums: Tensor, centre: Tensor, floor: float) -> list[Tensor]:
    rows, parents, dim = centre.shape
    native.require_shapes(sums=(sums, (rows, parents, 1 + 2 * dim)), centre=(centre, centre.shape))
    gaussians = _empty_gaussians(sums, centre, floor)
    _run("gaussians_fit", floor, sums, centre, *gaussians)
    return gaussians


@custom_op("capskit::gaussians_gradients", mutates_args=(), device_types="cpu")
def backward(inputs: list[Tensor], upstream: list[Tensor], floor: float) -> list[Tensor]:
    gradients = operators.empty_gradients(inputs)
    _run("gaussians_gradients", floor, *inputs, *upstream, *gradients)
    return gradients


forward.register_fake(_empty_gaussians)
backward.register_fake(lambda inputs, *_: operators.empty_gradients(inputs))
operators.register_backward(forward, backward, reference.fit)
