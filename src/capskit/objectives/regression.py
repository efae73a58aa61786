"""Regression: one or several numbers for each example. The scores are those numbers."""

import dataclasses
import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.errors import CapskitError, first_few
from capskit.data.examples import Examples
from capskit.objectives.base import Metrics, Objective, ScoreTraining, Warn
from capskit.objectives.scored import Scored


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


class Regression(Objective):
    """Models work with targets of mean 0 and spread 1, and answer in the user's units."""

    supervised, description = True, "with numbers to predict ({names})"

    @classmethod
    def class_names(cls, training: Examples, clusters: int | None, most: int) -> tuple[str, ...]:
        super().class_names(training, clusters, most)
        return training.classes

    def add_buffers(self) -> None:
        self.model.register_buffer("target_mean", torch.zeros(len(self.task.classes)))
        self.model.register_buffer("target_spread", torch.ones(len(self.task.classes)))

    def initialise(self, training: Examples) -> None:
        spread, mean = torch.std_mean(training.labels.double(), 0, correction=0)
        if not spread.all():
            name = training.classes[int(spread.argmin())]
            raise CapskitError(f"Every training example has the same value of {name!r}.")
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
        return dataclasses.replace(examples, labels=examples.labels[:, order], classes=own)

    def from_logits(
        self, logits: Tensor, target: Tensor | None, smoothing: float
    ) -> tuple[Tensor, Tensor | None]:
        logits, mean = logits.to(self._spread.dtype), self.model.get_buffer("target_mean")
        values = mean + self._spread * logits
        if target is None:
            return values, None
        return values, F.mse_loss(logits, (target.view_as(logits) - mean) / self._spread)

    def decide(self, scores: Tensor) -> Tensor:
        return scores

    def answer(self, scores: Tensor) -> dict[str, Any]:
        return {"value": scores.squeeze(0).tolist()}

    def figures(self, scored: Scored) -> dict[str, float | None]:
        return {"rmse": _errors(scored)["rmse"]}

    def right(self, scored: Scored) -> Tensor:
        """1 less the squared error, as a share of the training targets' variance."""
        return 1 - ((scored.scores - scored.labels) / self._spread.cpu()).square().mean(1)

    def selection_score(self, validation: Scored, balanced: bool) -> float:
        return float(self.right(validation).mean())

    def metrics(self, scored: Scored, training: ScoreTraining) -> tuple[float | None, Metrics]:
        metrics: Metrics = _errors(scored)
        if len(self.task.classes) > 1:
            metrics["by_target"] = {
                name: _errors(
                    scored._replace(scores=scored.scores[:, at], labels=scored.labels[:, at])
                )
                for at, name in enumerate(self.task.classes)
            }
        return None, metrics

    def unseen_metrics(self, unseen: Scored) -> Metrics:
        return {"unseen_rmse": _errors(unseen)["rmse"] if len(unseen.labels) else None}

    def mistakes(self, scored: Scored) -> Tensor:
        return self.right(scored).argsort(stable=True)

    def strata(self, scored: Scored, examples: Examples) -> Tensor:
        return examples.strata()

    @property
    def _spread(self) -> Tensor:
        return self.model.get_buffer("target_spread")


def _errors(scored: Scored) -> dict[str, float | None]:
    """With several targets, each figure is the mean of theirs."""
    from sklearn.metrics import mean_absolute_error, r2_score, root_mean_squared_error

    pair = scored.labels.double().numpy(), scored.scores.double().numpy()
    r2 = r2_score(*pair, force_finite=False) if scored.labels.diff(dim=0).any() else math.nan
    return {
        "rmse": float(root_mean_squared_error(*pair)),
        "mae": float(mean_absolute_error(*pair)),
        "r2": float(r2) if math.isfinite(r2) else None,
    }
