"""Capsules on a pretrained vision network from Hugging Face."""

import dataclasses
import functools
import json
import logging
import math
from collections.abc import Iterable
from typing import Any, Self, cast

import torch
from torch import Tensor, nn

from capskit.core.errors import CapskitError, option
from capskit.core.settings import Count, CountOrZero, Dropout, NonNegative, Positive, checked
from capskit.core.task import Augmentation, Batch, Task
from capskit.data.examples import Examples
from capskit.models.backbones import hub
from capskit.models.backbones.vision import Backbone, facts_of, largest_side_within
from capskit.models.base import Model, Output, Sides, Stage
from capskit.models.classifiers.capsule_classifier import CapsuleClassifier, CapsuleConfig
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn import PrimaryCapsules

log = logging.getLogger(__name__)

_GIGAFLOPS = 15_000  # for passing every image through the network once: about two minutes
_TUNING_PASSES = 10  # forward passes that three epochs cost, where the network learns


@checked
class PretrainedConfig(CapsuleConfig):
    backbone: str = ""  # a name on the Hugging Face hub, or a folder
    frozen: bool = True
    backbone_rate: NonNegative = 0.02  # a factor on its learning rate, unless it is frozen
    backbone_side: CountOrZero = 0  # 0 for the largest within `backbone_gigaflops`
    backbone_gigaflops: Positive = 100.0  # for one image
    grid: Count = 2  # its feature map is pooled to this side
    dropout: Dropout = 0.7
    architecture: str = ""  # filled in as JSON, so that a run needs no download


class OnBackbone(Model):
    """Its `backbone` has a pretrained `network`, which is frozen or learns at a rate of its own."""

    backbone: Any

    def initialise(self, batches: Iterable[Batch]) -> None:
        with hub.loading(self.config.backbone):
            hub.load_weights(self.backbone.network, self.config.backbone)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        self.backbone.train(mode and not self.config.frozen)
        return self

    def rates(self) -> dict[Tensor, float]:
        return dict.fromkeys(self.backbone.parameters(), self.config.backbone_rate)


class Pretrained(OnBackbone, CapsuleClassifier):
    default_config = PretrainedConfig(primary_types=16, primary_dim=16, decoder=False)
    controls, default_budget = (), DefaultBudget(teraflops=5)
    recipe = Recipe(lr=0.002, weight_decay=0.05, augmentation=Augmentation(shift=0.07, flip=True))
    takes, sides = ("image",), Sides(largest=224)
    config: PretrainedConfig

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        return {"backbone_gigaflops": _GIGAFLOPS / len(training)}

    @classmethod
    def resolve(cls, config: PretrainedConfig, task: Task, seconds_each: float) -> PretrainedConfig:
        if not config.backbone:
            raise CapskitError(
                f"This model needs a {option('backbone')}, such as microsoft/resnet-50."
            )
        if task.input_shape[0] not in (1, 3):
            raise CapskitError(f"A backbone takes 1 or 3 channels, not {task.input_shape[0]}.")
        with hub.loading(config.backbone):
            facts = facts_of(config.backbone)
            backbone = Backbone(json.dumps(facts)).eval()
            allowed = config.backbone_gigaflops / (1 if config.frozen else _TUNING_PASSES)
            side = config.backbone_side or largest_side_within(backbone, allowed)
            ramp = torch.linspace(0, 1, 3 * side**2).view(1, 3, side, side)
            facts["width"] = hub.repeatable(lambda: backbone(ramp, side, config.grid)).shape[1]
        log.info("%s sees the images at %dx%d.", config.backbone, side, side)
        return dataclasses.replace(config, backbone_side=side, architecture=json.dumps(facts))

    def __init__(self, config: PretrainedConfig, task: Task) -> None:
        super().__init__(config, task)
        self.backbone = Backbone(config.architecture).requires_grad_(not config.frozen)
        width = self.backbone.facts["width"]
        self.stem = nn.Sequential(nn.BatchNorm2d(width, affine=False), nn.Dropout(config.dropout))
        self.primary = PrimaryCapsules(
            width, config.primary_types, config.primary_dim, kernel_size=1, batch_norm=True
        )
        self.add_head(config.grid**2)
        if config.frozen:  # its features are computed once, and the steps cost little
            self.default_budget = self.default_budget._replace(teraflops=math.inf)
        if config.frozen and config.decoder:
            raise CapskitError("Cached features leave no image to redraw; set frozen=false too.")

    def features(self, x: Tensor) -> Tensor:
        return self.backbone(self.prepare(x), self.config.backbone_side, self.config.grid)

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Images `(batch, *input_shape)` in [0, 1]; `target` as `margin_loss` takes it."""
        return self.classify(self.stem(self.features(x)), target, x)

    def stages(self, recipe: Recipe) -> list[Stage]:
        if not self.config.frozen:
            return super().stages(recipe)

        def head(features: Tensor, target: Tensor | None) -> Output:
            return self.classify(self.stem(features), target)

        def loss(batch: Batch) -> Tensor:
            return cast(Tensor, head(*batch).loss)

        learning = [each for each in self.parameters() if each.requires_grad]
        optimiser = functools.partial(recipe.optimiser_for, learning)
        return [Stage(loss, optimiser, features=self.features, head=head)]
