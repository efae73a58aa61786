"""The control: the stem of `compact` under an ordinary head of about the same size."""

import dataclasses
from dataclasses import dataclass, field

import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.settings import require_counts, require_range
from capskit.core.task import Task
from capskit.models.base import Model, Output
from capskit.models.compact import Compact
from capskit.models.stem import StemConfig, conv_block
from capskit.nn.losses import multi_hot


@dataclass(frozen=True)
class CnnConfig:
    stem: StemConfig = field(default_factory=StemConfig)
    hidden: int = 160
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        require_counts(hidden=self.hidden)
        require_range(self, ("label_smoothing",), 0, 1)


class Cnn(Model):
    default_config = CnnConfig()
    recipe = Compact.recipe
    class_weights = ("classifier.",)

    def __init__(self, config: CnnConfig, task: Task) -> None:
        super().__init__(config, task)
        stem = config.stem.sized_for(self.working_size)
        self.config = dataclasses.replace(config, stem=stem)
        self.stem = stem.build(task.input_shape[0])
        width = stem.channels[-1]
        self.head = nn.Sequential(
            *conv_block(width, width, kernel=3, stride=2),
            nn.Flatten(),
            nn.Linear(width * stem.positions(self.working_size), config.hidden),
            nn.ReLU(),
        )
        self.classifier = nn.Linear(config.hidden, len(task.classes))

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Images `(batch, *input_shape)` in [0, 1]; `target` as `margin_loss` takes it."""
        logits = self.classifier(self.head(self.stem(self.prepare(x))))
        loss = None
        if target is not None:
            smoothing = self.config.label_smoothing
            loss = F.cross_entropy(logits, multi_hot(target, logits), label_smoothing=smoothing)
        return Output(logits.softmax(1), loss=loss)
