"""A step of clustering on a GPU. Triton forms the votes; windows and the softmax are PyTorch's.

So the couplings are stored, which are as many as the votes but have one entry each. The arguments
are those of `reference.step`.
"""

import math
from typing import Any, NamedTuple

import torch
import triton
from torch import Tensor

from capskit.kernels.clustering import gpu_kernels, reference
from capskit.kernels.clustering.reference import Inputs, Options

_ROWS, _LEAST_SIDE = 16, 16  # of a tile; tl.dot takes no shorter side
LAUNCH_OPTIONS = {"num_stages": 1, "num_warps": 8}  # fewer warps would spill registers
_TILE_WEIGHTS = 2048  # and so would more weights in a tile
_PROGRAMS = 1024  # enough to fill a large GPU


def tile_sizes(in_dim: int, out_dim: int, parents: int) -> dict[str, int]:
    entries = triton.next_power_of_2(out_dim)
    inputs = max(triton.next_power_of_2(in_dim), _LEAST_SIDE)
    widest = max(_TILE_WEIGHTS // inputs, entries)
    columns = min(max(entries * triton.next_power_of_2(parents), _LEAST_SIDE), widest)
    sizes = {"D": in_dim, "E": out_dim, "D_PADDED": inputs, "E_PADDED": entries}
    return {**sizes, "ROWS": _ROWS, "PARENTS": columns // entries}


class _Votes:
    """Any wiring and transform, as rows of children under linear maps."""

    def __init__(self, inputs: Inputs, centre: Tensor, options: Options, programs: int) -> None:
        poses, _, weight, _, offsets = inputs
        weight = weight.flatten(0, 1)
        if options.matrix:
            identity = torch.eye(4, device=weight.device)
            weight = torch.einsum("xw,njyz->njxzwy", identity, weight).flatten(4).flatten(2, 3)
        if offsets is not None:  # further inputs, which the weights pass on as they are
            identity = torch.eye(offsets.shape[1], device=weight.device)
            poses = torch.cat([poses, offsets[:, None].expand(*poses.shape[:3], -1)], 3)
            weight = torch.cat([weight, identity.expand(*weight.shape[:2], -1, -1)], 3)
        self.poses, self.weight = options.window.unfold(poses).contiguous(), weight.contiguous()
        self.centre = centre.contiguous()
        voters, parents, out_dim, in_dim = weight.shape
        self.counts = *self.poses.shape[:2], voters, parents
        self.tile = tile_sizes(in_dim, out_dim, parents)
        self.blocks = triton.cdiv(self.counts[0], _ROWS), triton.cdiv(parents, self.tile["PARENTS"])
        self.programs = programs
        self.grid, self.chunk = self._divided(self.blocks, self.poses.shape[1])

    def quadratic(self, linear: Tensor, square: Tensor) -> Tensor:
        out = self.poses.new_empty(*self.poses.shape[:2], self.centre.shape[1])
        self._launch(gpu_kernels.quadratic, self.grid, self.chunk, linear, square, out)
        return out

    def moments(self, shares: Tensor) -> Tensor:
        """`(row, parent, 1 + 2 * out_dim)`."""
        sums = shares.new_empty(2, self.grid[2], *self.centre.shape)
        self._launch(gpu_kernels.moments, self.grid, self.chunk, shares, *sums)
        return torch.cat([shares.sum(1)[..., None], *sums.sum(1)], 2)

    def gradients(self, *given: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Those of `poses`, `weight` and `centre`, from the kernels' shares, pulls and factors."""
        of_poses = self.poses.new_empty(self.blocks[1], *self.poses.shape)
        of_votes = self.poses.new_empty(self.grid[2], *self.centre.shape)
        self._launch(gpu_kernels.pose_gradients, self.grid, self.chunk, *given, of_poses, of_votes)
        grid, chunk = self._divided((len(self.weight), self.blocks[1]), self.blocks[0])
        of_weight = self.poses.new_empty(grid[2], *self.weight.shape)
        self._launch(gpu_kernels.weight_gradients, grid, chunk, *given, of_weight)
        return of_poses.sum(0), of_weight.sum(0), -of_votes.sum(0)

    def _launch(self, kernel: Any, grid: tuple[int, ...], chunk: int, *tensors: Tensor) -> None:
        dense = (each.contiguous() for each in tensors)
        with torch.cuda.device_of(self.poses):
            arguments = self.poses, self.weight, self.centre, *dense, *self.counts, chunk
            kernel[grid](*arguments, **self.tile, **LAUNCH_OPTIONS)

    def _divided(self, blocks: tuple[int, int], count: int) -> tuple[tuple[int, int, int], int]:
        """A grid whose last axis divides a loop of `count`, and the share of each program."""
        chunk = triton.cdiv(count, triton.cdiv(self.programs, math.prod(blocks)))
        return (*blocks, triton.cdiv(count, chunk)), chunk


class _Assigned(NamedTuple):
    votes: _Votes
    assignments: Tensor  # (row, child, parent)
    linear: Tensor  # (row, parent, out_dim): the logits' factor on a deviation
    square: Tensor  # and on its square
    cosine: tuple[Tensor, Tensor] | None  # each vote's dot product and squared length


def _assign(inputs: Inputs, options: Options, programs: int) -> _Assigned:
    dim = inputs.parents.shape[2] // 2
    bias, centre, scale = inputs.parents.split([1, dim, dim], 2)
    votes = _Votes(inputs, centre, options, programs)
    linear = scale * (options.score in ("dot", "cosine"))
    square = scale * (-0.5 * (options.score == "distance"))
    logits = bias.mT.expand(-1, votes.poses.shape[1], -1)
    cosine = None
    if options.score == "cosine":
        cosine = votes.quadratic(linear, square), votes.quadratic(square, torch.ones_like(square))
        logits = logits + cosine[0] * reference.inverse_length(cosine[1])
    elif options.score != "none":
        logits = logits + votes.quadratic(linear, square)
    assignments = reference.assignments(logits, options.window, options.leak)
    return _Assigned(votes, assignments, linear, square, cosine)


def step(inputs: Inputs, options: Options, programs: int = _PROGRAMS) -> Tensor:
    votes, assigned, *_ = _assign(inputs, options, programs)
    return votes.moments(assigned * options.window.unfold(inputs.activation)[..., None])


def gradients(
    inputs: Inputs, upstream: Tensor, options: Options, programs: int = _PROGRAMS
) -> list[Tensor]:
    """Those of all the inputs but the offsets."""
    poses, activation, weight, parents, _ = inputs
    window, dim = options.window, parents.shape[2] // 2
    votes, assigned, linear, square, cosine = _assign(inputs, options, programs)
    of_mass, of_first, of_second = upstream.split([1, dim, dim], 2)
    shares = assigned * window.unfold(activation)[..., None]
    of_shares = of_mass.mT + votes.quadratic(of_first, of_second)
    of_activation = (assigned * of_shares).sum(2)
    # The logits' gradient, through a softmax over all the parents that see a child.
    pulls = shares * (of_shares - window.per_child(of_activation, "sum")[..., None])
    pulls = pulls if options.through_couplings else torch.zeros_like(pulls)

    of_bias = pulls.sum(1)[..., None]
    if cosine:
        pulls = pulls * reference.inverse_length(cosine[1])

    factors = torch.stack([of_first, 2 * of_second, linear, 2 * square])
    of_poses, of_weight, of_centre = votes.gradients(shares, pulls, factors)
    if cosine:  # a second pass, for what reaches a vote through its length
        slopes = (-pulls * cosine[0] / cosine[1]).where(cosine[1] >= reference.LEAST_SQUARE, 0)
        on_the_vote = torch.stack([square, square, square, torch.ones_like(square)])
        further = votes.gradients(torch.zeros_like(shares), slopes, on_the_vote)
        of_poses, of_weight, of_centre = map(torch.add, (of_poses, of_weight, of_centre), further)
    _, along, across = votes.moments(pulls).split([1, dim, dim], 2)
    of_scale = -0.5 * across if options.score == "distance" else along * (options.score != "none")
    of_weight = of_weight[..., : poses.shape[3]]
    if options.matrix:
        by_entry = of_weight.unflatten(3, (4, 4)).unflatten(2, (4, 4))
        of_weight = torch.einsum("njxzxy->njyz", by_entry)
    found = [
        window.fold(of_poses[..., : poses.shape[3]]),
        window.fold(of_activation),
        of_weight.reshape(weight.shape),
        torch.cat([of_bias, of_centre, of_scale], 2),
    ]
    return [each.contiguous() for each in found]
