"""Geometric routing that visits only the pairs of a vote and a parent that lie near each other.

The kernels give no gradients, since models learn their votes from known poses.

They sort the parents by type and position, and visit those within 5.5 standard deviations of a
vote. What they leave out is under 3e-7 of full agreement.
"""

import torch
from torch import Tensor

from capskit.core import angles
from capskit.core.pose_votes import Parents, PoseVotes, Seeds
from capskit.kernels import dispatch, native
from capskit.kernels.pose_routing import reference
from capskit.kernels.pose_routing.reference import Options

_CONSTANTS = reference.TOLERANCE, reference.SCALE_PRECISION, reference.OUTLIER, reference.TINY


def peak_densities(votes: PoseVotes, options: Options) -> Tensor:
    if not _has_kernel(votes):
        return reference.peak_densities(votes, options)
    densities = votes.activation.new_empty(votes.activation.shape)
    _run("pose_peaks", votes, options, densities)
    return densities


def route(votes: PoseVotes, seeds: Seeds, options: Options) -> Parents:
    if not _has_kernel(votes):
        return reference.route(votes, seeds, options)
    batch, count = seeds.type.shape
    # The kernel starts from these two, and writes its results over them.
    activation = seeds.density.clone(memory_format=torch.contiguous_format)
    pose = seeds.pose.clone(memory_format=torch.contiguous_format)
    elongation = pose.new_empty(batch, count, 2)
    shares = pose.new_zeros(batch, votes.type.shape[1], count)
    types = seeds.type.long().contiguous()
    _run("pose_route", votes, options, count, types, activation, pose, elongation, shares)
    return Parents(activation, seeds.type, pose, elongation, shares)


def coherence(votes: PoseVotes, types: Tensor, pose: Tensor, options: Options) -> Tensor:
    if not _has_kernel(votes, pose):
        return reference.coherence(votes, types, pose, options)
    shape = len(votes.type), types.shape[1]
    native.require_shapes(parents=(pose, (*shape, 4)), types=(types.float(), shape))
    result = pose.new_empty(shape)
    types, pose = types.long().contiguous(), pose.contiguous()
    _run("pose_coherence", votes, options, shape[1], types, pose, result)
    return result


def _has_kernel(votes: PoseVotes, *others: Tensor) -> bool:
    floats = [each for each in (*votes, *others) if each is not votes.type]
    differentiated = torch.is_grad_enabled() and any(each.requires_grad for each in floats)
    return not (differentiated or torch.compiler.is_compiling()) and dispatch.use_kernel(*floats)


def _run(name: str, votes: PoseVotes, options: Options, *rest: Tensor | int) -> None:
    shape = votes.type.shape
    native.require_shapes(
        activations=(votes.activation, shape[:2]),
        weights=(votes.weight, shape),
        poses=(votes.pose, (*shape, 4)),
        variances=(votes.variance, shape),
        beliefs=(votes.belief, (*shape, 2 * angles.HARMONICS)),
        elongations=(votes.elongation, (*shape, 2)),
    )
    fields = [each.contiguous() for each in votes._replace(type=votes.type.long())]
    numbers = torch.tensor([*options[1:], *_CONSTANTS], dtype=torch.float32, device="cpu")
    addresses = [each.data_ptr() for each in fields]
    native.call(name, [*shape, options.iterations], numbers, addresses, *rest)
