"""Routing that finds any number of parents of each type, wherever votes agree."""

import torch
from torch import Tensor, nn

from capskit.core import settings
from capskit.core.pose_votes import Parents, PoseVotes, Seeds
from capskit.core.precision import without_autocast
from capskit.core.selection import pick, strongest
from capskit.kernels.pose_routing import fused
from capskit.kernels.pose_routing.reference import TINY, Options


class GeometricRouting(nn.Module):
    """Clusters `PoseVotes` into `Parents`. It has no weights, and no pose is special to it.

    Parents start where votes of one type are densest. In each iteration, every child divides itself
    among the parents that its votes agree with and "none of these", and every parent moves to the
    mean of its votes. A parent's activation is its share of the children that point to its place.

    Args:
        iterations: with 0 nothing is routed, and the heaviest vote in each place stands alone.
        radius: how near two parents of one type may start, in pixels at scale 1.
        doubt: the number of children at which a parent that nobody disputes is half active.
        angle_weight: about how much a wrong angle lowers the logarithm of a vote's agreement.
        most: the greatest number of parents in an image.
    """

    def __init__(
        self,
        iterations: int = 2,
        radius: float = 4.0,
        doubt: float = 4.0,
        angle_weight: float = 2.0,
        most: int = 1024,
    ) -> None:
        super().__init__()
        settings.require_counts(most=most)
        self.most = most
        self.iterations = settings.convert("iterations", iterations, settings.CountOrZero)
        self.radius = settings.convert("radius", radius, settings.Positive)
        self.doubt = settings.convert("doubt", doubt, settings.Positive)
        self.angle_weight = settings.convert("angle_weight", angle_weight, settings.Positive)

    def forward(self, votes: PoseVotes) -> Parents:
        """With gradients or on a GPU, the cost grows with the square of the number of children."""
        with without_autocast(votes.pose):
            votes, origin = _centred(votes)
            densities = fused.peak_densities(votes, self._options)
            peaks = strongest(densities, self.most)
            firsts = densities, votes.type[..., 0], votes.pose[:, :, 0]
            seeds = Seeds(*(pick(each, peaks) for each in firsts))
            if self.iterations:
                parents = fused.route(votes, seeds, self._options)
            else:
                own = torch.arange(densities.shape[1], device=peaks.device)[:, None]
                shares = (own == peaks[:, None]) * seeds.density[:, None]
                parents = Parents(*seeds, pick(votes.elongation[:, :, 0], peaks), shares)
            return parents._replace(pose=parents.pose + origin)

    def coherence(self, votes: PoseVotes, parents: Parents) -> Tensor:
        """`(batch, parent)`: the mean agreement of the votes for a parent's type near its place.

        It is near 1 where a whole's parts are in their places, and lower where they are not.
        """
        with without_autocast(votes.pose):
            votes, origin = _centred(votes)
            return fused.coherence(votes, parents.type, parents.pose - origin, self._options)

    @property
    def _options(self) -> Options:
        return Options(self.iterations, self.radius, self.doubt, self.angle_weight)


def _centred(votes: PoseVotes) -> tuple[PoseVotes, Tensor]:
    """The votes about their middle, where distances are most exact, and that `(batch, 1, 4)`."""
    weights = votes.activation / votes.activation.sum(1, keepdim=True).clamp_min(TINY)
    origin = weights[:, None] @ votes.pose[:, :, 0] * votes.pose.new_tensor([1, 1, 0, 0])
    return votes._replace(pose=votes.pose - origin[:, None]), origin
