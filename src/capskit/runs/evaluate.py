"""Scoring a model on labelled data."""

import dataclasses
import logging
from typing import Any

import torch

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits, split_to_score
from capskit.data.order import shuffled
from capskit.data.readers.reading import MarkUse, Reading
from capskit.data.sources import Data, read_data
from capskit.kernels import dispatch
from capskit.models.base import Model, finds_objects
from capskit.objectives.base import Warn
from capskit.objectives.scored import Scored
from capskit.runs import processes
from capskit.runs.devices import choose_device
from capskit.runs.overlap import Overlap
from capskit.runs.scoring import score
from capskit.runs.storage import checkpoint
from capskit.runs.storage.seen import Seen

log = logging.getLogger(__name__)

_PROBE_EXAMPLES = 10_000


def evaluate(
    run: checkpoint.Run,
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
    """Scores a run or a model on the test split of `data`, or on all of it if it has none.

    Returns `split`, `accuracy` (0 to 1; None without labels or classes), `examples` and `metrics`.
    If the model has seen some of those examples, or near-copies of them, the metrics also have
    `seen`, `seen_pairs` and `unseen_accuracy`. The options for reading are those of
    `train`; by default, data is read as it was for training.
    """
    model = checkpoint.opened(run).to(where := choose_device(device))
    reading = Reading.for_scoring(label_column, input_column, encoding, header, skip_bad)
    splits = read_for(model, data, reading)
    split, examples = split_to_score(splits)
    training = splits.get("train") if split != "all" else None
    with processes.joined(where), dispatch.backend(backend):
        prepared = prepare_for_scoring(model, examples, split)
        overlap = Overlap.of(model, Seen.read(checkpoint.run_folder_of(run)), examples, split)
        return score_split(model, prepared, split, training, overlap)


def read_for(model: Model, data: Data, asked: Reading) -> Splits:
    """More data, read as the model's training data was."""
    asked = dataclasses.replace(asked, marks=_use_of_marks(model))
    return read_data(data, asked.for_model(model.preprocessing, model.label_names))


def _use_of_marks(model: Model) -> MarkUse:
    return "always" if finds_objects(type(model)) else "never"


def prepare_for_scoring(
    model: Model, examples: Examples, split: str, warn: Warn = log.warning
) -> Examples:
    """Held-out examples in the model's input shape and class order, with warnings about them."""
    searched = examples.kind == "scene" and finds_objects(type(model))
    if examples.kind != model.preprocessing.kind and not searched:
        raise CapskitError(
            f"The model was trained on {model.preprocessing.kind} data, but the data to score "
            f"({split}) is {examples.kind} data."
        )
    examples = model.objective_for(examples).encode(examples, split, warn)
    if seen := int(torch.isin(examples.fingerprints(), model.trained_on).sum()):
        warn(
            f"The model was trained on {seen:,} of the {len(examples):,} examples to score "
            f"({split}), so it may look better than it is."
        )
    return model.preprocessing.conform(examples)


def score_split(
    model: Model, prepared: Examples, split: str, training: Examples | None, overlap: Overlap
) -> dict[str, Any]:
    """What `evaluate` gives. An objective may fit a linear probe on `training`."""

    def score_training() -> Scored | None:
        if not (training and training.classes) or training.multi_label:
            return None
        sample = shuffled(training, 0, _PROBE_EXAMPLES).relabelled(prepared.classes)
        return score(model, model.preprocessing.conform(sample))

    scored, accuracy, metrics = score(model, prepared), None, dict[str, Any]()
    if prepared.classes or not model.objective.supervised:
        accuracy, metrics = model.objective_for(prepared).metrics(scored, score_training)
    metrics |= overlap.metrics(model, scored, bool(prepared.classes) and prepared.kind != "scene")
    metrics = {**metrics, **scored.mean_measures, "loss": scored.loss}
    return {"split": split, "accuracy": accuracy, "examples": len(prepared), "metrics": metrics}
