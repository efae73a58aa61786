"""Cross-validation: a run for each fold of the training data, and perhaps one on all of it."""

import csv
import dataclasses
import io
import itertools
import json
import logging
import statistics
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.spreadsheets import cell
from capskit.data.copies import grouped_with_copies
from capskit.data.examples import Examples, Splits
from capskit.data.order import folds_of, shuffled
from capskit.models.base import Model, reads_labels
from capskit.models.registry import MODELS
from capskit.objectives.classes import wilson_interval
from capskit.objectives.scored import Scored
from capskit.runs import processes
from capskit.runs.evaluate import prepare_for_scoring
from capskit.runs.scoring import score
from capskit.runs.storage import files, folder
from capskit.runs.training import single_run
from capskit.runs.training.single_run import Job
from capskit.runs.training.splits import usable_splits

log = logging.getLogger(__name__)

Folds = Annotated[int, Field(ge=2, le=1000)]

_COUNTS = ("wrong", "seen")  # these metrics add up over the folds
_REFIT_SAMPLE = 500  # training examples that the last run is scored on as it goes


def cross_validate(
    job: Job, splits: Splits, out: Path, count: int, refit: bool, resume: bool, overwrite: bool
) -> dict[str, Any]:
    """`out` is reserved. It gets a folder for each fold, and is itself the run of the `refit`."""
    splits = usable_splits(MODELS.named(job.model), splits)
    require_foldable(MODELS.named(job.model), splits["train"])
    if not refit and job.test is not None:
        raise CapskitError(f"The folds score no other data; add {option('refit', True)} for that.")
    data = grouped_with_copies(splits["train"])
    folds = folds_of(data, count, job.asked.seed or 0)
    if overwrite:  # or resuming might take the later folds from the earlier experiment
        processes.from_first(lambda: folder.remove_folds(out))
        processes.from_first(lambda: folder.remove_run(out))
    processes.from_first(lambda: _keep_options(job, count, out / folder.FOLD_OPTIONS, resume))
    results, scored, rows = [], [], dict[int, list[object]]()
    of_folds = dataclasses.replace(job, test=None, no_test=False)
    for number, (rest, own) in enumerate(folds, 1):
        log.info("Fold %d of %d.", number, count)
        path, parts = (
            folder.of_fold(out, number),
            {"train": data.take(rest), "test": data.take(own)},
        )
        goes_on = resume and (number == 1 or (path / folder.RESUME).is_file())
        with folder.reserve(path, "", goes_on, overwrite=False) as run:
            state, parts = single_run.begin(of_folds, {**splits, **parts}, run, goes_on)
            results.append(single_run.finish(of_folds, state, parts, run))
        model = state.model
        scored.append(score(model, prepare_for_scoring(model, parts["test"], "test", log.debug)))
        rows |= dict(
            zip(own.tolist(), _rows(model, parts["test"], scored[-1], number), strict=True)
        )

    result = _summary(results) | {"predictions": str(out / folder.PREDICTIONS)}
    _write_table(out / folder.PREDICTIONS, [_headings(model), *(rows[at] for at in sorted(rows))])
    if refit:
        log.info("The last run trains on all %s examples.", f"{len(data):,}")
        result["refit"] = _refit(job, splits, out, resume, scored)
    files.write_atomically(out / folder.FOLDS, json.dumps(result, indent=1).encode())
    return result


def _keep_options(job: Job, count: int, path: Path, resume: bool) -> None:
    """A fold that has not begun is built from the options, so they must stay as they were."""
    asked = job.asked
    options = {
        "folds": count,
        "model": job.model,
        "seed": asked.seed or 0,
        "init": asked.parent and "given",
        **dataclasses.asdict(asked.budget),
        **job.reading.options(),
        **asked.settings,
    }
    given = {name: str(value) for name, value in options.items() if value is not None}
    if not resume:
        files.write_atomically(path, json.dumps(given).encode())
    elif path.is_file():
        with files.parsing(path):
            began = json.loads(path.read_text())
        if changed := [name for name in began | given if began.get(name) != given.get(name)]:
            before = ", ".join(f"{name} {began.get(name, 'left out')}" for name in changed)
            raise CapskitError(
                f"The cross-validation in {path.parent} began with {before}. Repeat its options, "
                "so that all folds are trained alike."
            )


