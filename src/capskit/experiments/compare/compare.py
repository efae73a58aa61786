"""Do capsules help on this data?"""

import dataclasses
import json
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from capskit.core.errors import CapskitError, option
from capskit.core.settings import convert_option
from capskit.core.terminal import shown_in_notebooks
from capskit.data.copies import grouped_with_copies
from capskit.data.examples import Splits, split_to_score
from capskit.data.readers.reading import Kind, Names, ReadOptions, Size, Span, TaskName
from capskit.data.sources import Data, Source, read_data, read_training_data
from capskit.experiments.compare import paper_table
from capskit.experiments.compare.contest import default_budget, plan_contest, run_contest
from capskit.experiments.compare.contestants import as_json, contestants
from capskit.experiments.experiment_folder import AGENDA, reserve
from capskit.experiments.info import machine
from capskit.experiments.splits import with_test
from capskit.experiments.trial import Trial
from capskit.kernels import dispatch
from capskit.models.registry import MODELS, default_model, objective_for_data, training_reading
from capskit.reporting.figures.results import comparison
from capskit.routing import Routing
from capskit.runs.budget import Budget
from capskit.runs.devices import choose_device
from capskit.runs.storage import files
from capskit.runs.storage.agenda import Agenda
from capskit.runs.training.cross_validation import Folds, splits_by_fold
from capskit.runs.training.loop import Progress
from capskit.runs.training.options import Seed, base_name
from capskit.runs.training.splits import are_new

_AN_OBJECT = "(given in Python)"
_SEEDS = 3
Decibels = Annotated[float, Field(ge=-60, le=100)]


