"""The convolutional baseline of Sabour, Frosst and Hinton 2017."""

import dataclasses
import itertools
import math
from typing import Annotated

from pydantic import Field
from torch import Tensor, nn

from capskit.core.settings import Counts, Dropout, checked
from capskit.core.task import Task
from capskit.models.base import Model, Output, Sides
from capskit.models.classifiers.capsnet import CapsNet


@checked
class PaperCnnConfig:
    channels: Annotated[Counts, Field(min_length=1)] = (256, 256, 128)
    hidden: Annotated[Counts, Field(min_length=1)] = (328, 192)
    dropout: Dropout = 0.5


class PaperCnn(Model):
    """Padded 5x5 convolutions with no pooling, which gives the paper's 35.4 million weights."""

    default_config = PaperCnnConfig()
    controls, regresses, default_budget = (), True, CapsNet.default_budget
    recipe = dataclasses.replace(CapsNet.recipe, lr=0.002)
    sides, class_weights = Sides(largest=CapsNet.sides.largest), ("classifier.",)

    def __init__(self, config: PaperCnnConfig, task: Task) -> None:
        super().__init__(config, task)
        self.layers = nn.Sequential()
        for inputs, outputs in itertools.pairwise([task.input_shape[0], *config.channels]):
            self.layers.extend([nn.Conv2d(inputs, outputs, 5, padding=2), nn.ReLU(inplace=True)])
        self.layers.append(nn.Flatten())
        flat = config.channels[-1] * math.prod(self.working_size)
        for inputs, outputs in itertools.pairwise([flat, *config.hidden]):
            self.layers.extend([nn.Linear(inputs, outputs), nn.ReLU()])
        self.layers.append(nn.Dropout(config.dropout))
        self.classifier = nn.Linear(config.hidden[-1], len(task.classes))

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Images `(batch, *input_shape)` in [0, 1]; `target` as `margin_loss` takes it."""
        scores, loss = self.from_logits(self.classifier(self.layers(self.prepare(x))), target)
        return Output(scores, loss=loss)
