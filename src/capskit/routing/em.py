"""Routing as a Gaussian mixture: Hinton, Sabour and Frosst 2018, "Matrix Capsules with EM Routing".

The choices of variance and activation follow Su Jianlin's reading (kexue.fm/archives/5155).
"""

import math
from typing import Annotated, Literal, NamedTuple, Self

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.settings import Iterations, NonNegative, checked
from capskit.kernels.clustering.reference import EmOptions
from capskit.kernels.gaussians.reference import LEAST_MASS
from capskit.routing.base import LayerShape, Routing, length_keeping_std
from capskit.routing.steps import gaussian_step, real_rows, whole_em_routing
from capskit.routing.type_norm import TypeNorm, on_rows
from capskit.routing.votes import Votes


@checked
class EMRouting(Routing):
    """Each parent is a Gaussian over its votes, and is active if they lie close together.

    The defaults are chosen to learn quickly; `EMRouting.as_printed()` is the paper's procedure 1.

    Attributes:
        iterations: M-steps. One is no routing at all.
        variance: "diagonal", "full" covariance, or "fixed" at `fixed_variance` for every entry.
        variance_floor: added to every estimated variance.
        activation: from the "description_length" (mass times entropy), from the "entropy" alone,
            or the mixing "proportion".
        weigh_children: whether a vote counts in proportion to its child's activation.
        entries: the log density and the entropy are the "mean" or the "sum" over a pose's entries.
            With the sum, assignments turn hard at once, and learning is slow.
        sharpness: multiplies the log density in the E-step. At 0, votes have no say in routing.
        mass: in the description length, "relative" to the mean over parent types, or "absolute".
        inverse_temperature: multiplies the activation's logit.
        annealing: it is "constant", rises over "iterations" as 1 - 0.95^t, or over "training".
        batch_norm: normalises the output poses and logits, per parent type. Without it, the logits
            mostly reflect the size of each parent's weights, and learning is slow.
    """

    iterations: Iterations = 3
    variance: Literal["diagonal", "full", "fixed"] = "diagonal"
    variance_floor: Annotated[float, Field(ge=1e-12)] = 0.01
    fixed_variance: Annotated[float, Field(ge=1e-12)] = 1.0
    activation: Literal["description_length", "entropy", "proportion"] = "description_length"
    weigh_children: bool = True
    entries: Literal["mean", "sum"] = "mean"
    sharpness: NonNegative = 1.0
    mass: Literal["relative", "absolute"] = "relative"
    inverse_temperature: NonNegative = 1.0
    annealing: Literal["constant", "iterations", "training"] = "constant"
    batch_norm: bool = True

    @classmethod
    def as_printed(cls, iterations: int = 3) -> Self:
        """With the temperature and the variance floor of the authors' code."""
        return cls(
            iterations,
            variance_floor=5e-4,
            entries="sum",
            mass="absolute",
            inverse_temperature=0.01,
            annealing="iterations",
            batch_norm=False,
        )

    def build(self, shape: LayerShape) -> nn.Module:
        return EMRouter(self, shape)

    def weight_std(self, shape: LayerShape) -> float:
        # Batch norm undoes the scale, and smaller weights turn faster.
        return length_keeping_std(shape) * (0.4 if self.batch_norm else 1)


class _Clusters(NamedTuple):
    """What an M-step finds. Each field starts `(batch, parent)`; constants are left out."""

    mass: Tensor
    mean: Tensor
    spread: Tensor  # the precisions, or the Cholesky factor of the covariance
    log_sigma: Tensor  # half the log determinant
    entropy: Tensor


# While these have their defaults, one kernel does all the iterations.
_USUAL = ("variance", "activation", "mass", "inverse_temperature", "annealing")
# The part of the next logits that no vote changes, and the clusters; None before the first step.
_Previous = tuple[Tensor, _Clusters] | None


