"""Votes for the pose of a whole: a child's frame, composed with a learned relation."""

import torch
from torch import Tensor, nn

from capskit.core import angles, settings
from capskit.core.capsules import Capsules
from capskit.core.pose_votes import PoseVotes
from capskit.nn.geometric import frames

_HIDDEN = 192
_RELATION = (2, 1, 1, 2, 2 * angles.HARMONICS)  # offset, scale, variance, elongation and angle
_LEAST_DEVIATION = 0.05  # of a vote's position, as a share of the reach
_FREEDOM = 4  # of the Student's t by which positions are learned, so that outliers count little


class GeometricVotes(nn.Module):
    """From a child's features, says what it is part of, and how that whole lies in its frame.

    Args:
        features: the width of a child's features.
        types: the number of types of parent.
        reach: the usual distance from a child to its parent, in pixels at scale 1.
        votes: for how many of the likeliest types a child votes.
    """

    def __init__(self, features: int, types: int, reach: float = 8.0, votes: int = 2) -> None:
        super().__init__()
        settings.require_counts(features=features, types=types, votes=votes)
        self.reach = settings.convert("reach", reach, settings.Positive)
        self.votes = min(votes, types)
        self.classifier = nn.Linear(features, types + 1)  # the last is "none of these"
        self.hidden = nn.Linear(features, _HIDDEN)
        self.by_type = nn.Embedding(types, _HIDDEN)
        self.relation = nn.Linear(_HIDDEN, sum(_RELATION))
        nn.init.normal_(self.by_type.weight, std=0.5)

    def forward(self, children: Capsules, features: Tensor) -> PoseVotes:
        """`children` have poses `(batch, child, 4)`, and `features` `(batch, child, features)`."""
        logits = self.classifier(features).to(children.pose.dtype)
        weight, types = logits.softmax(2)[..., :-1].topk(self.votes, 2)
        present = children.activation
        present = present if children.mask is None else present * children.mask
        votes = self._cast(children.pose, features, types)
        return votes._replace(activation=present, weight=weight)

    def pose_loss(
        self,
        frame: Tensor,
        features: Tensor,
        types: Tensor,
        pose: Tensor,
        elongation: Tensor | None = None,
    ) -> Tensor:
        """`(count,)`: how badly children miss the known poses of their parents.

        The children have the poses `frame` `(count, 4)` and `features` `(count, features)`. Their
        parents have `types` `(count,)` and `pose` `(count, 4)`, and perhaps an upright box whose
        `elongation` `(count,)` is (w² - h²) / (w² + h²). Types are learned apart from this, by any
        loss on the logits `classifier(features)`.
        """
        votes = self._cast(frame, features, types[:, None])
        variance, miss = votes.variance[:, 0], votes.pose[:, 0] - pose
        distance = miss[:, :2].square().sum(1) / variance
        position = (_FREEDOM / 2 + 1) * (distance / _FREEDOM).log1p() + variance.log()
        loss = 0.3 * position + 0.5 * angles.surprise(votes.belief[:, 0], pose[:, 2])
        loss = loss + 2 * miss[:, 3].abs()
        if elongation is None:
            return loss
        axis = torch.stack([(2 * pose[:, 2]).cos(), (2 * pose[:, 2]).sin()], 1)
        return loss + ((votes.elongation[:, 0] * axis).sum(1) - elongation).abs()

    def _cast(self, frame: Tensor, features: Tensor, types: Tensor) -> PoseVotes:
        """Votes of full weight for `types` `(..., vote)`, from `frame` `(..., 4)`."""
        hidden = (self.hidden(features)[..., None, :] + self.by_type(types)).relu()
        relation = self.relation(hidden).to(frame.dtype)
        offset, log_scale, log_deviation, elongation, belief = relation.split(_RELATION, -1)
        frame = frame[..., None, :]
        angle, own_log_scale = frame[..., 2], frame[..., 3]
        deviation = (0.5 * log_deviation[..., 0].clamp(max=3).exp() + _LEAST_DEVIATION) * self.reach
        turn = angles.most_likely(belief := 2 * belief) + angle
        position = frames.place(frame, self.reach * offset)
        turn_and_scale = torch.stack([turn, own_log_scale + 0.25 * log_scale[..., 0]], -1)
        cos, sin = (2 * angle).cos(), (2 * angle).sin()
        along, across = (0.5 * elongation).unbind(-1)
        ones = torch.ones_like(deviation)
        return PoseVotes(
            activation=ones[..., 0],
            type=types,
            weight=ones,
            pose=torch.cat([position, turn_and_scale], -1),
            variance=(deviation * own_log_scale.exp()).square(),
            belief=angles.turn(belief, angle),
            elongation=torch.stack([along * cos - across * sin, along * sin + across * cos], -1),
        )
