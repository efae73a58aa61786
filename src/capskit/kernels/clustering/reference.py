"""The definition of one step of clustering votes: assign them to parents, then sum moments.

This is the E-step and the sums of the M-step of Hinton et al. 2018, and, with dot products in
place of distances, a step of dynamic routing. *Rows* are `batch * parent position`.
"""

from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.window import Window
from capskit.kernels.dynamic_routing.reference import couplings
from capskit.kernels.gaussians.reference import LEAST_MASS, fit

Score = Literal["none", "distance", "dot", "cosine"]
LEAST_SQUARE = 1e-8  # of the length of a vote, in a cosine


class Inputs(NamedTuple):
    poses: Tensor  # `votes` gives the shapes of these, the weight and the offsets
    activation: Tensor  # (batch, position, type)
    weight: Tensor
    parents: Tensor  # (row, parent, 1 + 2 * out_dim): a bias, a centre and a scale
    offsets: Tensor | None = None


class Options(NamedTuple):
    window: Window
    matrix: bool
    score: Score
    leak: bool = False
    through_couplings: bool = True


class EmOptions(NamedTuple):
    iterations: int
    floor: float  # of a variance
    per_entry: float  # the factor on an entry's cost
    tempering: float  # and that on a log density


def votes(
    poses: Tensor, weight: Tensor, offsets: Tensor | None, window: Window, matrix: bool
) -> Tensor:
    """The votes `(row, slot * type, parent, out_dim)`.

    poses `(batch, position, type, in_dim)`; weight `(slot or 1, type, parent, out_dim, in_dim)`,
    or `(..., 4, 4)` on the right of `matrix` poses; offsets `(position, out_dim)`.
    """
    types = poses.shape[2]
    seen = window.unfold(poses).unflatten(1, (-1, types))
    if matrix:
        product = torch.einsum("bktxy,ktjyz->bktjxz", seen.unflatten(-1, (4, 4)), weight).flatten(4)
    else:
        product = torch.einsum("bktd,ktjed->bktje", seen, weight)
    product = product.flatten(1, 2)
    if offsets is None:
        return product
    return product + window.unfold(offsets[:, None].expand(*poses.shape[:3], -1))[:, :, None]


def inverse_length(square: Tensor) -> Tensor:
    return square.clamp_min(LEAST_SQUARE).rsqrt()


def assignments(logits: Tensor, window: Window, leak: bool) -> Tensor:
    """`(row, slot * type, parent)`: each child's softmax over every parent that sees it."""
    if window.is_whole:
        return couplings(logits, leak)
    # A maximum per child: one shared by all would underflow children far from every parent.
    top = window.per_child(logits.detach().amax(2), "amax")
    top = top.clamp_min(0) if leak else top
    odds = (logits - top[..., None]).exp()
    total = window.per_child(odds.sum(2), "sum")
    return odds / (total + (-top).exp() if leak else total)[..., None]


def step(inputs: Inputs, options: Options) -> Tensor:
    """Each parent's mass, and its weighted sums of e and of e², where e = vote - centre.

    The result is shaped like `inputs.parents`. A logit is the bias plus, by `options.score`,
    nothing, `-scale . e² / 2`, `scale . e` or `scale . e / |e|`. A vote weighs its assignment
    times its child's activation.
    """
    poses, activation, weight, parents, offsets = inputs
    window, dim = options.window, parents.shape[2] // 2
    bias, centre, scale = parents[:, None].split([1, dim, dim], 3)
    deviation = votes(poses, weight, offsets, window, options.matrix) - centre
    logits = bias[..., 0].expand(deviation.shape[:3])
    if options.score == "distance":
        logits = logits - 0.5 * (scale * deviation.square()).sum(3)
    elif options.score == "dot":
        logits = logits + (scale * deviation).sum(3)
    elif options.score == "cosine":
        logits = logits + (scale * deviation).sum(3) * inverse_length(deviation.square().sum(3))
    logits = logits if options.through_couplings else logits.detach()
    shares = assignments(logits, window, options.leak) * window.unfold(activation)[..., None]
    powers = torch.cat([torch.ones_like(deviation[..., :1]), deviation, deviation.square()], 3)
    return (shares[..., None] * powers).sum(1)


def em(
    poses: Tensor,
    activation: Tensor,
    weight: Tensor,
    betas: Tensor,
    offsets: Tensor | None,
    wiring: Options,
    options: EmOptions,
) -> Tensor:
    """EM routing with diagonal Gaussians, which are active by their relative description length.

    `betas` is `(parent, 2)`. The result is `(row, parent, out_dim + 1)`: the mean, and the logit.
    """
    mean = votes(poses, weight, offsets, wiring.window, wiring.matrix).detach().mean(1)
    bias, scale = torch.zeros_like(mean[..., 0]), torch.zeros_like(mean)
    for _ in range(options.iterations):
        parents = torch.cat([bias[..., None], mean, scale], 2)
        sums = step(Inputs(poses, activation, weight, parents, offsets), wiring)
        mass, mean, precision, log_sigma = fit(sums, mean, options.floor)
        share = mass / mass.mean(1, keepdim=True).clamp_min(LEAST_MASS)
        logit = betas[:, 0] - options.per_entry * (mean.shape[2] * betas[:, 1] + log_sigma) * share
        bias = F.logsigmoid(logit) - options.tempering * log_sigma
        scale = options.tempering * precision
    return torch.cat([mean, logit[..., None]], 2)
