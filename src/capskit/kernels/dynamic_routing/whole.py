"""All the iterations of the paper's dynamic routing, as one node of autograd.

This runs the kernels of `fused.py` with less Python between them. It is no operator, so
torch.compile gets the separate steps, and so does any routing with other options.
"""

from typing import Any

import torch
from torch import Tensor

from capskit.kernels import dispatch, native
from capskit.kernels.dynamic_routing import fused, reference
from capskit.kernels.dynamic_routing.fused import run_kernel
from capskit.kernels.squash import fused as squash


def applies(poses: Tensor, weight: Tensor) -> bool:
    return not dispatch.on_triton(poses) and dispatch.use_eager_kernel(poses, weight)


def last_sums(poses: Tensor, weight: Tensor, iterations: int) -> Tensor:
    """`reference.last_sums`."""
    native.require_shapes(poses=(poses, (poses.shape[0], weight.shape[0], weight.shape[3])))
    poses, weight = poses.contiguous(), weight.contiguous()
    if fused.pays(poses):
        return _Routing.apply(poses, weight, iterations)
    sums = poses.new_empty(1, *weight.shape[1:3])
    native.call("routing_one_example", (*weight.shape, iterations), poses, weight, sums)
    return sums


class _Routing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, poses: Tensor, weight: Tensor, iterations: int) -> Tensor:
        queries, sums = poses.new_zeros(2, iterations, poses.shape[0], *weight.shape[1:3])
        run_kernel("step", poses, weight, False, None, sums[0])
        for at in range(1, iterations):
            torch.add(queries[at - 1], squash.forward(sums[at - 1])[0], out=queries[at])
            run_kernel("step", poses, weight, False, queries[at], sums[at])
        ctx.save_for_backward(poses, weight, queries, sums)
        return sums[-1].clone()

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        poses, weight, queries, sums = ctx.saved_tensors
        if dispatch.needs_reference_backward(upstream):
            inputs, options = (poses, weight), [len(sums)]
            return dispatch.reference_gradients(reference.last_sums, inputs, options, upstream)
        of_sums, of_output = [upstream], torch.zeros_like(queries[0])
        for at in range(len(sums) - 1, 0, -1):
            of_query = torch.empty_like(of_output)
            run_kernel("query_gradient", poses, weight, False, queries[at], of_sums[0], of_query)
            of_output += of_query  # an output is part of every later query
            of_sums.insert(0, squash.gradient(sums[at - 1], of_output))
        ledger = torch.stack([queries, torch.stack(of_sums)], 1)
        gradients = poses.new_empty(poses.shape), weight.new_empty(weight.shape)
        options = [len(ledger), True, True]  # it starts uniform, and passes through the couplings
        run_kernel("layer_gradients", poses, weight, False, ledger, *options, *gradients)
        return *gradients, None
