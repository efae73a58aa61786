"""SegCaps: LaLonde and Bagci 2018, "Capsules for Object Segmentation"."""

from dataclasses import field, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import Count, NonNegative, checked
from capskit.core.squash import length
from capskit.core.task import Task
from capskit.data.examples import UNKNOWN
from capskit.models.base import Output
from capskit.models.segmenters.base import Segmenter
from capskit.nn import CapsuleConv2d, CapsuleConvTranspose2d, CapsuleNorm
from capskit.routing import DynamicRouting, Routing

_STRIDE = 8  # of the coarsest level


@checked
class SegCapsConfig:
    primary_dim: Count = 16  # the paper's capsules have one, two and four times as many entries
    routing: Routing = field(default_factory=DynamicRouting)
    reconstruction_weight: NonNegative = 0.1


class SegCaps(Segmenter):
    """For images with one class of objects. The length of a pixel's capsule is its probability."""

    default_config = SegCapsConfig()
    recipe = replace(Segmenter.recipe, lr=0.001, batch_size=1)

    def __init__(self, config: SegCapsConfig, task: Task) -> None:
        if len(task.input_shape) != 3 or len(task.classes) != 2:
            raise CapskitError("SegCaps takes flat images whose masks have two classes.")
        super().__init__(config, task)
        dim, channels = config.primary_dim, task.input_shape[0]

        def routed(children: tuple[int, int], parents: tuple[int, int], stride: int = 1) -> Any:
            layer = CapsuleConv2d(*children, *parents, 5, stride, 2, routing=config.routing)
            return nn.Sequential(layer, CapsuleNorm(*parents))

        def enlarging(children: tuple[int, int], parents: tuple[int, int]) -> Any:
            layer = CapsuleConvTranspose2d(
                *children, *parents, 4, 2, "same", routing=config.routing
            )
            return nn.Sequential(layer, CapsuleNorm(*parents))

        self.stem = nn.Sequential(nn.Conv2d(channels, dim, 5, padding=2), nn.ReLU())
        self.down = nn.ModuleList([
            nn.Sequential(routed((1, dim), (2, dim), 2), routed((2, dim), (4, dim))),
            nn.Sequential(routed((4, dim), (4, 2 * dim), 2), routed((4, 2 * dim), (8, 2 * dim))),
        ])  # fmt: skip
        self.up = nn.ModuleList([
            nn.Sequential(
                routed((8, 2 * dim), (8, 4 * dim), 2),
                routed((8, 4 * dim), (8, 2 * dim)),
                enlarging((8, 2 * dim), (8, 2 * dim)),
            ),
            nn.Sequential(routed((16, 2 * dim), (4, 2 * dim)), enlarging((4, 2 * dim), (4, dim))),
            nn.Sequential(routed((8, dim), (4, dim)), enlarging((4, dim), (2, dim))),
        ])  # fmt: skip
        self.objects = CapsuleConv2d(3, dim, 1, dim, 1, routing=config.routing)
        self.redraw = nn.Sequential(
            nn.Linear(dim, 64), nn.ReLU(), nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, channels)
        )

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        height, width = (x := self.prepare(x)).shape[2:]
        pose = self.stem(F.pad(x, (0, -width % _STRIDE, 0, -height % _STRIDE))).movedim(1, 3)
        skips = [Capsules(pose[..., None, :], length(pose[..., None, :]).clamp(max=1))]
        for level in self.down:
            skips.append(level(skips[-1]))
        capsules = skips[-1]
        for level, skip in zip(self.up, reversed(skips), strict=True):
            capsules = Capsules.cat([level(capsules), skip])
        found = self.objects(capsules)
        chance = found.activation[:, :height, :width, 0].float().clamp(1e-6, 1 - 1e-6)
        scores = torch.stack([1 - chance, chance], 1)
        if target is None:
            return Output(scores)
        known, inside = target != UNKNOWN, (target == 1)[..., None]
        entropy = F.nll_loss(scores.log(), target, ignore_index=UNKNOWN, reduction="sum")
        errors = (
            self.redraw(found.pose[:, :height, :width, 0]) - x.movedim(1, 3)
        ).square() * inside
        loss = entropy + self.config.reconstruction_weight * errors.mean(3).sum()
        return Output(scores, loss=loss / known.sum().clamp_min(1))
