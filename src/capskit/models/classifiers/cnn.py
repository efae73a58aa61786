"""The control: the stem of `compact` under an ordinary head as large as its capsules."""

import dataclasses
from dataclasses import field

from torch import Tensor, nn

from capskit.core.settings import Count, Share, checked
from capskit.core.task import Task
from capskit.data.examples import Examples
from capskit.models.base import Model, Output
from capskit.models.classifiers.compact import Compact
from capskit.models.classifiers.stem import StemConfig, conv_block
from capskit.nn.convolution import ConvStack


@checked
class CnnConfig:
    stem: StemConfig = field(default_factory=StemConfig)
    hidden: Count = 160
    pooled: bool = False  # the head gets the mean over positions
    label_smoothing: Share = 0.1


class _MeanOverPositions(nn.Module):
    def forward(self, features: Tensor) -> Tensor:
        return features.flatten(2).mean(2)


class Cnn(Model):
    default_config = CnnConfig()
    recipe, takes, default_budget = Compact.recipe, Compact.takes, Compact.default_budget
    controls, regresses, class_weights = (), True, ("classifier.",)

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        return Compact.settings_for(training)

    def __init__(self, config: CnnConfig, task: Task) -> None:
        super().__init__(config, task)
        stem = config.stem.sized_for(self.working_size)
        self.config = dataclasses.replace(config, stem=stem)
        self.stem = stem.build(task.input_shape[0], axes := len(self.working_size))
        width = stem.channels[-1]
        positions = 1 if config.pooled else stem.positions(self.working_size)
        self.head = ConvStack(
            *conv_block(width, width, kernel=3, stride=2, axes=axes),
            _MeanOverPositions() if config.pooled else nn.Flatten(),
            nn.Linear(width * positions, config.hidden),
            nn.ReLU(),
        )
        self.classifier = nn.Linear(config.hidden, len(task.classes))

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Images `(batch, *input_shape)` in [0, 1]; `target` as `margin_loss` takes it."""
        logits = self.classifier(self.head(self.stem(self.prepare(x))))
        scores, loss = self.from_logits(logits, target, self.config.label_smoothing)
        return Output(scores, loss=loss)
