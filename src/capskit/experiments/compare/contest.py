"""The runs of a comparison, and the figures that come of them."""

import contextlib
import dataclasses
import itertools
import logging
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from capskit.core import settings
from capskit.data.examples import Examples, Splits
from capskit.data.order import hold_out
from capskit.experiments.compare import verdict
from capskit.experiments.compare.contestants import Contestant
from capskit.experiments.compare.finding import objects_found
from capskit.experiments.compare.robustness import robustness
from capskit.experiments.trial import Trial
from capskit.models.geometric.detector import Detector
from capskit.models.registry import MODELS
from capskit.runs.budget import Budget
from capskit.runs.evaluate import prepare_for_scoring
from capskit.runs.scoring import score
from capskit.runs.storage.state import RunState
from capskit.runs.training.splits import training_and_validation

log = logging.getLogger(__name__)


def run_contest(
    trial: Trial,
    rounds: list[Splits],
    rivals: list[Contestant],
    count: int,
    fractions: Sequence[float],
) -> dict[str, Any]:
    """`rounds` has the splits of each fold. A seed's answers on them all count as one test."""
    seeds, shares = trial.seeds(count), [1, *sorted({*fractions})]
    settings_of_runs = list(itertools.product(shares, seeds, enumerate(rounds, 1)))
    total = len(settings_of_runs) * len(rivals)
    log.info("%d runs follow in %s, each of %s.", total, trial.out, trial.budget)
    runs: dict[tuple[str, float], list[tuple[Tensor, dict[str, float]]]] = {}
    augmentation: dict[str, object] = {}
    sizes = {}
    for share, seed, (fold, splits) in settings_of_runs:
        own = _trial_for(dataclasses.replace(trial, splits=splits), rivals[0], seed, share)
        sizes[f"{share:g}"] = len(own.splits["train"])
        for rival in rivals:
            run = f"{rival.name}-seed{seed}" + (f"-share{share:g}" if share < 1 else "")
            run += f"-fold{fold}" if len(rounds) > 1 else ""
            log.info("Run %d of %d: %s.", 1 + sum(map(len, runs.values())), total, run)
            with _warnings_only():
                own.train(run, rival.model, augmentation | rival.settings)
                tested = _test(own, run, splits["test"], share)
            runs.setdefault((rival.name, share), []).append(tested)
            # Another model's own augmentation would decide the rows on rotation and scale.
            if not augmentation:
                augmentation = settings.flatten(RunState.read(own.out / run).recipe.augmentation)

    right = {
        key: torch.cat([each for each, _ in found]).view(len(seeds), -1)
        for key, found in runs.items()
    }
    models = {}
    for name in (rival.name for rival in rivals):
        figures = [each for _, each in runs[name, 1]]
        means = {key: statistics.fmean(each[key] for each in figures) for key in figures[0]}
        less = {f"{share:g}": _accuracy(right[name, share]) for share in shares[1:]}
        models[name] = {**_accuracy(right[name, 1]), **means, "fractions": less}
        models[name]["parameters"] = round(means["parameters"])
    subject = rivals[0].title
    if "routing" in rivals[0].settings:
        subject = f"{rivals[0].model} with {subject}"
    found = verdict.differences({name: right[name, 1] for name in models})
    return {
        "seeds": seeds,
        "examples": right[rivals[0].name, 1].shape[1],
        "training_examples": sizes,
        "models": models,
        "differences": {
            name: {**each._asdict(), "word": each.word} for name, each in found.items()
        },
        "verdict": verdict.sentence(
            subject,
            {rival.title: found[rival.name].word for rival in rivals[1:]},
        ),
    }


def _trial_for(trial: Trial, first: Contestant, seed: int, share: float) -> Trial:
    """One seed's splits, for every model. Less training data gets more epochs."""
    model_class = MODELS.named(first.model)
    recipe = settings.override(model_class.recipe, first.settings)
    training, validation = training_and_validation(model_class, trial.splits, recipe, seed)
    budget = trial.budget
    if share < 1:
        whole, training = training, hold_out(training, 1 - share, len(training), seed)[0]
        steps, fewer = (math.ceil(len(each) / recipe.batch_size) for each in (whole, training))
        budget = Budget(budget.epochs and round(budget.epochs * steps / fewer), budget.minutes)
    splits = {"train": training, "validation": validation}
    return dataclasses.replace(trial, splits=splits, seed=seed, budget=budget)


def _test(trial: Trial, run: str, test: Examples, share: float) -> tuple[Tensor, dict[str, float]]:
    """Which answers are right; and of a run on all the data, its other figures."""
    model = trial.load(run)
    prepared = prepare_for_scoring(model, test, "test")
    if isinstance(model, Detector):
        right, figures = objects_found(model, prepared)
        return right, trial.cost(run) | figures
    right = model.objective.right(scored := score(model, prepared))
    if prepared.numeric:
        return right, trial.cost(run) | {
            "rmse": model.objective.metrics(scored, lambda: None)[1]["rmse"]
        }
    return right, trial.cost(run) | robustness(model, prepared) if share == 1 else {}


def _accuracy(right: Tensor) -> dict[str, Any]:
    """In regression it is the share of the targets' variance that is explained."""
    by_seed = right.double().mean(1).tolist()
    if right.is_floating_point():
        interval = verdict.mean_interval(right)
        return {
            "accuracy": None,
            "explained": statistics.fmean(by_seed),
            "interval": interval,
            "by_seed": by_seed,
        }
    interval = verdict.accuracy_interval(by_seed, right.shape[1])
    return {"accuracy": statistics.fmean(by_seed), "interval": interval, "by_seed": by_seed}


@contextlib.contextmanager
def _warnings_only() -> Iterator[None]:
    """Every run would say the same of itself."""
    logger = logging.getLogger("capskit.runs")
    level = logger.level
    logger.setLevel(max(logger.getEffectiveLevel(), logging.WARNING))
    try:
        yield
    finally:
        logger.setLevel(level)
