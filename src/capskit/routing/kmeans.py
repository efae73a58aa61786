"""Routing as k-means: the limit of EM, and the soft cosine form of Ren and Lu 2018."""

from typing import Literal

import torch
from torch import nn

from capskit.core.capsules import Capsules
from capskit.core.settings import Iterations, checked
from capskit.kernels.gaussians.reference import LEAST_MASS
from capskit.routing.base import LayerShape, Routing, length_keeping_std
from capskit.routing.dynamic import DynamicRouting
from capskit.routing.steps import real_rows
from capskit.routing.type_norm import TypeNorm, on_rows
from capskit.routing.votes import Votes

_FLOOR = 0.01  # added to the spread, as to EM's variance


@checked
class KMeansRouting(Routing):
    """Parents are cluster centres.

    Attributes:
        iterations: updates of the centres, of which the first is uniform.
        metric: with "euclidean", each child joins the parent nearest to its vote, weighed by its
            activation. A parent is its members' mean; an empty one keeps its centre. With "cosine",
            couplings are the softmax of the cosines, and parents are squashed sums, as long as
            they are active.
        activation: under the euclidean metric, what makes a parent active. With "all_votes", it is
            a small spread, under batch norm: that of its members for their share, and that of all
            its votes for the rest. With "members", it is having many that lie close together.
            Hard choices pass no gradient, so with "members" a parent that has lost its children
            cannot win them back, and classifiers hardly learn.
    """

    iterations: Iterations = 3
    metric: Literal["euclidean", "cosine"] = "euclidean"
    activation: Literal["all_votes", "members"] = "all_votes"

    def build(self, shape: LayerShape) -> nn.Module:
        if self.metric == "cosine":
            return DynamicRouting(self.iterations, "replace", agreement="cosine").build(shape)
        return EuclideanRouter(self, shape.parents)

    def weight_std(self, shape: LayerShape) -> float:
        return super().weight_std(shape) if self.metric == "cosine" else length_keeping_std(shape)


class EuclideanRouter(nn.Module):
    def __init__(self, options: KMeansRouting, parents: int) -> None:
        super().__init__()
        self.options = options
        if options.activation == "members":
            self.beta_a = nn.Parameter(torch.zeros(parents))
            self.beta_u = nn.Parameter(torch.zeros(parents))
        else:
            self.logit_norm = TypeNorm(parents)

    def forward(self, votes: Votes) -> Capsules:
        weights = votes.activation[..., None]
        mass, centre, variance = everyone = votes.moments(votes.normalise() * weights)
        for _ in range(self.options.iterations - 1):
            members = votes.normalise(-votes.distance(centre), hard=True)
            mass, mean, variance = votes.moments(members * weights)
            centre = mean.where(mass[..., None] > 0, centre)
        if self.options.activation == "members":
            share = mass / mass.mean(1, keepdim=True).clamp_min(LEAST_MASS)
            # EM's description length with a fixed variance, under which a tight member is a gain.
            logit = self.beta_a - share * (self.beta_u - 1 + variance.mean(2))
            return Capsules(centre, logit.sigmoid())
        share = mass / mass.sum(1, keepdim=True).clamp_min(LEAST_MASS)
        spread = everyone.variance.lerp(variance, share[..., None]).mean(2)
        real = real_rows(votes) if self.training else None
        logit = on_rows(self.logit_norm, -(spread + _FLOOR).log(), real)
        return Capsules(centre, logit.sigmoid())