def require_foldable(model_class: type[Model], training: Examples) -> None:
    if not reads_labels(model_class) or training.kind == "scene":
        raise CapskitError(f"{option('folds')} is for classification and regression.")


def _refit(
    job: Job, splits: Splits, out: Path, resume: bool, of_folds: list[Scored]
) -> dict[str, Any] | None:
    """Gives the result on the test split, if one is scored.

    Nothing is held out, so the out-of-fold answers fit its thresholds and probabilities, and it has
    no novelty unless the data brings a validation split.
    """
    whole = "validation" not in splits
    if whole:
        log.info("Nothing is held out, so its validation figures are on training examples.")
        splits = {**splits, "validation": shuffled(splits["train"], 0, _REFIT_SAMPLE)}
        asked = dataclasses.replace(job.asked, settings={**job.asked.settings, "keep": "last"})
        scores, guesses, labels = map(torch.cat, zip(*(each[:3] for each in of_folds), strict=True))
        answers = Scored(scores, guesses, labels, None, {})
        job = dataclasses.replace(job, asked=asked, out_of_fold=answers)
    state, splits = single_run.begin(job, splits, out, resume and (out / folder.RESUME).is_file())
    result = single_run.finish(job, state, splits, out)
    return None if whole and "test" not in splits else result


def _summary(results: list[dict[str, Any]]) -> dict[str, Any]:
    """The means of the folds' figures."""
    metrics: dict[str, Any] = {}
    for name in dict.fromkeys(name for each in results for name in each["metrics"]):
        # In a fold without copies, the figure on unseen examples is the plain one.
        figures = [{"accuracy": each["accuracy"], **each["metrics"]} for each in results]
        found = [each.get(name, each.get(name.removeprefix("unseen_"))) for each in figures]
        if numbers := [each for each in found if isinstance(each, int | float)]:
            metrics[name] = sum(numbers) if name in _COUNTS else statistics.fmean(numbers)
    count, accuracy = sum(each["examples"] for each in results), None
    if results[0]["accuracy"] is not None:
        accuracy = statistics.fmean(each["accuracy"] for each in results)
        metrics["accuracy_interval"] = wilson_interval(count - metrics["wrong"], count)
    return {
        "split": "folds",
        "accuracy": accuracy,
        "examples": count,
        "metrics": metrics,
        "folds": results,
    }


def _headings(model: Model) -> list[object]:
    if model.task.objective == "regression":
        names = [f"{role}_{name}" for role in ("true", "value") for name in model.classes]
    else:
        names = ["true", "label", *(f"probability_{name}" for name in model.classes)]
    return ["input", "fold", *map(cell, names)]


def _rows(model: Model, examples: Examples, scored: Scored, fold: int) -> list[list[object]]:
    def spelt(label: Tensor) -> str:
        names = itertools.compress(model.classes, label) if label.ndim else [model.classes[label]]
        return cell("|".join(names))

    if (chances := model.objective.probabilities(scored.scores)) is None:
        columns = [
            [f"{it:.7g}" for it in row] for row in torch.cat([scored.labels, scored.scores], 1)
        ]
    else:
        columns = [
            [spelt(true), spelt(given), *(f"{each:.6f}" for each in row)]
            for true, given, row in zip(
                scored.labels, scored.guesses, chances.tolist(), strict=True
            )
        ]
    names = examples.shown_names("train")
    return [[cell(name), fold, *row] for name, row in zip(names, columns, strict=True)]


def _write_table(path: Path, rows: list[list[object]]) -> None:
    csv.writer(content := io.StringIO(), lineterminator="\n").writerows(rows)
    files.write_atomically(path, content.getvalue().encode())
