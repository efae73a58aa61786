"""The mixtures by which objects explain parts."""

import math
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.models.autoencoders.layers.object_decoder import Objects

# A dummy component explains what no object does. It has this weight, and this density everywhere.
_DUMMY = 0.01
_NEGLIGIBLE = -30.0  # a log share. Far below it, gradients would be denormal, and slow.
_STIFFNESS = 25.0  # the precision of a correction's entries, about the identity


class Claims(NamedTuple):
    log_likelihood: Tensor  # (batch,), with each part counted by its presence
    shares: Tensor  # (batch, object, part); the dummy has the rest
    owners: Tensor  # (batch, part): the object with the best vote


Claim = Callable[[Objects, Tensor, Tensor], Claims]


def _log_density(squares: Tensor, std: Tensor, entries: int) -> Tensor:
    return -0.5 * squares / std.square() - entries * (std.log() + 0.5 * math.log(2 * math.pi))


def _mix(log_joint: Tensor) -> tuple[Tensor, Tensor]:
    """Of `(batch, component, part)` and the dummy: the log total, and the components' shares."""
    log_joint = log_joint.clamp_min(_NEGLIGIBLE)
    total = F.pad(log_joint, (0, 0, 0, 1), value=2 * math.log(_DUMMY)).logsumexp(1)
    return total, (log_joint - total[:, None]).exp()


def part_densities(objects: Objects, poses: Tensor) -> Tensor:
    """`(batch, object, part)`, in logs."""
    return _log_density((objects.votes - poses.mT[:, None]).square().sum(2), objects.std, 6)


def claim_whole(objects: Objects, poses: Tensor, presence: Tensor, sharpness: float) -> Claims:
    """One object explains all parts: that whose votes agree best, by a tempered softmax."""
    agreement = sharpness * (part_densities(objects, poses) * presence[:, None]).sum(2)
    best, owner = agreement.max(1, keepdim=True)
    agreement = agreement.maximum(best.detach() + _NEGLIGIBLE)
    shares = agreement.softmax(1)[..., None].expand_as(objects.std)
    return Claims(agreement.logsumexp(1) / sharpness, shares, owner.expand_as(presence))


def claim_parts(objects: Objects, poses: Tensor, presence: Tensor) -> Claims:
    """Vote m is for part m of `poses` `(batch, part, 6)`. The weights are not normalised."""
    log_joint = objects.log_presence + part_densities(objects, poses)
    total, shares = _mix(log_joint)
    return Claims((presence * total).sum(1), shares, log_joint.argmax(1))


def _point_joint(objects: Objects, points: Tensor) -> Tensor:
    """`(batch, object and vote, point)`, in logs."""
    places = objects.votes[:, :, 2::3].mT.flatten(1, 2)
    squares = (places[:, :, None] - points[:, None]).square().sum(3)
    log_presence, std = (each.flatten(1)[..., None] for each in (objects.log_presence, objects.std))
    return log_presence + _log_density(squares, std, 2)


def point_shares(objects: Objects, points: Tensor) -> Tensor:
    """`(batch, object, vote, point)`."""
    return _mix(_point_joint(objects, points))[1].unflatten(1, objects.std.shape[1:])


def claim_points(objects: Objects, points: Tensor, presence: Tensor) -> Claims:
    """Any vote may be for any of `points` `(batch, point, 2)`. The weights are normalised."""
    log_joint, votes = _point_joint(objects, points), objects.votes.shape[3]
    total, shares = _mix(log_joint)
    total = total - (_DUMMY + objects.log_presence.exp().sum((1, 2))).log()[:, None]
    by_object = shares.unflatten(1, (-1, votes)).sum(2)
    return Claims((presence * total).sum(1), by_object, log_joint.argmax(1) // votes)


def refine(
    objects: Objects, poses: Tensor, presence: Tensor, steps: int, claim: Claim = claim_parts
) -> Objects:
    """Moves each object as a whole towards the parts that it claims, by steps of EM.

    The M-step fits an affine correction by least squares, under a prior about the identity. So the
    likelihood never ends below that of the uncorrected objects.
    """
    identity = torch.eye(3).to(poses)
    votes = objects.votes.mT.unflatten(3, (2, 3))
    votes = torch.cat([votes, identity[2].expand_as(votes[..., :1, :])], 3)
    refined, targets = objects, poses.unflatten(2, (2, 3))
    for _ in range(steps):
        shares = claim(refined, poses, presence).shares
        weighted = votes * (shares * presence[:, None] / objects.std.square())[..., None, None]
        gram = torch.einsum("bkmic,bkmjc->bkij", weighted, votes) + _STIFFNESS * identity
        cross = torch.einsum("bkmic,bmjc->bkij", weighted, targets) + _STIFFNESS * identity[:, :2]
        correction = torch.linalg.solve(gram.to(poses), cross.to(poses)).mT.flatten(2)
        refined = objects.moved(correction)
    return refined
