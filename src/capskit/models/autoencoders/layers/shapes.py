"""Rigid shapes among points.

Points and turns multiply as complex numbers do, but are pairs `(..., 2)`, which ONNX can hold.
"""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.squash import widen
from capskit.models.autoencoders.layers.affine import compose
from capskit.models.autoencoders.layers.claims import point_shares
from capskit.models.autoencoders.layers.object_decoder import Objects
from capskit.models.autoencoders.layers.separate import SeparateLinear
from capskit.models.autoencoders.layers.set_transformer import SelfAttention, TransformerConfig

_LEAST_STD = 0.01
_INERTIA = 0.05  # in an M-step, a vote's last place counts as so many points


class ShapeFinder(nn.Module):
    """Points choose among objects, and each object places its shape about its points.

    The pose is relative to those points' centre and spread, which a code would be slow to learn.
    """

    def __init__(
        self, config: TransformerConfig, objects: int, votes: int, filling_weight: float
    ) -> None:
        super().__init__()
        self.filling_weight, width = filling_weight, config.width
        self.read = SelfAttention(config, 3)
        self.choose, self.describe = nn.Linear(width, objects), nn.Linear(width, width)
        self.locate = nn.Linear(2, width)
        self.decode = nn.Sequential(
            SeparateLinear(objects, width + 1, 64), nn.ReLU(), SeparateLinear(objects, 64, 6, 0.1)
        )
        angles = torch.arange(votes) * 2 * math.pi / votes
        ring = 0.7 * torch.stack([angles.cos(), angles.sin()], 1)
        self.shapes = nn.Parameter(ring + 0.3 * torch.randn(objects, votes, 2))

    def forward(self, points: Tensor, presence: Tensor) -> Objects:
        """`points` are `(batch, point, 2)`, and zero where `presence` `(batch, point)` is."""
        votes, count = self.shapes.shape[1], presence.sum(1)[:, None, None].clamp_min(1)
        centred = points - (presence[:, None] @ points) / count
        crowd = (count / votes - 1.5).expand(-1, points.shape[1], 1)
        tokens = self.read(torch.cat([4 * centred, crowd], 2), presence)
        chosen = widen(self.choose(tokens)).softmax(2).mT * presence[:, None]
        filled = chosen.sum(2, keepdim=True)
        weights = (chosen / (filled + 0.01))[..., None]  # (batch, object, point, 1)
        offsets = centred[:, None] - (weights * centred[:, None]).sum(2, keepdim=True)
        centre = points[:, None, 0] - offsets[:, :, 0]
        spread = ((weights * offsets.square()).sum((2, 3)) + 1e-3).sqrt()[..., None]
        seen = self.describe(tokens)[:, None] + self.locate(offsets / spread[..., None])
        codes = torch.cat([(weights * seen.relu()).sum(2), filled - votes / 2], 2)
        turn, shift, logit, raw_std = widen(self.decode(codes)).split([2, 2, 1, 1], 2)

        pose = _pose(spread * (turn + _ones_like(turn)), centre + spread * shift)
        logit, corners = logit + 2 * (filled - 1.5), widen(self.shapes)
        # Two points fit any shape exactly, so without this term objects would settle for pairs.
        half_filled = (filled * (filled - votes) / votes).square().sum((1, 2)).mean()
        return Objects(
            pose,
            logit[..., 0],
            compose(pose[..., None], _pose(_ones_like(corners), corners).mT[None], 2),
            F.logsigmoid(logit).expand(-1, -1, votes),
            (spread * F.softplus(raw_std) + _LEAST_STD).expand(-1, -1, votes),
            self.filling_weight * half_filled,
        )


def find_in_turned_scene(
    find: Callable[[Tensor, Tensor], Objects], angle: float, points: Tensor, presence: Tensor
) -> Objects:
    """Turns each scene about its middle by `angle` radians, and turns its objects back."""
    if not angle:
        return find(points, presence)
    middle = (presence[:, None] @ points) / presence.sum(1)[:, None, None].clamp_min(1)
    turn = points.new_tensor([math.cos(angle), math.sin(angle)]).expand_as(middle)
    objects = find((middle + _times(turn, points - middle)) * presence[..., None], presence)
    return objects.moved(_pose(_conjugate(turn), middle - _times(_conjugate(turn), middle)))


def refine_shapes(objects: Objects, points: Tensor, presence: Tensor, steps: int) -> Objects:
    """Steps of EM, which turn, scale and shift each object onto its points and fit its std."""
    targets = points[:, None, None]
    for _ in range(steps):
        shares = point_shares(objects, points) * presence[:, None, None]
        places = objects.votes[:, :, 2::3].mT  # (batch, object, vote, 2)
        weights = shares.sum(3, keepdim=True) + _INERTIA
        pulls = (shares[..., None] * targets).sum(3) + _INERTIA * places
        total = weights.sum(2, keepdim=True)
        middle = (weights * places).sum(2, keepdim=True) / total
        arms = places - middle
        reach = (weights * arms.square()).sum((2, 3), keepdim=True)
        twist = _times(_conjugate(arms), pulls).sum(2, keepdim=True)
        turn = (twist + 1e-8 * _ones_like(twist)) / (reach + 1e-8)
        shift = pulls.sum(2, keepdim=True) / total - _times(turn, middle)
        misses = ((_times(turn, places) + shift)[..., None, :] - targets).square().sum(4)
        missed, count = ((shares * each).sum((2, 3))[..., None] for each in (misses, 2))
        # The last variance counts as half a point.
        variance = (missed + objects.std.square()) / (count + 1)
        objects = objects.moved(_pose(turn[:, :, 0], shift[:, :, 0]))
        objects = objects._replace(std=(variance + _LEAST_STD**2 / 4).sqrt())
    return objects


def _times(first: Tensor, second: Tensor) -> Tensor:
    (a, b), (c, d) = first.unbind(-1), second.unbind(-1)
    return torch.stack([a * c - b * d, a * d + b * c], -1)


def _conjugate(pairs: Tensor) -> Tensor:
    return torch.stack([pairs[..., 0], -pairs[..., 1]], -1)


def _ones_like(pairs: Tensor) -> Tensor:
    return F.pad(torch.ones_like(pairs[..., :1]), (0, 1))


def _pose(turn: Tensor, shift: Tensor) -> Tensor:
    """`(..., 6)`: the map from z to turn * z + shift."""
    (cos, sin), (across, down) = turn.unbind(-1), shift.unbind(-1)
    return torch.stack([cos, -sin, across, sin, cos, down], -1)
