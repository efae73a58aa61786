"""Self-routing: Hahn, Pyeon and Kim 2019, "Self-Routing Capsule Networks"."""

import torch
from torch import nn

from capskit.core.capsules import Capsules
from capskit.core.settings import Positive, checked
from capskit.kernels.gaussians.reference import LEAST_MASS
from capskit.routing.base import LayerShape, Routing, length_keeping_std
from capskit.routing.votes import Votes


@checked
class SelfRouting(Routing):
    """Each child chooses its parents from its own pose, in one pass and with no agreement.

    A parent is the weighted mean of its votes, and is as active as its share of the children's
    activation. So activations sum to 1. Children that share their weights share the choice too.

    Attributes:
        sharpness: multiplies the logits. The paper's 1 suits poses under batch norm. Squashed
            poses are far shorter, and their choices would stay almost uniform for a long time.
        leak: adds a "none of the above" parent with logit 0, so that a child with nothing to say
            need not dilute the choices of the others. The paper has none.
    """

    sharpness: Positive = 24.0
    leak: bool = True

    def build(self, shape: LayerShape) -> nn.Module:
        return SelfRouter(self, shape)

    def weight_std(self, shape: LayerShape) -> float:
        return length_keeping_std(shape)


class SelfRouter(nn.Module):
    def __init__(self, options: SelfRouting, shape: LayerShape) -> None:
        super().__init__()
        self.options = options
        self.weight = nn.Parameter(torch.zeros(shape.children or 1, shape.parents, shape.in_dim))
        self.bias = nn.Parameter(torch.zeros(shape.children or 1, shape.parents))

    def forward(self, votes: Votes) -> Capsules:
        logits = torch.einsum("bid,ijd->bij", votes.poses, self.weight.to(votes.poses)) + self.bias
        couplings = votes.normalise(self.options.sharpness * logits, self.options.leak)
        shares = couplings * votes.activation[..., None]
        mass = shares.sum(1)
        pose = votes.pool(shares) / mass.clamp_min(LEAST_MASS)[..., None]
        return Capsules(pose, mass / mass.sum(1, keepdim=True).clamp_min(LEAST_MASS))
