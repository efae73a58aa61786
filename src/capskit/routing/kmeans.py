"""Routing as k-means: the limit of EM, and the soft cosine form of Ren and Lu 2018."""

from typing import Literal

import torch
from torch import nn

from capskit.core.capsules import Capsules
from capskit.core.settings import Iterations, checked
from capskit.kernels.gaussians.reference import LEAST_MASS
from capskit.routing.base import LayerShape, Routing, length_keeping_std
from capskit.routing.dynamic import DynamicRouting
from capskit.routing.votes import Votes


@checked
class KMeansRouting(Routing):
    """Parents are cluster centres.

    Attributes:
        iterations: updates of the centres, of which the first is uniform.
        metric: with "euclidean", each child joins the parent nearest to its vote, weighed by its
            activation. A parent is its members' mean, and is more active the larger its share of
            them and the smaller their spread; an empty one keeps its centre. With "cosine",
            couplings are the softmax of the cosines, and parents are squashed sums, as long as
            they are active.
    """

    iterations: Iterations = 3
    metric: Literal["euclidean", "cosine"] = "euclidean"

    def build(self, shape: LayerShape) -> nn.Module:
        if self.metric == "cosine":
            return DynamicRouting(self.iterations, "replace", agreement="cosine").build(shape)
        return EuclideanRouter(self.iterations, shape.parents)

    def weight_std(self, shape: LayerShape) -> float:
        return super().weight_std(shape) if self.metric == "cosine" else length_keeping_std(shape)


class EuclideanRouter(nn.Module):
    def __init__(self, iterations: int, parents: int) -> None:
        super().__init__()
        self.iterations = iterations
        self.beta_a = nn.Parameter(torch.zeros(parents))
        self.beta_u = nn.Parameter(torch.zeros(parents))

    def forward(self, votes: Votes) -> Capsules:
        weights = votes.activation[..., None]
        mass, centre, variance = votes.moments(votes.normalise() * weights)
        for _ in range(self.iterations - 1):
            members = votes.normalise(-votes.distance(centre), hard=True)
            mass, mean, variance = votes.moments(members * weights)
            centre = mean.where(mass[..., None] > 0, centre)
        share = mass / mass.mean(1, keepdim=True).clamp_min(LEAST_MASS)
        # EM's description length with a fixed variance, under which a tight member is a gain.
        cost = share * (self.beta_u - 1 + variance.mean(2))
        return Capsules(centre, (self.beta_a - cost).sigmoid())
