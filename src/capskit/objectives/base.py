"""What is asked of a model. The defaults here suit an objective that reads no labels."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from capskit.core.errors import CapskitError, option
from capskit.core.task import Task
from capskit.data.examples import Examples
from capskit.objectives.scored import Scored

Warn = Callable[[str], None]
Metrics = dict[str, Any]
# Scores a sample of the training data, with its labels. Gives None if there is none.
ScoreTraining = Callable[[], Scored | None]


class Objective:
    """Encodes targets, turns scores into answers, and measures them.

    It keeps no state. What it fits lives in buffers of `model`, and is saved with the weights.
    """

    supervised: ClassVar[bool] = False  # whether training reads labels
    description: ClassVar[str] = "with no labels read"  # ends a sentence about the data

    def __init__(self, task: Task, model: nn.Module) -> None:
        self.task, self.model = task, model

    @classmethod
    def class_names(cls, training: Examples, clusters: int | None, most: int) -> tuple[str, ...]:
        """For a new task. The user asked for `clusters`, and the model can fit `most`."""
        if clusters is not None:
            raise CapskitError(f"This model finds no clusters; leave out {option('clusters')}.")
        return ()

    def add_buffers(self) -> None:
        """Gives a new model the buffers that `fit` fills."""

    def initialise(self, training: Examples) -> None:
        """Measures the labels of a new run."""

    def readout(self, dim: int) -> nn.Module | None:
        """The layer from the last capsules' poses to logits; None if their lengths serve."""
        return None

    def review_split(self, training: Examples, held_out: Examples | None, balanced: bool) -> None:
        """Warns of what may spoil a new run. `held_out` is None if the user chose the split."""

    def encode(self, examples: Examples, split: str, warn: Warn) -> Examples:
        """Held-out examples, with their labels as the model's targets."""
        return examples

    def from_logits(
        self, logits: Tensor, target: Tensor | None, smoothing: float
    ) -> tuple[Tensor, Tensor | None]:
        """The scores `(batch, classes)` and the loss of an ordinary linear head."""
        return logits.softmax(1), None

    def decide(self, scores: Tensor) -> Tensor:
        """The guesses for `(batch, classes)` scores, shaped like targets."""
        return scores.argmax(1)

    def answer(self, scores: Tensor) -> dict[str, Any]:
        """What `predict` says of one example, from its `(classes,)` scores."""
        return {"label": self.task.classes[int(scores.argmax())] if self.task.classes else None}

    def fit(self, validation: Scored) -> None:
        """Fits whatever `decide` depends on."""

    def calibration(self, validation: Scored) -> Tensor | None:
        """The weights for `probabilities`, if there are any."""
        return None

    def probabilities(self, scores: Tensor) -> Tensor | None:
        """`(batch, classes)`, if scores are those of classes."""
        return None

    def fitted(self) -> dict[str, Any]:
        """What an exported model needs to decide alike, as JSON."""
        return {"thresholds": None}

    def accuracy(self, scored: Scored) -> float | None:
        """The share of right answers, as recorded during training."""
        return None

    def figures(self, scored: Scored) -> dict[str, float | None]:
        """Any others that are recorded during training."""
        return {}

    def right(self, scored: Scored) -> Tensor:
        """How right each answer is, at most 1, for `compare` to pair with another model's."""
        return scored.right

    def selection_score(self, validation: Scored, balanced: bool) -> float | None:
        """The weights with the highest score are kept. With None, the last ones are."""
        return None

    def doubt_about(self, best: float, validation: Scored, balanced: bool) -> str | None:
        """A warning, if the best `selection_score` so far suggests that nothing was learned."""
        return None

    def metrics(self, scored: Scored, training: ScoreTraining) -> tuple[float | None, Metrics]:
        """The `accuracy` and the `metrics` that `evaluate` gives."""
        return None, {}

    def unseen_metrics(self, unseen: Scored) -> Metrics:
        """The main figure for the examples that have no copy in the training data."""
        return {}

    def mistakes(self, scored: Scored) -> Tensor:
        """The indices of the wrong answers, the worst first."""
        return torch.empty(0, dtype=torch.long)

    def strata(self, scored: Scored, examples: Examples) -> Tensor:
        """`(examples,)`: the groups from which the report takes its examples in turn."""
        return scored.scores.argmax(1)
