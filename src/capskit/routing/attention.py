"""Self-attention routing: Mazzia, Salvetti and Chiaberge 2021, "Efficient-CapsNet"."""

import math

import torch
from torch import nn

from capskit.core.capsules import Capsules
from capskit.core.settings import NonNegative, checked
from capskit.core.squash import Squash, check_squash, length, own_copy, squash
from capskit.routing.base import LayerShape, Routing
from capskit.routing.votes import Votes


@checked
class AttentionRouting(Routing):
    """A child sends more where its vote agrees with all the other votes, in one pass.

    A learned prior for each pair is added to the couplings, after the softmax. Incoming
    activations are ignored; a parent's activation is its length. `sharpness` multiplies the
    logits: at 0 there is no attention.
    """

    squash: Squash = "exponential"
    sharpness: NonNegative = 1.0

    def __post_init__(self) -> None:
        check_squash(self.squash)

    def build(self, shape: LayerShape) -> nn.Module:
        return AttentionRouter(self, shape)

    def weight_std(self, shape: LayerShape) -> float:
        # The logits come from the plain sum of the votes, which no squash has bounded.
        return 0.5 * super().weight_std(shape)


class AttentionRouter(nn.Module):
    def __init__(self, options: AttentionRouting, shape: LayerShape) -> None:
        super().__init__()
        self.squash = own_copy(options.squash)
        self.scale = options.sharpness / math.sqrt(shape.out_dim)
        self.prior = nn.Parameter(torch.zeros(shape.children or 1, shape.parents))

    def forward(self, votes: Votes) -> Capsules:
        real = torch.ones_like(votes.activation) if votes.mask is None else votes.mask
        everyone = real.to(votes.poses)[..., None].expand(-1, -1, self.prior.shape[1])
        # A vote's dot products with all the others sum to that with their sum.
        couplings = votes.normalise(self.scale * votes.dot(votes.pool(everyone)))
        pose = squash(votes.pool(couplings + everyone * self.prior), self.squash)
        return Capsules(pose, length(pose))
