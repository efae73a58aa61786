"""All the iterations of the paper's dynamic routing, as one node of autograd.

This runs the kernels of `fused.py` with no Python between them. It is no operator, so
torch.compile gets the separate steps, and so does any routing with other options.
"""

import math
from typing import Any

import torch
from torch import Tensor

from capskit.kernels import dispatch, native
from capskit.kernels.dynamic_routing import fused, reference
from capskit.kernels.squash import fused as squash

_WIDEST_TILE = 2 * native.MOST_LANES  # examples


def route(poses: Tensor, weight: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
    """`reference.route`."""
    native.require_shapes(poses=(poses, (poses.shape[0], weight.shape[0], weight.shape[3])))
    poses, weight = poses.contiguous(), weight.contiguous()
    if fused.pays(poses):
        return _Routing.apply(poses, weight, iterations)
    sums = poses.new_empty(1, *weight.shape[1:3])
    native.call("routing_one_example", (*weight.shape, iterations), poses, weight, sums)
    return squash.forward(sums)


def _room_for_factors(batch: int, weight: Tensor, steps: int) -> Tensor | None:
    """For two numbers of each vote in each step, which spare the last pass from forming votes.

    None if that would be over a quarter of the size of the votes.
    """
    children, parents, dim, _ = weight.shape
    room = math.ceil(batch / _WIDEST_TILE) * _WIDEST_TILE
    if not 0 < 4 * 2 * steps * room <= dim * batch:
        return None
    return weight.new_empty(steps, children, room, 2, parents)


class _Routing(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, poses: Tensor, weight: Tensor, iterations: int) -> tuple[Tensor, Tensor]:
        shape = len(poses), *weight.shape[1:3]
        history = poses.new_empty(iterations, 2, *shape)
        parents, lengths = poses.new_empty(shape), poses.new_empty(shape[:2])
        fused.run_kernel("routing", poses, weight, False, iterations, history, parents, lengths)
        ctx.save_for_backward(poses, weight, history)
        return parents, lengths

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> tuple[Tensor | None, ...]:
        poses, weight, history = ctx.saved_tensors
        if dispatch.needs_reference_backward(*upstream):
            inputs, options = (poses, weight), [len(history)]
            return dispatch.reference_gradients(reference.route, inputs, options, upstream)
        kept = _room_for_factors(len(poses), weight, len(history) - 1)
        room = 0 if kept is None else kept.stride(0)
        gradients = poses.new_empty(poses.shape), weight.new_empty(weight.shape)
        given = len(history), history, *upstream
        fused.run_kernel("routing_gradients", poses, weight, False, *given, kept, room, *gradients)
        return *gradients, None
