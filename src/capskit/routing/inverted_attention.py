"""Tsai et al. 2020, "Capsules with Inverted Dot-Product Attention Routing"."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.settings import Iterations, checked
from capskit.routing.base import LayerShape, Routing, length_keeping_std, usual_children
from capskit.routing.steps import dynamic_steps
from capskit.routing.votes import Votes


@checked
class InvertedAttentionRouting(Routing):
    """Parents compete for a child by scaled dot products, and layer norm replaces the squash.

    Incoming activations are ignored. A parent's activation is the sigmoid of one linear map of its
    pose, which all types share. One of the `iterations` is no routing at all.

    Unlike in the paper, the layers of a stack route one after the other. In a convolution, a
    child's softmax runs over all the parents that see it, as in the paper's equation 3. The
    authors' code takes a separate softmax over the parent types at each position.
    """

    iterations: Iterations = 2

    def build(self, shape: LayerShape) -> nn.Module:
        return InvertedAttentionRouter(self.iterations, shape.out_dim)

    def weight_std(self, shape: LayerShape) -> float:
        return length_keeping_std(shape) * math.sqrt(shape.parents / usual_children(shape))


class InvertedAttentionRouter(nn.Module):
    def __init__(self, iterations: int, dim: int) -> None:
        super().__init__()
        self.iterations = iterations
        self.scale, self.shift = nn.Parameter(torch.ones(dim)), nn.Parameter(torch.zeros(dim))
        self.presence = nn.Linear(dim, 1)

    def forward(self, votes: Votes) -> Capsules:
        step = dynamic_steps(votes, self.iterations, leak=False, through_couplings=True)
        pose = self._normalised(step(0, None))
        for iteration in range(1, self.iterations):
            pose = self._normalised(step(iteration, pose / math.sqrt(pose.shape[2])))
        # Not F.linear: in half precision, the weights are narrower than the pose.
        logit = (pose * self.presence.weight).sum(2) + self.presence.bias
        return Capsules(pose, logit.sigmoid())

    def _normalised(self, sums: Tensor) -> Tensor:
        return F.layer_norm(sums, sums.shape[2:]) * self.scale + self.shift
