"""Scoring a model on labelled data."""

import dataclasses
import logging
from typing import Any

import torch

from capskit.core.errors import CapskitError, some
from capskit.data.examples import Examples, split_to_score
from capskit.data.sources import Source, read_data
from capskit.models import registry
from capskit.models.base import Model
from capskit.runs.checkpoint import Checkpoint
from capskit.runs.devices import choose_device
from capskit.runs.metrics import assess, probe_sample

log = logging.getLogger(__name__)


def evaluate(run: Source, data: Source, *, device: str = "auto") -> dict[str, Any]:
    """Scores a run on the test split of `data`, or on all of it if it has no splits.

    Returns `split`, `accuracy` (0 to 1; None without labels or classes), `examples` and `metrics`.
    Warns if the model was trained on any of those examples.
    """
    checkpoint = Checkpoint.read(run)
    checkpoint.model.to(choose_device(device))
    splits = read_data(data)
    split, examples = split_to_score(splits)
    training = splits.get("train") if split != "all" else None
    return report(checkpoint, admit(checkpoint, examples, split), split, training)


def report(
    checkpoint: Checkpoint, admitted: Examples, split: str, training: Examples | None
) -> dict[str, Any]:
    """What `evaluate` gives. `training` is for the linear probe of a model that clusters."""
    sample = probe_sample(training) if training and checkpoint.model.learns == "clusters" else None
    return assess(
        checkpoint.model, admitted, split, sample and checkpoint.preprocessing.conform(sample)
    )


def require_kind(model: type[Model], examples: Examples) -> None:
    if examples.kind != model.takes:
        fitting = [name for name, kind in registry.MODELS.items() if kind.takes == examples.kind]
        raise CapskitError(
            f"This model takes {model.takes} data, but the data is {examples.kind} data. For that "
            f"there is --model {', '.join(fitting)}."
        )


def admit(checkpoint: Checkpoint, examples: Examples, split: str) -> Examples:
    """Held-out examples in the model's image shape and class order, with warnings about them."""
    require_kind(type(checkpoint.model), examples)
    if checkpoint.model.learns == "classes" and examples.classes:
        examples = _in_class_order(examples, checkpoint.model.classes, split)
    if seen := int(torch.isin(examples.fingerprints(), checkpoint.trained_on).sum()):
        log.warning(
            "The model was trained on %s of the %s examples to score (%s), which flatters it.",
            *(f"{seen:,}", f"{len(examples):,}", split),
        )
    return checkpoint.preprocessing.conform(examples)


def _in_class_order(examples: Examples, classes: tuple[str, ...], split: str) -> Examples:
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
    return examples.relabelled(classes)
