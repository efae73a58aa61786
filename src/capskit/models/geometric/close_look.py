"""The last look at each object: in its own pose, and as finely as its crops show it.

Candidates are found at the working size, where classes that differ in small things look alike.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.pose_votes import Parents
from capskit.core.selection import pick, strongest
from capskit.data.objects.backgrounds import Backgrounds
from capskit.data.objects.sizes import WORKING_SIZE, ObjectSizes
from capskit.models.classifiers.stem import conv_block
from capskit.models.geometric.close_views import USUAL_ERRORS, views_of
from capskit.nn.convolution import ConvStack, laid_out_for_convolution
from capskit.nn.geometric import frames

_MARGIN = 1.12  # a view is so much larger than its object
_LEAST_CANDIDATE, _FEWEST_LOOKS = 0.003, 4
_GUESSES = 2  # classes that are given for a candidate
_PASSES = 2  # each mends the pose for the next
_FIRST_WEIGHT = 0.25  # the power of a candidate's first score in its last
_LOCAL_WEIGHT = 2  # of what the places of a view say of the class, beside what the whole says
_LEAST_LOCAL = 0.05  # so that a place that is covered cannot rule out a class


class CloseLook(nn.Module):
    """Sees objects `detail` pixels long. It mends their poses, and tells their classes anew."""

    offsets: Tensor

    def __init__(self, channels: int, width: int, detail: int, sizes: ObjectSizes) -> None:
        super().__init__()
        self.sizes, self.detail = sizes, detail
        shapes = [
            [side / length for side in box]
            for box, length in zip(sizes.usual_boxes, sizes.usual_sizes, strict=True)
        ]
        across, down = (math.ceil(_MARGIN * detail * max(it)) for it in zip(*shapes, strict=True))
        self.size = down, across
        x, y = (torch.arange(side) - (side - 1) / 2 for side in (across, down))
        offsets = torch.stack(torch.meshgrid(x, y, indexing="xy"), 2).flatten(0, 1)
        self.register_buffer("offsets", offsets, persistent=False)
        half = math.ceil(width / 2)
        self.local = ConvStack(
            *conv_block(channels, half, kernel=5, stride=2, axes=2),
            *conv_block(half, width, kernel=3, stride=2, axes=2),
            *conv_block(width, width, kernel=3, stride=1, axes=2),
            *conv_block(width, 2 * width, kernel=3, stride=2, axes=2),
            *conv_block(2 * width, 2 * width, kernel=3, stride=1, axes=2),
        )
        self.whole = ConvStack(
            *conv_block(2 * width, 2 * width, kernel=3, stride=2, axes=2),
            nn.Flatten(),
            nn.Linear(2 * width * math.ceil(down / 16) * math.ceil(across / 16), 4 * width, False),
            nn.BatchNorm1d(4 * width),
            nn.ReLU(inplace=True),
        )
        self.classifier = nn.Linear(4 * width, len(shapes) + 1)  # the last is "none of these"
        self.local_classifier = nn.Linear(2 * width, len(shapes) + 1)
        self.error = nn.Linear(4 * width, 4)

    def forward(self, fine: Tensor, found: Parents, size: Sequence[int]) -> Parents:
        """`found` is from images of `size`, which `fine` `(batch, channels, H, W)` shows finely.

        Gives all its rows with their likeliest class, and then again with the next likeliest.
        """
        most = _FEWEST_LOOKS + round(math.prod(size) / WORKING_SIZE**2)
        first = found.activation * (found.activation > _LEAST_CANDIDATE)
        chosen = strongest(first, most)
        pose = pick(found.pose, chosen)
        stretch = [fine.shape[3] / size[1], fine.shape[2] / size[0], 1, 1]
        for _ in range(_PASSES):
            samples = frames.sample(fine, pose * pose.new_tensor(stretch), self.offsets)
            logits, local, error = self._judge(samples.flatten(0, 1).mT.unflatten(2, self.size))
            error = (error * error.new_tensor(USUAL_ERRORS)).view(pose.shape)
            place = frames.place(pose, error[..., :2] * WORKING_SIZE)
            pose = torch.cat([place, pose[..., 2:] + error[..., 2:]], 2)
        present = 1 - logits.softmax(1)[:, -1:]
        by_places = (local.softmax(2) + _LEAST_LOCAL).log().mean(1)
        evidence = (logits + _LOCAL_WEIGHT * by_places)[:, :-1]
        chances = (present * evidence.softmax(1)).view(*chosen.shape, -1)
        chance, label = chances.topk(guesses := min(_GUESSES, chances.shape[2]), 2)
        score = chance * pick(first, chosen)[..., None] ** _FIRST_WEIGHT
        rows = chosen[:, None].expand(-1, guesses, -1)
        nothing = torch.zeros_like(first)[:, None].expand(-1, guesses, -1)
        poses = found.pose.scatter(1, chosen[..., None].expand_as(pose), pose)
        return Parents(
            activation=nothing.scatter(2, rows, score.mT).flatten(1),
            type=nothing.long().scatter(2, rows, label.mT).flatten(1),
            pose=poses.repeat(1, guesses, 1),
            elongation=found.elongation.repeat(1, guesses, 1),
            shares=found.shares.repeat(1, 1, guesses),
        )

    def loss(
        self, crops: Tensor, labels: Tensor, backgrounds: Backgrounds, clutter: float
    ) -> Tensor:
        views = views_of(crops, labels, self.sizes, backgrounds, clutter, self.size, self.detail)
        logits, local, error = self._judge(views.images)
        misses = F.smooth_l1_loss(error, views.error, reduction="none", beta=0.3).mean(1)
        each_place = views.label[:, None].expand(-1, local.shape[1])
        loss = F.cross_entropy(logits, views.label, label_smoothing=0.05)
        return loss + F.cross_entropy(local.mT, each_place) + (misses * views.upright).mean()

    def _judge(self, views: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Logits `(view, classes + 1)`, those of each place `(view, place, ...)`, and errors."""
        spread, mean = torch.std_mean(views, (1, 2, 3), keepdim=True)
        local = self.local(laid_out_for_convolution((views - mean) / (spread + 0.05)))
        whole = self.whole(local)
        local_logits = self.local_classifier(local.flatten(2).mT)
        return self.classifier(whole), local_logits, self.error(whole)
