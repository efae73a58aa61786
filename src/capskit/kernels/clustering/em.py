"""All the iterations of EM routing, as one call of a kernel and one node of autograd.

It is no operator, so torch.compile gets the separate steps, and so does a GPU.
"""

import math
import struct
from typing import Any

import torch
from torch import Tensor

from capskit.kernels import dispatch, native
from capskit.kernels.clustering import fused, reference
from capskit.kernels.clustering.reference import EmOptions, Options
from capskit.kernels.gaussians.reference import LEAST_MASS


def route(
    poses: Tensor,
    activation: Tensor,
    weight: Tensor,
    betas: Tensor,
    offsets: Tensor | None,
    wiring: Options,
    options: EmOptions,
) -> Tensor:
    """`reference.em`."""
    count, dim = weight.shape[2], 16 if wiring.matrix else weight.shape[3]
    fused.require_children(wiring, count, dim, poses, activation, weight, offsets)
    native.require_shapes(betas=(betas, (count, 2)))
    tensors = poses, activation, weight, betas, offsets
    results = len(poses) * math.prod(wiring.window.parent_grid), count, dim + 1
    if torch.is_grad_enabled():
        return _Routing.apply(*tensors, wiring, options, results)
    _run("em", wiring, options, *tensors, None, out := poses.new_empty(results))
    return out


def _run(name: str, wiring: Options, options: EmOptions, *tensors: Any) -> None:
    packed = struct.pack("q4f", *options, LEAST_MASS)
    fused.run_kernel(name, fused.encode(wiring), tensors[0], tensors[2], packed, *tensors)


class _Routing(torch.autograd.Function):
    """Takes the arguments of `route`, and then the shape of its result."""

    @staticmethod
    def forward(ctx: Any, *arguments: Any) -> Tensor:
        *tensors, wiring, options, (rows, count, size) = arguments
        history = tensors[0].new_empty(options.iterations * rows, count, 2 * size - 1)
        results = history.new_empty(rows, count, size)
        _run("em", wiring, options, *tensors, history, results)
        ctx.save_for_backward(*tensors, history)
        ctx.options = wiring, options
        return results

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        *tensors, history = ctx.saved_tensors
        if dispatch.needs_reference_backward(upstream):
            return *dispatch.reference_gradients(reference.em, tensors, ctx.options, upstream), None
        gradients = [each.new_empty(each.shape) for each in tensors[:3]]
        of_betas = history.new_empty(len(tensors[0]), *tensors[3].shape)  # for each example
        _run("em_gradients", *ctx.options, *tensors, history, upstream, *gradients, of_betas)
        return *gradients, of_betas.sum(0), None, None, None, None
