"""Routing by agreement: Sabour, Frosst and Hinton 2017, "Dynamic Routing Between Capsules"."""

import math
from typing import Literal

import torch
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.settings import Iterations, Positive, checked
from capskit.core.squash import Squash, check_squash, length, own_copy, squash
from capskit.routing.base import LayerShape, Routing, initial_std, usual_children
from capskit.routing.steps import dynamic_steps, whole_dynamic_routing
from capskit.routing.votes import Votes

_SHARPNESS = 4  # at 1, a trained layer's couplings still have 0.9 of the uniform entropy


@checked
class DynamicRouting(Routing):
    """Children send more to the parents that their votes agree with. The defaults are the paper's.

    Incoming activations are ignored; a parent's activation is its length.

    Attributes:
        iterations: passes over the votes. One is uniform routing.
        logits: "accumulate" adds each pass's agreement to the logits; "replace" keeps the last.
        leak: adds a "none of the above" parent with logit 0, so couplings sum to less than 1.
        gradients: "through" every iteration, or "stopped": the couplings count as constants.
        squash: "standard", "half", "unit", "exponential" or a function of `(batch, parent, dim)`.
        agreement: a vote's dot product with the "squashed" parent or with its "unit" vector, or
            the "cosine" of the two.
        reduce: a parent takes the "sum" of its weighted votes, or their "mean" over real children.
        bias: adds a learned `(parent, out_dim)` bias before every squash.
        temperature: divides the logits. With many children, the paper's 1 leaves the couplings all
            but uniform. "auto" works it out from the layer's sizes, so that routing acts.
        vote_scale: multiplies the votes. "auto" is 1, unless the temperature is "auto" too.
    """

    iterations: Iterations = 3
    logits: Literal["accumulate", "replace"] = "accumulate"
    leak: bool = False
    gradients: Literal["through", "stopped"] = "through"
    squash: Squash = "standard"
    agreement: Literal["squashed", "unit", "cosine"] = "squashed"
    reduce: Literal["sum", "mean"] = "sum"
    bias: bool = False
    temperature: Positive | Literal["auto"] = 1.0
    vote_scale: Positive | Literal["auto"] = "auto"

    def __post_init__(self) -> None:
        check_squash(self.squash)

    def build(self, shape: LayerShape) -> nn.Module:
        return DynamicRouter(self, shape)

    def weight_std(self, shape: LayerShape) -> float:
        # Sharp couplings pick the votes that agree, whose sum would saturate every new parent.
        children = usual_children(shape)
        if self.agreement == "cosine":
            softness = shape.parents * shape.overlap / children
        else:
            softness = 1 if self.temperature == "auto" else self.temperature  # see _vote_scale
        return initial_std(shape, averaged=self.reduce == "mean") * math.sqrt(min(1, softness))


def _temperature(
    options: DynamicRouting, shape: LayerShape, children: Tensor | float
) -> Tensor | float:
    if options.temperature != "auto":
        return options.temperature
    if options.agreement == "cosine":  # that of two random vectors has about this spread
        return 1 / math.sqrt(shape.out_dim)
    # The mean dot product of a parent's votes with its output v is |s| |v| times the ratio of a
    # child's choices to the terms of the sum s. This cancels that ratio, but never softens.
    choices = shape.parents * shape.overlap
    ratio = choices / (_SHARPNESS * (1 if options.reduce == "mean" else children))
    return ratio.clamp(max=1) if isinstance(ratio, Tensor) else min(ratio, 1)


def _vote_scale(options: DynamicRouting, shape: LayerShape) -> float:
    """Sharp couplings need short votes. Weights that small would be swamped by their first updates,
    so the weights keep their usual size, and the votes are scaled. The power was found by trial.
    """
    if options.vote_scale != "auto":
        return options.vote_scale
    if options.temperature != "auto" or options.agreement == "cosine":
        return 1
    return float(_temperature(options, shape, usual_children(shape))) ** (1 / 3)


class DynamicRouter(nn.Module):
    def __init__(self, options: DynamicRouting, shape: LayerShape) -> None:
        super().__init__()
        self.options, self.shape = options, shape
        self.squash, self.vote_scale = own_copy(options.squash), _vote_scale(options, shape)
        each_parent = shape.parents, shape.out_dim
        self.bias = nn.Parameter(torch.zeros(each_parent)) if options.bias else None
        papers = vars(DynamicRouting(options.iterations, vote_scale=1))
        own = vars(options) | {"vote_scale": self.vote_scale}
        self.is_the_papers = all(own[name] == papers[name] for name in papers)

    def forward(self, votes: Votes) -> Capsules:
        iterations = self.options.iterations
        if self.is_the_papers and (parents := whole_dynamic_routing(votes, iterations)):
            return parents
        pose = self._iterate(votes)
        return Capsules(pose, length(pose))

    def _iterate(self, votes: Votes) -> Tensor:
        options = self.options
        through, cosine = options.gradients == "through", options.agreement == "cosine"
        step = dynamic_steps(votes, options.iterations, options.leak, through, cosine)
        counted = options.temperature == "auto"
        children = votes.count().clamp_min(1)[:, None, None] if counted else 1
        temperature = _temperature(options, self.shape, children)
        if options.agreement != "cosine":
            temperature = temperature / self.vote_scale
        # A logit is `vote . query`, so accumulating the outputs accumulates the logits.
        query: Tensor | None = None
        sums = self._finish(step(0, None), votes)
        for iteration in range(1, options.iterations):
            output = squash(sums, self.squash if options.agreement == "squashed" else "unit")
            query = output if query is None or options.logits == "replace" else query + output
            sums = self._finish(step(iteration, query / temperature), votes)
        return squash(sums, self.squash)

    def _finish(self, sums: Tensor, votes: Votes) -> Tensor:
        if self.vote_scale != 1:
            sums = sums * self.vote_scale
        if self.options.reduce == "mean":
            sums = sums / votes.count().clamp_min(1)[:, None, None]
        return sums if self.bias is None else sums + self.bias
