"""Ribeiro, Leontidis and Kollias 2020, "Capsule Routing via Variational Bayes"."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.settings import Iterations, checked
from capskit.routing.base import LayerShape, Routing, length_keeping_std
from capskit.routing.steps import gaussian_step, real_rows
from capskit.routing.type_norm import TypeNorm, on_rows
from capskit.routing.votes import Votes

_FLOOR = 1e-3  # keeps the step's precisions finite, and is taken off again


@checked
class VariationalRouting(Routing):
    """As `EMRouting`, but priors on the mixture keep a parent with few children from collapsing.

    The priors are the paper's. Poses and logits go through batch norm, whose scale and shift of
    the logits stand for the paper's two biases.

    Attributes:
        iterations: updates of the parents. One is no routing at all.
        entries: a vote's log density is the "mean" or, as in the paper, the "sum" over its entries.
            With the sum, assignments turn hard at once, and learning is slow.
    """

    iterations: Iterations = 3
    entries: Literal["mean", "sum"] = "mean"

    def build(self, shape: LayerShape) -> nn.Module:
        return VariationalRouter(self, shape)

    def weight_std(self, shape: LayerShape) -> float:
        return 0.4 * length_keeping_std(shape)  # batch norm undoes the scale


class VariationalRouter(nn.Module):
    def __init__(self, options: VariationalRouting, shape: LayerShape) -> None:
        super().__init__()
        self.iterations, parents = options.iterations, shape.parents
        self.per_entry = 1 / shape.out_dim if options.entries == "mean" else 1.0
        self.pose_norm, self.logit_norm = TypeNorm(parents, affine=False), TypeNorm(parents)

    def forward(self, votes: Votes) -> Capsules:
        clusters = None
        for _ in range(self.iterations):
            fitted = gaussian_step(votes, clusters, weigh_children=True, floor=_FLOOR)
            mass, dim = fitted.mass[..., None], fitted.mean.shape[2]
            # The posterior. The mixing weight and the mean both have a prior of one observation.
            count, freedom = 1 + mass, dim + 1 + mass
            mean = fitted.mean * mass / count
            scatter = 1 + mass * (1 / fitted.precision - _FLOOR) + mean * fitted.mean
            log_share = _digamma(count) - _digamma(count.sum(1, keepdim=True))
            entry = torch.arange(dim, device=mass.device)
            log_precisions = _digamma((freedom - entry) / 2) + math.log(2) - scatter.log()
            log_determinant = log_precisions.sum(2, keepdim=True)
            bias = log_share + 0.5 * self.per_entry * (log_determinant - dim / count)
            clusters = bias[..., 0], mean, self.per_entry * freedom / scatter
        entropy = 0.5 * (dim * math.log(math.tau * math.e) - log_determinant)
        real = real_rows(votes) if self.training else None
        logit = on_rows(self.logit_norm, -(log_share.exp() * entropy)[..., 0], real)
        return Capsules(on_rows(self.pose_norm, mean, real), logit.sigmoid())


def _digamma(x: Tensor) -> Tensor:
    """For `x` of at least 1. ONNX has no such operator, so exports get its asymptotic series."""
    if not torch.compiler.is_exporting():
        return x.digamma()
    far = x + 4
    series = far.log() - 1 / (2 * far) - 1 / (12 * far**2) + 1 / (120 * far**4)
    return series - sum(1 / (x + step) for step in range(4))