class EMRouter(nn.Module):
    progress: Tensor

    def __init__(self, options: EMRouting, shape: LayerShape) -> None:
        super().__init__()
        self.options, parents = options, shape.parents
        self.per_entry = 1 / shape.out_dim if options.entries == "mean" else 1.0
        self.tempering = options.sharpness * self.per_entry
        if options.activation != "proportion":
            self.beta_a = nn.Parameter(torch.zeros(parents))
            self.beta_u = nn.Parameter(torch.zeros(parents))
        if options.annealing == "training":
            self.register_buffer("progress", torch.tensor(1.0))
        # No scale for the poses: the next layer's weights supply one.
        self.pose_norm = TypeNorm(parents, affine=False) if options.batch_norm else nn.Identity()
        normalise_logits = options.batch_norm and options.activation != "proportion"
        self.logit_norm = TypeNorm(parents) if normalise_logits else nn.Identity()
        self.is_usual = all(getattr(options, it) == getattr(EMRouting(), it) for it in _USUAL)

    def set_progress(self, progress: float) -> None:
        """Hears how far training is, from 0 to 1. Until it does, annealing counts as over."""
        if self.options.annealing == "training":
            self.progress.fill_(progress)

    def forward(self, votes: Votes) -> Capsules:
        options = self.options
        mean, presence = self._at_once(votes) or self._step_by_step(votes)
        real = real_rows(votes) if options.batch_norm and self.training else None
        pose = on_rows(self.pose_norm, mean, real)
        if options.activation == "proportion":
            return Capsules(pose, presence)
        return Capsules(pose, on_rows(self.logit_norm, presence, real).sigmoid())

    def _at_once(self, votes: Votes) -> tuple[Tensor, Tensor] | None:
        if not self.is_usual:
            return None
        options = self.options
        own = EmOptions(options.iterations, options.variance_floor, self.per_entry, self.tempering)
        found = whole_em_routing(votes, options.weigh_children, (self.beta_a, self.beta_u), own)
        return None if found is None else (found[..., :-1].contiguous(), found[..., -1])

    def _step_by_step(self, votes: Votes) -> tuple[Tensor, Tensor]:
        """The means, and the logits or else the proportions."""
        options = self.options
        step = self._full_step if options.variance == "full" else self._diagonal_step
        previous = None
        for iteration in range(options.iterations):
            clusters = step(votes, previous)
            if options.activation == "proportion":
                presence = clusters.mass / clusters.mass.sum(1, keepdim=True).clamp_min(LEAST_MASS)
                log_activation = presence.clamp_min(LEAST_MASS).log()
            else:
                presence = self._logit(clusters, iteration)
                log_activation = F.logsigmoid(presence)
            previous = log_activation.sub(clusters.log_sigma, alpha=self.tempering), clusters
        return clusters.mean, presence

    def _logit(self, clusters: _Clusters, iteration: int) -> Tensor:
        options, mass = self.options, clusters.mass
        cost = self.per_entry * (clusters.mean.shape[2] * self.beta_u + clusters.entropy)
        if options.activation == "description_length":
            if options.mass == "relative":
                mass = mass / mass.mean(1, keepdim=True).clamp_min(LEAST_MASS)
            cost = cost * mass
        logit = options.inverse_temperature * (self.beta_a - cost)
        if options.annealing == "iterations":
            return logit * (1 - 0.95 ** (iteration + 1))
        return logit * (0.1 + 0.9 * self.progress) if options.annealing == "training" else logit

    def _diagonal_step(self, votes: Votes, previous: _Previous) -> _Clusters:
        options, gaussians = self.options, None
        if previous is not None:
            bias, last = previous
            gaussians = bias, last.mean, self.tempering * last.spread
        if options.variance == "diagonal":
            fitted = gaussian_step(votes, gaussians, options.weigh_children, options.variance_floor)
            return _Clusters(*fitted, fitted.log_sigma)
        # A fixed sigma cannot show agreement, so the entropy takes the votes' real spread.
        fixed = options.fixed_variance
        mass, mean, precision, _ = gaussian_step(votes, gaussians, options.weigh_children, fixed)
        log_sigma = torch.full_like(mass, 0.5 * mean.shape[2] * math.log(fixed))
        entropy = log_sigma + 0.5 * (1 / (precision * fixed) - 1).sum(2)
        return _Clusters(mass, mean, torch.full_like(mean, 1 / fixed), log_sigma, entropy)

    def _full_step(self, votes: Votes, previous: _Previous) -> _Clusters:
        logits = None
        if previous is not None:
            bias, last = previous
            deviation = (votes.dense() - last.mean[:, None]).permute(0, 2, 3, 1)
            white = torch.linalg.solve_triangular(last.spread, deviation.double(), upper=False)
            logits = bias[:, None] - 0.5 * self.tempering * white.square().sum(2).mT.to(bias.dtype)
        weights = votes.normalise(logits)
        weights = weights * votes.activation[..., None] if self.options.weigh_children else weights
        mass, mean, _ = votes.moments(weights)
        # With fewer children than entries, only the floor keeps the covariance positive. Rounding
        # must stay below it: hence float64, and a floor that grows with huge votes.
        deviation = (votes.dense() - mean[:, None]).double()
        shares = (weights / mass.clamp_min(LEAST_MASS)[:, None]).double()
        covariance = torch.einsum("bij,bije,bijf->bjef", shares, deviation, deviation)
        floor = self.options.variance_floor + 1e-12 * covariance.diagonal(dim1=2, dim2=3)
        factor, _ = torch.linalg.cholesky_ex(covariance + floor.diag_embed())
        log_sigma = factor.diagonal(dim1=2, dim2=3).log().sum(2).to(mean.dtype)
        return _Clusters(mass, mean, factor, log_sigma, log_sigma)
