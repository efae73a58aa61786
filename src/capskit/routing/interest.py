"""Multi-interest routing, after Li et al. 2019 (MIND)."""

from typing import ClassVar

import torch
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.settings import Iterations, checked
from capskit.core.squash import Squash, check_squash, length, own_copy, squash
from capskit.routing.base import LayerShape, Routing, length_keeping_std
from capskit.routing.votes import Votes


@checked
class InterestRouting(Routing):
    """Dynamic routing from a fixed random query for each parent, in place of equal couplings.

    So parents differ even where all get the same votes, under the transforms "single" and "none".
    MIND draws a logit for each position; a query does not care about order or length.
    """

    iterations: Iterations = 3
    squash: Squash = "standard"
    starts_apart: ClassVar[bool] = True

    def __post_init__(self) -> None:
        check_squash(self.squash)

    def build(self, shape: LayerShape) -> nn.Module:
        return InterestRouter(self, shape)

    def weight_std(self, shape: LayerShape) -> float:
        # The sum over a known, large number of children would saturate every parent.
        return super().weight_std(shape) if shape.children else length_keeping_std(shape)


class InterestRouter(nn.Module):
    query: Tensor

    def __init__(self, options: InterestRouting, shape: LayerShape) -> None:
        super().__init__()
        self.iterations, self.squash = options.iterations, own_copy(options.squash)
        self.register_buffer("query", torch.randn(shape.parents, shape.out_dim))

    def forward(self, votes: Votes) -> Capsules:
        query = self.query.to(votes.poses.dtype).expand(votes.poses.shape[0], -1, -1)
        for _ in range(self.iterations):
            pose = squash(votes.pool(votes.normalise(votes.dot(query))), self.squash)
            query = query + pose
        return Capsules(pose, length(pose))
