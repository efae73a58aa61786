"""The definitions of the steps of geometric routing, over every pair of a vote and a parent.

Distances come from products of coordinates, so they are most exact if the votes lie near 0.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from capskit.core import angles
from capskit.core.pose_votes import Parents, PoseVotes, Seeds
from capskit.core.selection import pick

TOLERANCE = 0.4  # added to the deviation of every vote's position, as a share of the radius
SCALE_PRECISION = 1 / 0.25**2  # of the log scale
OUTLIER = 0.05  # what "none of these" claims of a child that is sure of its type
TINY = 1e-9  # the least divisor. It is not added, as the ONNX exporter drops so small a term


class Options(NamedTuple):
    """As `GeometricRouting` describes them."""

    iterations: int
    radius: float
    doubt: float
    angle_weight: float


def peak_densities(votes: PoseVotes, options: Options) -> Tensor:
    """`(batch, child)`: the density of votes at each first vote, or 0 if one nearby is denser.

    With no iterations, that density is only the vote's own mass.
    """
    mass = votes.activation[..., None] * votes.weight
    types, pose, density = votes.type[..., 0], votes.pose[:, :, 0], mass[..., 0]
    if options.iterations:
        agreement = _Agreement(votes, options).of(types, pose).flatten(1, 2)
        density = (mass.flatten(1)[:, None] @ agreement)[:, 0] * (density > 0)
    order = density.topk(density.shape[1], 1).indices
    density, types, pose = (pick(each, order) for each in (density, types, pose))
    reach = options.radius * pose[:, None, :, 3].exp()
    rivals = (_squared_distances(pose, pose) < reach**2) & (types[..., None] == types[:, None])
    return density.scatter(1, order, density * ~rivals.triu(1).any(1))


def route(votes: PoseVotes, seeds: Seeds, options: Options) -> Parents:
    """Children divide themselves among the parents, and parents move to their votes, in turn."""
    agreement, (density, types, pose) = _Agreement(votes, options), seeds
    outlier = (1 + OUTLIER - votes.weight.sum(2))[..., None, None]
    for _ in range(options.iterations):
        presence = (density / (density + options.doubt))[:, None, None]
        claims = votes.weight[..., None] * agreement.of(types, pose) * presence
        shares = claims / (outlier + claims.sum((2, 3), keepdim=True))
        given = shares * votes.activation[..., None, None]
        density, pose, elongation = _means(votes, given, agreement.precision)

    shares = shares.sum(2)
    pointing = agreement.of_first_positions(pose).maximum(shares)
    crowd = (votes.activation[:, None] @ pointing)[:, 0]
    return Parents(density / (crowd + options.doubt), types, pose, elongation, shares)


def coherence(votes: PoseVotes, types: Tensor, pose: Tensor, options: Options) -> Tensor:
    """`(batch, parent)`: the mean agreement of the votes for a parent's type near its place."""
    distances = _squared_distances(votes.pose.flatten(1, 2), pose)
    near = _exp(-0.5 * distances / (options.radius * pose[:, None, :, 3].exp()) ** 2)
    near = near * (votes.type.flatten(1)[..., None] == types[:, None])
    mass = (votes.activation[..., None] * votes.weight).flatten(1)[:, None]
    agreeing = mass @ (near * _Agreement(votes, options).of(types, pose).flatten(1, 2))
    return (agreeing / (mass @ near).clamp_min(TINY))[:, 0]


class _Agreement:
    """How well each vote fits a pose, from 0 to 1. Its logarithm is one matrix product."""

    def __init__(self, votes: PoseVotes, options: Options) -> None:
        self.votes = votes
        position, angle, log_scale = votes.pose.split([2, 1, 1], 3)
        tolerance = TOLERANCE * options.radius * log_scale.exp()
        self.precision = 1 / (votes.variance[..., None] + tolerance.square())
        belief = angles.softened(votes.belief, options.angle_weight)
        constant = (
            -0.5 * self.precision * position.square().sum(3, keepdim=True)
            - 0.5 * SCALE_PRECISION * log_scale.square()
            - (belief * angles.waves(angle[..., 0])).sum(3, keepdim=True)
        )
        weights = [self.precision * position, self.precision, SCALE_PRECISION * log_scale, belief]
        self.weights = torch.cat([*weights, constant, torch.ones_like(constant)], 3).flatten(1, 2)

    def of(self, types: Tensor, pose: Tensor) -> Tensor:
        """`(batch, child, vote, parent)`, for parents `(batch, parent)` at `(batch, parent, 4)`."""
        position, angle, log_scale = pose.split([2, 1, 1], 2)
        terms = [
            position,
            -0.5 * position.square().sum(2, keepdim=True),
            log_scale,
            angles.waves(angle[..., 0]),
            torch.ones_like(angle),
            -0.5 * SCALE_PRECISION * log_scale.square(),
        ]
        logarithm = (self.weights @ torch.cat(terms, 2).mT).unflatten(1, self.votes.type.shape[1:])
        return _exp(logarithm) * (self.votes.type[..., None] == types[:, None, None])

    def of_first_positions(self, pose: Tensor) -> Tensor:
        """`(batch, child, parent)`: by the position of each child's first vote alone."""
        distances = _squared_distances(self.votes.pose[:, :, 0], pose)
        return _exp(-0.5 * self.precision[:, :, 0] * distances)


def _exp(logarithm: Tensor) -> Tensor:
    """Bounded below, as arithmetic on numbers near 0 is slow."""
    return logarithm.clamp(-25, 0).exp()


def _squared_distances(first: Tensor, second: Tensor) -> Tensor:
    """`(batch, m, n)`, between poses `(batch, m, 4)` and `(batch, n, 4)`."""
    first, second = first[..., :2], second[..., :2]
    squares = first.square().sum(2)[..., None] + second.square().sum(2)[:, None]
    return torch.baddbmm(squares, first, second.mT, alpha=-2)


def _means(votes: PoseVotes, given: Tensor, precision: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """The parents' masses, poses and elongations, from `given` `(batch, child, vote, parent)`."""
    terms = [
        torch.ones_like(precision),
        precision,
        precision * votes.pose[..., :2],
        votes.pose[..., 3:],
        votes.elongation,
        votes.belief,
    ]
    sums = given.flatten(1, 2).mT @ torch.cat(terms, 3).flatten(1, 2)
    mass, total_precision, position, log_scale, elongation, belief = sums.split(
        [each.shape[3] for each in terms], 2
    )
    position, divisor = position / total_precision.clamp_min(TINY), mass.clamp_min(TINY)
    angle = angles.most_likely(belief / divisor)[..., None]
    return mass[..., 0], torch.cat([position, angle, log_scale / divisor], 2), elongation / divisor
