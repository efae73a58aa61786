"""Routing that finds any number of parents of each type, wherever votes agree."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from capskit.core import settings
from capskit.nn.geometric import angles, frames
from capskit.nn.geometric.votes import PoseVotes

_SCALE_PRECISION = 1 / 0.25**2  # of the log scale
_OUTLIER = 0.05  # what "none of these" claims of a child that is sure of its type
_TINY = 1e-9


class Parents(NamedTuple):
    """What routing found. The rows that pad an image with few parents have the activation 0."""

    activation: Tensor  # (batch, parent), from 0 to 1
    type: Tensor  # (batch, parent)
    pose: Tensor  # (batch, parent, 4)
    elongation: Tensor  # (batch, parent, 2), as in `PoseVotes`
    shares: Tensor  # (batch, child, parent). What a child has left is for "none of these"


class GeometricRouting(nn.Module):
    """Clusters `PoseVotes` into `Parents`. It has no weights, and no pose is special to it.

    Parents start where votes of one type are densest. In each iteration, every child divides itself
    among the parents that its votes agree with and "none of these", and every parent moves to the
    mean of its votes. A parent's activation is its share of the children that point to its place.

    Args:
        iterations: with 0 nothing is routed, and the heaviest vote in each place stands alone.
        radius: how near two parents of one type may start, in pixels at scale 1.
        doubt: the number of children at which a parent that nobody disputes is half active.
        angle_weight: about how much a wrong angle lowers the logarithm of a vote's agreement.
        most: the greatest number of parents in an image.
    """

    def __init__(
        self,
        iterations: int = 2,
        radius: float = 4.0,
        doubt: float = 4.0,
        angle_weight: float = 2.0,
        most: int = 1024,
    ) -> None:
        super().__init__()
        settings.require_counts(most=most)
        self.most = most
        self.iterations = settings.convert("iterations", iterations, settings.CountOrZero)
        self.radius = settings.convert("radius", radius, settings.Positive)
        self.doubt = settings.convert("doubt", doubt, settings.Positive)
        self.angle_weight = settings.convert("angle_weight", angle_weight, settings.Positive)

    def forward(self, votes: PoseVotes) -> Parents:
        """Time and memory grow with the square of the number of children."""
        with torch.autocast(votes.pose.device.type, enabled=False):
            origin = _middle(votes)
            parents = self._route(votes._replace(pose=votes.pose - origin[:, None]))
            return parents._replace(pose=parents.pose + origin)

    def coherence(self, votes: PoseVotes, parents: Parents) -> Tensor:
        """`(batch, parent)`: the mean agreement of the votes for a parent's type near its place.

        It is near 1 where a whole's parts are in their places, and lower where they are not.
        """
        with torch.autocast(votes.pose.device.type, enabled=False):
            origin = _middle(votes)
            votes, pose = votes._replace(pose=votes.pose - origin[:, None]), parents.pose - origin
            agreement = _Agreement(votes, 0.4 * self.radius, self.angle_weight)
            distances = _squared_distances(votes.pose.flatten(1, 2), pose)
            near = _exp(-0.5 * distances / (self.radius * pose[:, None, :, 3].exp()) ** 2)
            near = near * (votes.type.flatten(1)[..., None] == parents.type[:, None])
            mass = (votes.activation[..., None] * votes.weight).flatten(1)[:, None]
            agreeing = mass @ (near * agreement.of(parents.type, pose).flatten(1, 2))
            return (agreeing / (mass @ near + _TINY))[:, 0]

    def _route(self, votes: PoseVotes) -> Parents:
        agreement = _Agreement(votes, 0.4 * self.radius, self.angle_weight)
        mass = votes.activation[..., None] * votes.weight
        types, pose, density = votes.type[..., 0], votes.pose[:, :, 0], mass[..., 0]
        if self.iterations:
            support = (mass.flatten(1)[:, None] @ agreement.of(types, pose).flatten(1, 2))[:, 0]
            density = support * (density > 0)
        seeds, density = self._peaks(density, types, pose)
        types, pose = frames.pick(types, seeds), frames.pick(pose, seeds)
        if not self.iterations:
            own = torch.arange(mass.shape[1], device=seeds.device)[:, None] == seeds[:, None]
            elongation = frames.pick(votes.elongation[:, :, 0], seeds)
            return Parents(density, types, pose, elongation, own * density[:, None])

        outlier = (1 + _OUTLIER - votes.weight.sum(2))[..., None, None]
        for _ in range(self.iterations):
            presence = (density / (density + self.doubt))[:, None, None]
            claims = votes.weight[..., None] * agreement.of(types, pose) * presence
            shares = claims / (outlier + claims.sum((2, 3), keepdim=True))
            given = shares * votes.activation[..., None, None]
            density, pose, elongation = _means(votes, given, agreement.precision)

        shares = shares.sum(2)
        pointing = agreement.of_first_positions(pose).maximum(shares)
        crowd = (votes.activation[:, None] @ pointing)[:, 0]
        return Parents(density / (crowd + self.doubt), types, pose, elongation, shares)

    def _peaks(self, density: Tensor, types: Tensor, pose: Tensor) -> tuple[Tensor, Tensor]:
        """The children with no denser one of their type nearby, and their densities."""
        order = frames.strongest(density, density.shape[1])
        density, types, pose = (frames.pick(each, order) for each in (density, types, pose))
        reach = (self.radius * pose[..., 3].exp()).square()
        near = _squared_distances(pose, pose) < reach[:, None]
        beaten = (near & (types[..., None] == types[:, None])).triu(1).any(1)
        peaks = frames.strongest(density := density * ~beaten, self.most)
        return frames.pick(order, peaks), frames.pick(density, peaks)


class _Agreement:
    """How well each vote fits a pose, from 0 to 1. Its logarithm is one matrix product."""

    def __init__(self, votes: PoseVotes, tolerance: float, angle_weight: float) -> None:
        self.votes = votes
        position, angle, log_scale = votes.pose.split([2, 1, 1], 3)
        self.precision = 1 / (votes.variance[..., None] + (tolerance * log_scale.exp()).square())
        belief = angles.softened(votes.belief, angle_weight)
        constant = (
            -0.5 * self.precision * position.square().sum(3, keepdim=True)
            - 0.5 * _SCALE_PRECISION * log_scale.square()
            - (belief * angles.waves(angle[..., 0])).sum(3, keepdim=True)
        )
        weights = [self.precision * position, self.precision, _SCALE_PRECISION * log_scale, belief]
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
            -0.5 * _SCALE_PRECISION * log_scale.square(),
        ]
        logarithm = (self.weights @ torch.cat(terms, 2).mT).unflatten(1, self.votes.type.shape[1:])
        return _exp(logarithm) * (self.votes.type[..., None] == types[:, None, None])

    def of_first_positions(self, pose: Tensor) -> Tensor:
        """`(batch, child, parent)`: by the position of each child's first vote alone."""
        distances = _squared_distances(self.votes.pose[:, :, 0], pose)
        return _exp(-0.5 * self.precision[:, :, 0] * distances)


def _middle(votes: PoseVotes) -> Tensor:
    """`(batch, 1, 4)`. Distances come from products of coordinates, so are most exact near 0."""
    weights = votes.activation / (votes.activation.sum(1, keepdim=True) + _TINY)
    return weights[:, None] @ votes.pose[:, :, 0] * votes.pose.new_tensor([1, 1, 0, 0])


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
    angle = angles.most_likely(belief / (mass + _TINY))[..., None]
    pose = torch.cat([position / (total_precision + _TINY), angle, log_scale / (mass + _TINY)], 2)
    return mass[..., 0], pose, elongation / (mass + _TINY)
