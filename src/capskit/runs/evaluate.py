"""Scoring a model on labelled data."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any

import torch

from capskit.core.errors import CapskitError, some
from capskit.core.task import Task
from capskit.data.examples import Examples, split_to_score
from capskit.data.readers.reading import Reading
from capskit.data.sources import Data, Source, read_data
from capskit.kernels import dispatch
from capskit.models import registry
from capskit.models.base import Model
from capskit.runs import processes
from capskit.runs.devices import choose_device
from capskit.runs.metrics import assess, probe_sample
from capskit.runs.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)

Warn = Callable[[str], None]


def evaluate(
    run: Source,
    data: Data,
    *,
    label_column: str | None = None,
    input_column: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
    device: str = "auto",
    backend: str | None = None,
) -> dict[str, Any]:
    """Scores a run on the test split of `data`, or on all of it if it has no splits.

    Returns `split`, `accuracy` (0 to 1; None without labels or classes), `examples` and `metrics`.
    Warns if the model was trained on any of those examples. The options for reading are those of
    `train`; by default, data is read as it was for training.
    """
    checkpoint, where = Checkpoint.read(run), choose_device(device)
    checkpoint.model.to(where)
    reading = Reading(
        label_column=label_column,
        input_column=input_column,
        encoding=encoding,
        skip_bad=skip_bad,
        header=header,
    )
    splits = read_data(data, checkpoint.reading(reading))
    split, examples = split_to_score(splits)
    training = splits.get("train") if split != "all" else None
    with processes.joined(where), dispatch.backend(backend):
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
    if examples.kind not in model.takes:
        fitting = [name for name, kind in registry.MODELS.items() if examples.kind in kind.takes]
        raise CapskitError(
            f"This model takes {' or '.join(model.takes)} data, but the data is "
            f"{examples.kind} data. For that there is --model {', '.join(fitting)}."
        )


def admit(
    checkpoint: Checkpoint, examples: Examples, split: str, warn: Warn = log.warning
) -> Examples:
    """Held-out examples in the model's input shape and class order, with warnings about them."""
    if examples.kind != checkpoint.preprocessing.kind:
        raise CapskitError(
            f"The model was trained on {checkpoint.preprocessing.kind} data, but the data to score "
            f"({split}) is {examples.kind} data."
        )
    if checkpoint.model.learns == "classes" and examples.classes:
        examples = _in_class_order(examples, checkpoint.model.task, split, warn)
    if seen := int(torch.isin(examples.fingerprints(), checkpoint.trained_on).sum()):
        warn(
            f"The model was trained on {seen:,} of the {len(examples):,} examples to score "
            f"({split}), which flatters it."
        )
    return checkpoint.preprocessing.conform(examples)


def _in_class_order(examples: Examples, task: Task, split: str, warn: Warn) -> Examples:
    if examples.several and not task.several:
        raise CapskitError(
            f"The model gives one label, but the data to score ({split}) has several."
        )
    classes = task.classes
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
        effect = "Those labels are left out" if task.several else "Those examples count as wrong"
        warn(f"The data to score ({split}) {problem}. {effect}.")
    return examples.relabelled(classes, task.several)
