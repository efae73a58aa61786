"""Do capsules help on this data?"""

import dataclasses
import json
import logging
import math
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from capskit.core.errors import CapskitError, option
from capskit.core.settings import convert_option
from capskit.data.copies import grouped_with_copies
from capskit.data.examples import Splits, split_to_score
from capskit.data.order import folds_of
from capskit.data.readers.reading import Kind, Reading, Size, TaskName, parse_size
from capskit.data.sources import Data, Source, read_data, read_training_data
from capskit.experiments.compare.contest import run_contest
from capskit.experiments.compare.contestants import as_json, contestants
from capskit.experiments.info import machine
from capskit.experiments.plan import Plan, reserve
from capskit.experiments.splits import with_test
from capskit.experiments.trial import Trial
from capskit.kernels import dispatch
from capskit.models.base import Model, finds_objects
from capskit.models.registry import DEFAULT_MODELS, MODELS
from capskit.reporting.figures.results import comparison
from capskit.reporting.figures.style import save
from capskit.routing import Routing
from capskit.runs.budget import Budget
from capskit.runs.devices import choose_device
from capskit.runs.storage import files, folder
from capskit.runs.training import request
from capskit.runs.training.cross_validation import Folds, require_foldable
from capskit.runs.training.loop import Progress
from capskit.runs.training.splits import usable_splits

log = logging.getLogger(__name__)

_AN_OBJECT = "(given in Python)"
_SEEDS, _MINUTES = 3, 1
_FEWEST_EPOCHS, _MOST_EPOCHS, _EXAMPLES_SEEN = 8, 60, 10_000


def compare(
    data: Data,
    *,
    model: str | None = None,
    routing: str | Routing | Sequence[str | Routing] | None = None,
    out: Source | None = None,
    test: Data | None = None,
    seeds: int | None = None,
    fractions: str | Sequence[float] | None = None,
    epochs: int | None = None,
    minutes: float | None = None,
    task: TaskName | None = None,
    folds: int | None = None,
    group_column: str | None = None,
    group_pattern: str | None = None,
    kind: Kind | None = None,
    size: Size | None = None,
    label_column: str | None = None,
    input_column: str | None = None,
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

    All get the same splits, seeds, augmentation and budget. Options that are not listed here are
    those of `train`; the budget is that of each run. "geometric" meets its own form without routing
    and "cnn-detector", and its accuracy is the share of the objects in test scenes that it finds.

    Args:
        routing: the routings to compare, or their names. The verdict is on the first.
        out: gets a folder for each run, compare.json and compare.png.
        seeds: how many runs of each model, from `seed` on; by default 3.
        fractions: also train on these shares of the training data, for as many steps.
        folds: test on each of so many folds of the training data in turn, for every seed.
        set: settings, each for those models that have it.

    Returns:
        `models`, with each one's figures; the first one's `differences` from the others; the
        `verdict` as a sentence; and the path of the `figure`.
    """
    columns = label_column, input_column, label_separator, encoding, header, skip_bad
    asked_reading = Reading(kind, parse_size(size), *columns, task, group_column, group_pattern)
    named = isinstance(test, str | os.PathLike)
    options: dict[str, Any] = {
        "seed": convert_option("seed", seed, request.Seed | None),
        "seeds": convert_option("seeds", seeds, int | None),
        "model": model,
        "routing": _routings(routing),
        "fractions": convert_option("fractions", fractions, tuple[float, ...] | None),
        "set": {key: as_json(value) for key, value in set.items()} if set else None,
        "test": str(test) if named else None if test is None else _AN_OBJECT,
        "reading": asked_reading.options() or None,
        "folds": convert_option("folds", folds, Folds | None),
    }
    asked = Plan("compare", Budget.of(epochs, minutes), options)
    base_name = request.base_name(data, "compare")
    if options["seeds"] is not None and options["seeds"] < 2:
        raise CapskitError(
            f"{option('seeds')} must be 2 or more: one cannot show how much of a result is luck."
        )
    if not all(0 < each < 1 for each in options["fractions"] or ()):
        raise CapskitError(f"{option('fractions')} takes shares between 0 and 1, such as 0.1,0.3.")
    if folds and test is not None:
        raise CapskitError(f"The folds are the test data; leave out {option('test')}.")
    if resume:  # the data must be read as it was
        options = dict(asked.over(Plan.read(folder.given(out or folder.newest(base_name)))).options)
        if test is None and options["test"] == _AN_OBJECT:
            raise CapskitError("This comparison began with test data; give that again.")
        test = options["test"] if test is None else test
    reading = request.reading(Reading(**options["reading"] or {}), options["model"], None, None)
    splits = read_training_data(data, reading)
    first = splits["train"]
    if first.numeric and len(first.classes) == 1:
        log.warning(
            "One target has one capsule, so the last layer has nothing to route, and its routings "
            "are all alike. For images, the setting hidden_capsules adds a layer that does route."
        )
    if test is not None:
        splits["test"] = split_to_score(read_data(test, reading.after(first)))[1]
        if not splits["test"].classes:
            raise CapskitError(f"The {option('test')} data has no labels.")
    passes = min(max(math.ceil(_EXAMPLES_SEEN / len(first)), _FEWEST_EPOCHS), _MOST_EPOCHS)
    usual = {"seed": 0, "seeds": _SEEDS, "model": DEFAULT_MODELS[first.kind]}
    usual["copies_together"] = first.kind != "scene"
    # A detector's scenes are new at every step, so only time limits it.
    searches = finds_objects(MODELS.named(options["model"] or DEFAULT_MODELS[first.kind]))
    budget = Budget(None if searches else passes, _MINUTES)
    default = Plan("compare", budget, dict.fromkeys(options) | usual)

    with reserve(out, base_name, asked, default, resume) as (root, plan), dispatch.backend(backend):
        chosen, model_class = plan.options, MODELS.named(plan.options["model"])
        rivals = contestants(chosen["model"], chosen["routing"] or (), chosen["set"] or {})
        splits = usable_splits(model_class, splits)
        if chosen.get("copies_together"):  # comparisons of release 0.1.0 resume without that
            splits = {**splits, "train": grouped_with_copies(splits["train"])}
        rounds = _rounds(model_class, splits, chosen.get("folds"), chosen["seed"])
        trial = Trial(
            "", rounds[0], root, plan.budget, chosen["seed"], device, progress, size=reading.size
        )
        result = run_contest(trial, rounds, rivals, chosen["seeds"], chosen["fractions"] or ())
        result = {"model": chosen["model"], "budget": dataclasses.asdict(plan.budget), **result}
        result |= {
            "figure": save(comparison(result), root / "compare.png"),
            "machine": machine(choose_device(device)),
        }
        files.write_atomically(root / "compare.json", json.dumps(result, indent=1).encode())
    return result


def _rounds(model_class: type[Model], splits: Splits, folds: int | None, seed: int) -> list[Splits]:
    """The splits of each fold; without folds there is one round."""
    if not folds:
        return [with_test(splits, seed)]
    require_foldable(model_class, data := splits["train"])
    return [
        {**splits, "train": data.take(rest), "test": data.take(own)}
        for rest, own in folds_of(data, folds, seed)
    ]


def _routings(routing: object) -> list[Any] | None:
    if routing is None or isinstance(routing, str):
        return convert_option("routing", routing, list[str] | None)
    return [as_json(each) for each in (routing if isinstance(routing, Iterable) else [routing])]
