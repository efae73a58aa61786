"""Scoring a model on labelled data."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capskit.core.errors import CapskitError, some
from capskit.data.examples import UNKNOWN, Examples, split_to_score
from capskit.data.sources import Source, read_data
from capskit.models.base import Model
from capskit.runs.checkpoint import Checkpoint
from capskit.runs.devices import choose_device

log = logging.getLogger(__name__)

SCORING_BATCH = 128


class Scored(NamedTuple):
    scores: Tensor  # (examples, classes)
    labels: Tensor  # (examples,)
    loss: float | None  # None where some label is unknown to the model

    @property
    def wrong(self) -> int:
        return int((self.scores.argmax(1) != self.labels).sum())

    @property
    def accuracy(self) -> float:
        return (len(self.labels) - self.wrong) / len(self.labels)

    def summary(self, split: str) -> dict[str, Any]:
        count = len(self.labels)
        metrics = {"error": self.wrong / count, "wrong": self.wrong, "loss": self.loss}
        return {"split": split, "accuracy": self.accuracy, "examples": count, "metrics": metrics}


def evaluate(run: Source, data: Source, *, device: str = "auto") -> dict[str, Any]:
    """Scores a run on the test split of `data`, or on all of it if it has no splits.

    Returns `split`, `accuracy` (0 to 1), `examples` and `metrics`. Warns if the model was trained
    on any of those examples.
    """
    checkpoint = Checkpoint.read(run)
    checkpoint.model.to(choose_device(device))
    split, examples = split_to_score(read_data(data))
    return score(checkpoint.model, admit(checkpoint, examples, split)).summary(split)


def admit(checkpoint: Checkpoint, examples: Examples, split: str) -> Examples:
    """Held-out examples in the model's image shape and class order, with warnings about them."""
    classes = checkpoint.model.classes
    known = some(map(repr, classes))
    positions = {str(index): name for index, name in enumerate(classes)}
    if positions.keys() >= set(examples.classes) and not any(map(str.isdigit, classes)):
        log.info("Reading the labels 0, 1, ... as the model's classes: %s.", known)
        examples = dataclasses.replace(
            examples, classes=tuple(map(positions.__getitem__, examples.classes))
        )
    if unknown := [name for name in examples.classes if name not in classes]:
        problem = f"has labels that the model lacks: {some(map(repr, unknown))}. It knows {known}"
        if len(unknown) == len(examples.classes):
            raise CapskitError(f"The data to score only {problem}. Give data with those labels.")
        log.warning("The data to score (%s) %s. Those examples count as wrong.", split, problem)
    if seen := int(torch.isin(examples.fingerprints(), checkpoint.trained_on).sum()):
        log.warning(
            "The model was trained on %s of the %s examples to score (%s), which flatters it.",
            *(f"{seen:,}", f"{len(examples):,}", split),
        )
    return checkpoint.preprocessing.conform(examples.relabelled(classes))


@torch.no_grad()
def score(model: Model, examples: Examples, enough: Callable[[], bool] = lambda: False) -> Scored:
    """Scores `examples` in eval mode and in order, until they end or `enough` says so."""
    model.eval()
    labelled = bool((examples.labels != UNKNOWN).all())
    pieces, loss = [], 0.0
    for x, target in examples.batches(SCORING_BATCH, next(model.parameters()).device):
        output = model(x, target=target if labelled else None)
        pieces.append(output.scores.cpu())
        loss += float(output.loss) * len(x) if labelled else 0
        if enough():
            break
    scores = torch.cat(pieces)
    return Scored(scores, examples.labels[: len(scores)], loss / len(scores) if labelled else None)
