"""Scoring a model on labelled data."""

import functools
from typing import Any

from capskit.data.examples import Examples, split_to_score
from capskit.data.order import shuffled
from capskit.data.readers.reading import Names, ReadOptions
from capskit.data.sources import Data, Source, read_data
from capskit.kernels import dispatch
from capskit.models.base import Model, reading_for
from capskit.objectives.scored import Scored
from capskit.runs import processes
from capskit.runs.devices import choose_device
from capskit.runs.scoring import score
from capskit.runs.storage import checkpoint
from capskit.runs.storage.seen import Seen
from capskit.runs.unseen import Unseen

_PROBE_EXAMPLES = 10_000


def evaluate(
    run: checkpoint.Run,
    data: Data,
    *,
    masks: Source | None = None,
    unlabelled: int | str | None = None,
    label_column: Names | None = None,
    input_column: Names | None = None,
    ignore: Names = (),
    encoding: str | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
    set: checkpoint.Settings | None = None,
    device: str = "auto",
    backend: str | None = None,
) -> dict[str, Any]:
    """Scores a run or a model on the test split of `data`, or on all of it if it has none.

    Returns `split`, `accuracy` (0 to 1; None without labels or classes), `examples` and `metrics`.
    Examples that the run has seen, and their near-copies, are left out; the metrics `seen` and
    `seen_pairs` tell of them. If it was trained on all, the `split` is "training". The options for
    reading are those of `train`; by default, data is read as it was for training. `set` is as
    in `load`.
    """
    asked = ReadOptions.among(locals())
    model = checkpoint.opened(run, set).to(where := choose_device(device))
    splits = read_data(data, reading_for(model, asked))
    split, examples = split_to_score(splits)
    with processes.joined(where), dispatch.backend(backend):
        unseen = Unseen.among(model, Seen.beside(model.origin), examples, split)
        return result_of(model, unseen, splits.get("train") if split != "all" else None)


def result_of(model: Model, unseen: Unseen, training: Examples | None) -> dict[str, Any]:
    """What `evaluate` gives. An objective may fit a linear probe on `training`."""
    split, prepared, overlap = unseen

    def score_sample(examples: Examples) -> Scored:
        sample = shuffled(examples, 0, _PROBE_EXAMPLES).relabelled(prepared.classes)
        return score(model, model.input.prepare(sample))

    probe = None
    if training and training.classes and training.objective == prepared.objective:
        probe = functools.partial(score_sample, training)
    objective, scored = model.objective_for(prepared), score(model, prepared)
    accuracy, metrics = objective.metrics(scored, probe)
    if overlap and metrics:
        metrics |= objective.unseen_metrics(split, accuracy, metrics)
    metrics |= objective.further_metrics(split, prepared, functools.partial(score, model))
    metrics = {**metrics, **overlap, **scored.mean_measures, "loss": scored.loss}
    return {"split": split, "accuracy": accuracy, "examples": len(prepared), "metrics": metrics}
