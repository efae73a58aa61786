"""Regression: one or several numbers for each example. The scores are those numbers."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Callable, Mapping
from typing import Any, ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.errors import CapskitError, first_few
from capskit.core.task import Augmentation, Task
from capskit.data.examples import Examples, Splits
from capskit.inputs.base import Input
from capskit.objectives import novelty
from capskit.objectives.base import Names, ScoresAndLoss, Warn, Wishes
from capskit.objectives.scored import Evaluation, Metrics, Sample, Score, Scored
from capskit.objectives.supervised import Supervised

log = logging.getLogger(__name__)

_LEAST_SPAN = 30  # the ratio of the large targets to the small ones
_FOR_CLASSES = ("balance", "shots", "overlay", "probabilities")


class PoseReadout(nn.Module):
    """Each target has a capsule, and is a linear function of its pose."""

    def __init__(self, targets: int, dim: int) -> None:
        super().__init__()
        # Poses are shorter than 1, so the weights must be large enough to span the targets.
        self.weight = nn.Parameter(torch.randn(targets * dim))
        self.bias = nn.Parameter(torch.zeros(targets))

    def forward(self, pose: Tensor) -> Tensor:
        """`(batch, targets, dim)` to `(batch, targets)`."""
        return (pose * self.weight.view(pose.shape[1:])).sum(2) + self.bias


class Regression(Supervised):
    """Models work with targets of mean 0 and spread 1, and answer in the user's units."""

    name, description = "regression", "with numbers to predict ({names})"
    refuses: ClassVar[Mapping[str, str]] = {
        **Supervised.refuses,
        **dict.fromkeys(_FOR_CLASSES, "Regression has no classes"),
    }
    report_sections = ("predictions", "largest_errors", "evidence")
    headline, contest_measure = "rmse", "explained"

    @classmethod
    def task_for(cls, fitted: Input, splits: Splits, wishes: Wishes) -> Task:
        training = splits["train"]
        if not (varies := (training.labels != training.labels[0]).any(0)).all():
            name = training.classes[int(varies.int().argmin())]
            raise CapskitError(f"Every training example has the same value of {name!r}.")
        task = super().task_for(fitted, splits, wishes)
        logarithmic = [_spans_powers_of_ten(each) for each in training.labels.double().T]
        measured = {"logarithmic": logarithmic} if any(logarithmic) else {}
        return dataclasses.replace(task, measured=measured)

    def review_split(self, splits: Splits, balanced: bool) -> None:
        logarithmic = self.task.measured.get("logarithmic", ())
        for name in itertools.compress(self.task.classes, logarithmic):
            log.info("%r spans powers of ten, so it is learned on a log scale.", name)

    def spoiling_changes(self, training: Examples, limits: Augmentation, among: Names) -> Names:
        """All of them: a place, a size or an angle may be just what is asked for."""
        return among

    def add_buffers(self) -> None:
        self.model.register_buffer("target_mean", torch.zeros(len(self.task.classes)))
        self.model.register_buffer("target_spread", torch.ones(len(self.task.classes)))

    def initialise(self, training: Examples) -> None:
        spread, mean = torch.std_mean(self._scaled(training.labels).double(), 0, correction=0)
        self.model.get_buffer("target_mean").copy_(mean)
        self._spread.copy_(spread)

    def readout(self, dim: int) -> nn.Module:
        return PoseReadout(len(self.task.classes), dim)

    def encode(self, examples: Examples, split: str, warn: Warn) -> Examples:
        """Targets are matched by name or, if the names differ, by position."""
        own, given = self.task.classes, examples.classes
        if not given:
            return examples
        if not examples.numeric or len(given) != len(own):
            raise CapskitError(
                f"The model predicts {first_few(map(repr, own))}, but the data to score ({split}) "
                f"has {first_few(map(repr, given))}."
            )
        order = [given.index(name) for name in own] if set(own) == set(given) else slice(None)
        if examples.names is None and examples.kind != "text":  # the report names the worst
            examples = examples.named(examples.shown_names("example"))
        return dataclasses.replace(examples, labels=examples.labels[:, order], classes=own)

    def from_logits(self, logits: Tensor, target: Tensor | None, smoothing: float) -> ScoresAndLoss:
        logits, mean = logits.to(self._spread.dtype), self.model.get_buffer("target_mean")
        scaled = mean + self._spread * logits
        values = self._where_logarithmic(scaled, lambda logs: logs.clamp(max=88).exp())
        if target is None:
            return values, None
        wanted = (self._scaled(target.view_as(logits)) - mean) / self._spread
        return values, F.mse_loss(logits, wanted)

    def target_of(self, batch: Examples) -> Tensor | None:
        return batch.labels if batch.classes else None

    def decide(self, scores: Tensor) -> Tensor:
        return scores

    def answer(self, scores: Tensor) -> dict[str, Any]:
        return {"value": scores.squeeze(0).tolist()}

    def figures(self, scored: Scored) -> dict[str, float | None]:
        return {"accuracy": None, "rmse": _errors(scored.labels, scored.scores)["rmse"]}

    def right(self, scored: Scored) -> Tensor:
        """1 less the squared error, as a share of the training targets' variance."""
        errors = (self._scaled(scored.scores) - self._scaled(scored.labels)) / self._spread.cpu()
        return 1 - errors.square().mean(1)

    def selection_score(self, validation: Scored, balanced: bool) -> float:
        return float(self.right(validation).mean())

    def estimates(self, validation: Scored, training: Sample | None) -> dict[str, Tensor]:
        return {} if training is None else novelty.fit(training(), validation, by_class=False)

    def metrics(self, scored: Scored, training: Sample | None = None) -> Evaluation:
        if not scored.classes:
            return None, {}
        metrics: Metrics = _errors(scored.labels, scored.scores)
        if len(self.task.classes) > 1:
            by_target = map(_errors, scored.labels.T, scored.scores.T)
            metrics["by_target"] = dict(zip(self.task.classes, by_target, strict=True))
        return None, metrics

    def table_of(self, scored: Scored) -> list[list[str]]:
        headings = [f"{role}_{name}" for role in ("true", "value") for name in self.task.classes]
        rows = torch.cat([scored.labels, scored.scores], 1).tolist()
        return [headings, *([f"{each:.7g}" for each in row] for row in rows)]

    def contest(self, prepared: Examples, score: Score) -> tuple[Tensor, dict[str, float]]:
        scored = score(prepared)
        return self.right(scored), {"rmse": self.metrics(scored)[1]["rmse"]}

    def table_figures(self, scored: Scored) -> Metrics:
        return _errors(scored.labels, scored.scores)

    def support(self, scores: Tensor, whole: Tensor) -> Tensor:
        """Any change in the predictions takes from it, relative to their spread."""
        return -((self._scaled(scores) - self._scaled(whole)) / self._spread).norm(dim=1)

    def caption(self, scores: Tensor) -> str:
        named = zip(self.task.classes, scores.tolist(), strict=True)
        return "predicted " + ", ".join(f"{name} = {value:.4g}" for name, value in named)

    def mistakes(self, scored: Scored) -> Tensor:
        if not scored.classes:
            return super().mistakes(scored)
        return self.right(scored).argsort(stable=True)

    def _scaled(self, values: Tensor) -> Tensor:
        """`(..., targets)` on the scale that is learned. A later target may be 0 or less."""
        return self._where_logarithmic(values, lambda each: each.clamp_min(1e-30).log())

    def _where_logarithmic(self, values: Tensor, change: Callable[[Tensor], Tensor]) -> Tensor:
        flags = self.task.measured.get("logarithmic")
        return change(values).where(values.new_tensor(flags) > 0, values) if flags else values

    @property
    def _spread(self) -> Tensor:
        return self.model.get_buffer("target_spread")


def _spans_powers_of_ten(values: Tensor) -> bool:
    """Whether all are positive, and most of them are small beside the largest."""
    low, middle, high = (float(each) for each in np.quantile(values.numpy(), [0.02, 0.5, 0.98]))
    return bool(values.min() > 0) and high >= _LEAST_SPAN * low and 4 * middle < high


def _errors(truth: Tensor, values: Tensor) -> dict[str, float | None]:
    """With several targets, each figure is the mean of theirs."""
    errors = (values.double() - truth).reshape(len(truth), -1)
    squares = errors.square().mean(0)
    r2 = float((1 - squares / truth.double().var(0, correction=0)).mean())
    return {
        "rmse": float(squares.sqrt().mean()),
        "mae": float(errors.abs().mean()),
        "r2": r2 if truth.diff(dim=0).any() and math.isfinite(r2) else None,
    }