@shown_in_notebooks
def compare(
    data: Data,
    *,
    model: str | None = None,
    routing: str | Routing | Sequence[str | Routing] | None = None,
    out: Source | None = None,
    test: Data | None = None,
    seeds: int | None = None,
    fractions: str | Sequence[float] | None = None,
    noise: str | Sequence[float] | None = None,
    table: Source | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    clusters: int | None = None,
    task: TaskName | None = None,
    folds: int | None = None,
    group_column: str | None = None,
    group_pattern: str | None = None,
    kind: Kind | None = None,
    size: Size | None = None,
    window: Span | None = None,
    hop: Span | None = None,
    masks: Source | None = None,
    unlabelled: int | str | None = None,
    label_column: Names | None = None,
    input_column: Names | None = None,
    ignore: Names = (),
    label_separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
    set: Mapping[str, object] | None = None,
    seed: int | None = None,
    device: str = "auto",
    backend: str | None = None,
    resume: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> dict[str, Any]:
    """Trains a capsule model, the same with uniform routing, and a CNN, and gives a `verdict`.

    Signals, texts and tables also meet a classical model from scikit-learn.
    All get the same splits, seeds, augmentation and budget. Options that are not listed here are
    those of `train`; the budget is that of each run. "geometric" meets its own form without routing
    and "cnn-detector", and its accuracy is the share of the objects in test scenes that it finds.
    "scae" meets "cnn-clusterer" and fixed gradient histograms, and labels only score the clusters.

    Args:
        routing: the routings to compare, or their names. The verdict is on the first.
        out: gets a folder for each run, compare.json and compare.png.
        seeds: how many runs of each model, from `seed` on; by default 3.
        fractions: also train on these shares of the training data, for as many steps.
        noise: also test signals or images with white noise at these ratios, in decibels.
        table: a .csv, .md or .tex file for the figures' means and deviations over the seeds.
        folds: test on each of so many folds of the training data in turn, for every seed.
        set: settings, each for those models that have it.

    Returns:
        `models`, with each one's figures; the first one's `differences` from the others; the
        `verdict` in words; and the path of the `figure`.
    """
    asked_reading = ReadOptions.among(locals())
    named = isinstance(test, str | os.PathLike)
    options: dict[str, Any] = {
        "seed": convert_option("seed", seed, Seed | None),
        "seeds": convert_option("seeds", seeds, int | None),
        "model": model,
        "routing": _routings(routing),
        "fractions": convert_option("fractions", fractions, tuple[float, ...] | None),
        "set": {key: as_json(value) for key, value in set.items()} if set else None,
        "test": str(test) if named else None if test is None else _AN_OBJECT,
        "reading": asked_reading.given() or None,
        "clusters": convert_option("clusters", clusters, int | None),
        "folds": convert_option("folds", folds, Folds | None),
    }
    if options["seeds"] is not None and options["seeds"] < 2:
        raise CapskitError(
            f"{option('seeds')} must be 2 or more: one cannot show how much of a result is luck."
        )
    if not all(0 < each < 1 for each in options["fractions"] or ()):
        raise CapskitError(f"{option('fractions')} takes shares between 0 and 1, such as 0.1,0.3.")
    if folds and test is not None:
        raise CapskitError(f"The folds are the test data; leave out {option('test')}.")
    ratios = convert_option("noise", noise, tuple[Decibels, ...] | None)
    path = None if table is None else paper_table.checked_path(table).absolute()
    outputs = {"noise": ratios, "table": path and str(path)}  # these may change on resuming
    agenda = Agenda("compare", Budget.of(epochs, minutes), options)
    with reserve(out, base_name(data, "compare"), resume) as root, dispatch.backend(backend):
        if resume:
            agenda = agenda.resumed(root / AGENDA)
            if test is None and (test := agenda.options["test"]) == _AN_OBJECT:
                raise CapskitError("This comparison began with test data; give that again.")
        reading = ReadOptions(**agenda.options["reading"] or {})
        splits = _read(data, test, agenda.options["model"], reading)
        usual = {"seed": 0, "seeds": _SEEDS, "model": default_model(splits["train"])}
        agenda = agenda.over(dataclasses.replace(agenda, options={**agenda.options, **usual}))
        agenda = dataclasses.replace(agenda, options=outputs).over(agenda)
        chosen = (agenda := agenda.with_copies_in(splits["train"])).options
        rivals = contestants(chosen["model"], chosen["routing"] or (), chosen["set"] or {})
        rounds = _rounds(splits, agenda)
        trial = Trial(
            "", rounds[0], root, agenda.budget, chosen["seed"], device, progress, size=reading.size
        )
        trial = dataclasses.replace(trial, clusters=chosen.get("clusters"))
        if trial.budget == Budget():
            trial = dataclasses.replace(trial, budget=default_budget(trial, rivals[0]))
        entries = plan_contest(trial, rounds, rivals, chosen["seeds"], chosen["fractions"] or ())
        for decibels in chosen.get("noise") or ():  # refused now, and not after the time is spent
            entries[0].plan.spec.blueprint.input.with_noise(
                entries[0].test.take(slice(1)), decibels
            )
        dataclasses.replace(agenda, budget=trial.budget).write(root / AGENDA)
        result = {"model": chosen["model"], "budget": dataclasses.asdict(trial.budget)}
        result |= run_contest(trial, entries, rivals, chosen.get("noise") or ())
        result["figure"] = trial.save(comparison(result), "compare.png")
        result["machine"] = machine(choose_device(device))
        files.write_atomically(root / "compare.json", json.dumps(result, indent=1).encode())
        if chosen.get("table"):
            paper_table.write(result, Path(chosen["table"]))
            result["table"] = chosen["table"]
    return result


def _read(data: Data, test: Data | None, model: str | None, asked: ReadOptions) -> Splits:
    splits = read_training_data(data, reading := training_reading(model, {}, asked))
    if test is not None:
        splits["test"] = split_to_score(read_data(test, reading.after(splits["train"])))[1]
        if not splits["test"].classes:
            raise CapskitError(f"The {option('test')} data has no labels.")
    return splits


def _rounds(splits: Splits, agenda: Agenda) -> list[Splits]:
    """The splits of each fold; without folds there is one round."""
    model, seed = agenda.options["model"], agenda.options["seed"]
    splits = objective_for_data(MODELS.named(model), splits["train"]).usable(splits)
    if folds := agenda.options.get("folds"):
        return splits_by_fold(model, splits, folds, seed, agenda)
    training, (name, test) = splits["train"], split_to_score(splits)
    if name != "all":
        if not (new := are_new(test, training)).any():
            raise CapskitError(f"Every {name} example is also in the training data.")
        splits = {**splits, name: test.take(new.nonzero()[:, 0])}
    return [with_test({**splits, "train": grouped_with_copies(training, agenda.copies)}, seed)]


def _routings(routing: object) -> list[Any] | None:
    if routing is None or isinstance(routing, str):
        return convert_option("routing", routing, list[str] | None)
    return [as_json(each) for each in (routing if isinstance(routing, Iterable) else [routing])]
