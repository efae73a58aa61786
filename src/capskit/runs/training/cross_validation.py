"""Cross-validation: a run for each fold of the training data, and perhaps one on all of it."""

import csv
import dataclasses
import io
import json
import logging
import statistics
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from capskit.core.errors import CapskitError, option
from capskit.core.spreadsheets import cell
from capskit.data.copies import grouped_with_copies
from capskit.data.examples import Splits
from capskit.data.order import folds_of
from capskit.models.base import Model
from capskit.models.registry import MODELS, objective_for_data
from capskit.objectives.scored import Scored
from capskit.runs import processes
from capskit.runs.budget import Budget
from capskit.runs.scoring import score
from capskit.runs.storage import files, folder
from capskit.runs.storage.agenda import Agenda
from capskit.runs.training.options import Options
from capskit.runs.training.plan import plan, refuse
from capskit.runs.training.single_run import carry_out, carry_out_below
from capskit.runs.unseen import prepare_for_scoring

log = logging.getLogger(__name__)

Folds = Annotated[int, Field(ge=2, le=1000)]


def splits_by_fold(name: str, data: Splits, count: int, seed: int, agenda: Agenda) -> list[Splits]:
    """For the model of that name. Each fold is the "test" split of one."""
    refuse(objective_for_data(MODELS.named(name), data["train"]).refuses, {"folds": count})
    examples = grouped_with_copies(data["train"], agenda.copies)
    folds = folds_of(examples, count, seed)
    examples = dataclasses.replace(examples, folds=None)  # a whole fold is too much to validate on
    parts = ({"train": examples.take(rest), "test": examples.take(own)} for rest, own in folds)
    return [data | each for each in parts]


def cross_validate(
    options: Options, data: Splits, out: Path, count: int, refit: bool, resume: bool
) -> dict[str, Any]:
    """`out` is reserved. It gets a folder for each fold, and is itself the run of the `refit`."""
    if not refit and options.test is not None:
        raise CapskitError(f"The folds score no other data; add {option('refit', True)} for that.")
    name, seed = str(options.model), options.seed or 0
    data = objective_for_data(MODELS.named(name), data["train"]).usable(data)
    asked = processes.from_first(lambda: _agenda(options, count, out, resume))
    agenda = processes.from_first(lambda: asked.with_copies_in(data["train"]))

    def has_begun(run: Path) -> bool:
        return processes.from_first(lambda: resume and (run / folder.RESUME).is_file())

    of_folds, plans = dataclasses.replace(options, test=None, no_test=False), []
    for number, splits in enumerate(splits_by_fold(name, data, count, seed, agenda), 1):
        run = folder.of_fold(out, number)
        plans.append(plan(of_folds, splits, run, has_begun(run)))
    last = plan(options, data, out, has_begun(out), hold_out=False) if refit else None

    def clear_up() -> None:  # or resuming might take the later folds from an earlier run
        if not resume:
            folder.remove_folds(out, spared=plans[0].folder)
            folder.remove_run(out)
        agenda.write(out / folder.FOLD_OPTIONS)

    results, pieces = [], []
    for number, each in enumerate(plans, 1):
        log.info("Fold %d of %d.", number, count)
        model, result = carry_out_below(each, clear_up) if number == 1 else carry_out_below(each)
        scored = score(model, prepare_for_scoring(model, each.data["test"], "test", log.debug))
        results.append(result)
        pieces.append((scored, model.objective.table_of(scored)))
    places = torch.cat([data["train"].places_of(each.data["test"]) for each in plans]).tolist()
    tables = [table for _, table in pieces]
    _write_answers(out / folder.PREDICTIONS, data["train"].shown_names("train"), places, tables)
    result = _summary(model, results) | {"predictions": str(out / folder.PREDICTIONS)}
    if last:
        log.info("The last run trains on all %s examples.", f"{len(data['train']):,}")
        refitted = carry_out(last, out_of_fold=Scored.joined([scored for scored, _ in pieces]))[1]
        result["refit"] = refitted if last.data.keys() - {"train"} else None
    files.write_atomically(out / folder.FOLDS, json.dumps(result, indent=1).encode())
    return result


def _agenda(options: Options, count: int, out: Path, resume: bool) -> Agenda:
    """A fold that has not begun is planned from the options, so they must all be repeated."""
    chosen = {
        "folds": count,
        "model": options.model,
        "seed": options.seed or 0,
        "init": options.parent and "given",
        **dataclasses.asdict(options.budget),
        **options.reading.choices(),
        **options.settings,
    }
    chosen.pop("ignore", None)  # each fold checks the data that this leaves
    given = {name: str(value) for name, value in chosen.items() if value is not None}
    if not resume:
        return Agenda("cross-validation", Budget(), given)
    left_out = dict.fromkeys(Agenda.read(out / folder.FOLD_OPTIONS).options, "that left out")
    remedy = "Repeat its options, so that all folds are trained alike."
    asked = Agenda("cross-validation", Budget(), left_out | given)
    return asked.resumed(out / folder.FOLD_OPTIONS, remedy)


def _summary(model: Model, results: list[dict[str, Any]]) -> dict[str, Any]:
    """The means of the folds' figures. With `init`, a fold may have only trained examples."""
    split = "training" if any(each["split"] == "training" for each in results) else "folds"
    accuracies = [each["accuracy"] for each in results]
    accuracy = None if None in accuracies else statistics.fmean(accuracies)
    metrics = model.objective.over_folds(results)
    if "seen" in metrics:
        metrics |= model.objective.unseen_metrics(split, accuracy, metrics)
    return {
        "split": split,
        "accuracy": accuracy,
        "examples": sum(each["examples"] for each in results),
        "metrics": metrics,
        "folds": results,
    }


def _write_answers(
    path: Path, names: list[str], places: list[int], tables: list[list[list[str]]]
) -> None:
    """Each fold's table begins with its headings. `places` are those of all their other rows."""
    rows = [[str(fold), *row] for fold, table in enumerate(tables, 1) for row in table[1:]]
    lines = [["input", "fold", *tables[0][0]]]
    lines += [[names[place], *row] for place, row in sorted(zip(places, rows, strict=True))]
    content = io.StringIO()
    csv.writer(content, lineterminator="\n").writerows(map(cell, line) for line in lines)
    files.write_atomically(path, content.getvalue().encode())
