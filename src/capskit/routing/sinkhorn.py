"""Routing as optimal transport, with Sinkhorn's iteration as in Zhang et al. 2023 (MESH)."""

import torch
from torch import nn

from capskit.core.capsules import Capsules
from capskit.core.settings import Iterations, Positive, checked
from capskit.core.squash import length, squash
from capskit.kernels.gaussians.reference import LEAST_MASS
from capskit.routing.base import LayerShape, Routing
from capskit.routing.steps import gaussian_step
from capskit.routing.votes import Votes

_VARIANCE_FLOOR = 1e-6


@checked
class SinkhornRouting(Routing):
    """Children go to the parents near their votes, but all parent types get an equal mass.

    So no parent starves. A child's mass is its activation. As in dynamic routing, a parent is the
    squashed sum of its votes, and its activation is its length.

    Attributes:
        iterations: updates of the parents, of which the first is uniform.
        sweeps: how often each update balances the couplings, over parents and over children.
        temperature: divides the cost, which is a vote's squared distance from its parent, as a
            share of the mean over that position's votes.
    """

    iterations: Iterations = 2
    sweeps: Iterations = 5
    temperature: Positive = 0.5

    def build(self, shape: LayerShape) -> nn.Module:
        return SinkhornRouter(self)


class SinkhornRouter(nn.Module):
    def __init__(self, options: SinkhornRouting) -> None:
        super().__init__()
        self.options = options

    def forward(self, votes: Votes) -> Capsules:
        fitted = gaussian_step(votes, None, weigh_children=True, floor=_VARIANCE_FLOOR)
        for _ in range(self.options.iterations - 1):
            centre, potential = fitted.mean, torch.zeros_like(fitted.mass)
            usual_cost = fitted.precision.reciprocal().sum(2, keepdim=True).mean(1, keepdim=True)
            precision = (2 / (self.options.temperature * usual_cost)).expand_as(centre)
            for _ in range(self.options.sweeps):
                # The step normalises over parents, and the potentials then do so over children.
                clusters = potential, centre, precision
                fitted = gaussian_step(votes, clusters, weigh_children=True, floor=_VARIANCE_FLOOR)
                mass = fitted.mass + LEAST_MASS
                potential = potential + (mass.mean(1, keepdim=True) / mass).log()
        pose = squash(fitted.mass[..., None] * fitted.mean)
        return Capsules(pose, length(pose))
