"""The control for `scae`: a CNN that learns the same groups, with no parts and no objects."""

from dataclasses import field, replace
from typing import Annotated, Literal

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from capskit.core.settings import Count, checked
from capskit.core.task import Batch, Task
from capskit.models.autoencoders import pseudo_labels
from capskit.models.autoencoders.scae import Scae
from capskit.models.base import Model, Output, Stage
from capskit.models.classifiers.stem import StemConfig, conv_block
from capskit.models.recipe import Recipe
from capskit.nn.convolution import ConvStack

_HIDDEN, _SMOOTHING = 160, 0.05


@checked
class CnnClustererConfig:
    stem: StemConfig = field(default_factory=StemConfig)
    graph_share: Annotated[float, Field(gt=0, le=1)] | Literal["auto"] = "auto"
    rounds: Count = Scae.default_config.rounds


class CnnClusterer(Model):
    default_config = CnnClustererConfig()
    recipe, default_budget, sides = Scae.recipe, Scae.default_budget, Scae.sides
    learns, controls = "clusters", ()

    @classmethod
    def resolve(
        cls, config: CnnClustererConfig, task: Task, seconds_each: float
    ) -> CnnClustererConfig:
        if config.graph_share != "auto":
            return config
        return replace(config, graph_share=pseudo_labels.affordable_share(seconds_each))

    def __init__(self, config: CnnClustererConfig, task: Task) -> None:
        super().__init__(config, task)
        stem = config.stem.sized_for(self.working_size)
        self.config, width = replace(config, stem=stem), stem.channels[-1]
        self.stem = stem.build(task.input_shape[0], axes=2)
        self.head = ConvStack(
            *conv_block(width, width, kernel=3, stride=2, axes=2),
            nn.Flatten(),
            nn.Linear(width * stem.positions(self.working_size), _HIDDEN),
            nn.ReLU(),
        )
        self.classifier = nn.Linear(_HIDDEN, len(task.classes))

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Images `(batch, *input_shape)` in [0, 1]. `target` is never read."""
        logits = self.classifier(features := self._features(x))
        loss = F.cross_entropy(logits, logits.argmax(1), label_smoothing=_SMOOTHING)
        return Output(logits.softmax(1), loss=loss, features=features)

    def stages(self, recipe: Recipe) -> list[Stage]:
        def loss(batch: Batch) -> Tensor:
            if not self.training:  # held-out images have no groups
                return self(batch.x).loss
            logits = self.classifier(self._features(batch.x))
            return F.cross_entropy(logits, batch.target, label_smoothing=_SMOOTHING)

        config, optimiser = self.config, super().stages(recipe)[0].optimiser
        count = len(self.classes)
        rounds = pseudo_labels.targets(self._features, count, config.graph_share, config.rounds)
        return [
            Stage(loss, optimiser, targets=targets, name=f"round {number}")
            for number, targets in enumerate(rounds, 1)
        ]

    def _features(self, x: Tensor) -> Tensor:
        return self.head(self.stem(self.prepare(x)))
