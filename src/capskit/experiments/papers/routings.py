"""Every routing on one stem and one budget, beside uniform couplings."""

import dataclasses
import logging
import statistics
from typing import Any

import torch

from capskit.core.errors import CapskitError
from capskit.data.order import shuffled
from capskit.experiments.compare.verdict import accuracy_interval
from capskit.experiments.splits import with_test
from capskit.experiments.trial import Experiment, Trial
from capskit.models.registry import default_model
from capskit.reporting.figures.results import intervals
from capskit.reporting.findings.couplings import coupling_entropy
from capskit.routing.registry import ROUTINGS
from capskit.runs.budget import Budget
from capskit.runs.training.costs import kept_for_backward

log = logging.getLogger(__name__)

_SEEDS, _EXAMPLES = 3, 64  # entropy and memory are measured on so many examples
_FIRST_ROWS: dict[str, dict[str, object]] = {
    "uniform": {"routing": "uniform"},
    "dynamic": {"routing": "dynamic"},
    "dynamic-temperature": {"routing": "dynamic", "temperature": "auto"},
    "dynamic-cosine": {"routing": "dynamic", "temperature": "auto", "agreement": "cosine"},
}


def _run(trial: Trial) -> dict[str, Any]:
    if trial.splits["train"].numeric or not trial.splits["train"].classes:
        raise CapskitError(f"This recipe needs examples with classes, unlike {trial.source}.")
    trial = trial.on(with_test(trial.splits, trial.seed))
    model = default_model(trial.splits["train"])
    rows = dict(_FIRST_ROWS)
    rows.update({name: {"routing": name} for name in ROUTINGS if name not in rows})
    seeds = trial.seeds(1 if trial.tiny else _SEEDS)
    log.info("%d runs of %s follow, for %d routings.", len(rows) * len(seeds), model, len(rows))
    models = {name: _row(trial, name, model, rows[name], seeds) for name in rows}
    return {
        "measured": f"Test accuracy in % of {model}, with its 95% interval. The entropy is that of "
        "the last couplings, where 1 is uniform. Seconds are those of a run, and megabytes are "
        f"what a pass over {_EXAMPLES} examples keeps for its gradients",
        "seeds": seeds,
        "models": models,
        "figure": trial.save(intervals(models), "routings.png"),
    }


def _row(
    trial: Trial, name: str, model: str, settings: dict[str, object], seeds: list[int]
) -> dict[str, Any]:
    accuracies, entropies, seconds = [], [], []
    for seed in seeds:
        run, seeded = f"{name}-seed{seed}", dataclasses.replace(trial, seed=seed)
        result = seeded.train(run, model, settings)
        trained, examples = seeded.held_out(run)
        batch = shuffled(examples, 0, _EXAMPLES).batch(slice(None))
        accuracies.append(result["accuracy"])
        entropies += [each[-1] for each in coupling_entropy(trained.cpu(), batch.x).values()]
        seconds.append(trial.cost(run)["seconds"])
    return {
        "accuracy": statistics.fmean(accuracies),
        "interval": accuracy_interval(accuracies, result["examples"]),
        **({"entropy": statistics.fmean(entropies)} if entropies else {}),
        "seconds": statistics.fmean(seconds),
        "megabytes": kept_for_backward(trained, batch, 1, torch.device("cpu")) / 1e6,
    }


ROUTINGS_COMPARED = Experiment(
    _run,
    "digits",
    Budget(epochs=10),
    published={"source": "we know of no such table; the manual credits each routing's paper"},
    departures="every routing has its default settings; several also differ from uniform routing "
    "in their activations, and `capskit compare --routing NAME` sets each against its own form "
    "without routing",
)
