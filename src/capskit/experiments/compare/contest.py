"""The runs of a comparison, and the figures that come of them."""

import collections
import contextlib
import dataclasses
import functools
import itertools
import logging
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capskit.core import settings
from capskit.data.examples import Examples, Splits
from capskit.data.order import hold_out
from capskit.experiments.compare import verdict
from capskit.experiments.compare.baselines import baselines_for
from capskit.experiments.compare.contestants import Contestant
from capskit.experiments.compare.outcomes import Outcome, outcome_of, over_seeds
from capskit.experiments.trial import Trial
from capskit.models.registry import MODELS, objective_for_data
from capskit.objectives.scored import Score
from capskit.runs.budget import Budget
from capskit.runs.scoring import score
from capskit.runs.training.plan import Plan
from capskit.runs.training.single_run import carry_out_below

log = logging.getLogger(__name__)

_SHARE_OF_DEFAULT = 1 / 3  # of the steps that `train` would take, for each of the many runs


class Entry(NamedTuple):
    rival: str
    share: float  # of the training data
    plan: Plan
    test: Examples


def default_budget(trial: Trial, first: Contestant) -> Budget:
    with _warnings_only():
        planned = _trial_for(trial, first, trial.seed, 1).plan("", first.model, first.settings)
    steps_per_epoch = math.ceil(len(planned.splits["train"]) / planned.spec.recipe.batch_size)
    steps = planned.spec.budget.most_steps(steps_per_epoch)
    return Budget(steps=math.ceil(_SHARE_OF_DEFAULT * steps))


def plan_contest(
    trial: Trial,
    rounds: list[Splits],
    rivals: list[Contestant],
    seeds: int,
    fractions: Sequence[float],
) -> list[Entry]:
    """`rounds` has the splits of each fold."""
    objective = objective_for_data(MODELS.named(rivals[0].model), rounds[0]["train"])
    objective.require_fit_for_contest(rounds[0]["test"])
    entries, augmentation, shares = [], dict[str, object](), [1, *sorted({*fractions})]
    for share, seed, (fold, splits) in itertools.product(
        shares, trial.seeds(seeds), enumerate(rounds, 1)
    ):
        own = _trial_for(trial.on(splits), rivals[0], seed, share)
        for rival in rivals:
            run = f"{rival.name}-seed{seed}" + (f"-share{share:g}" if share < 1 else "")
            run += f"-fold{fold}" if len(rounds) > 1 else ""
            with _warnings_only():
                planned = own.plan(run, rival.model, augmentation | rival.settings)
            entries.append(Entry(rival.name, share, planned, splits["test"]))
            # Another model's own augmentation would decide the rows on rotation and scale.
            augmentation = augmentation or settings.flatten(planned.spec.recipe.augmentation)
    if len(planned.spec.blueprint.task.classes) == 1 and "routing" in rivals[0].settings:
        log.warning(
            "One target has one capsule, so the last layer has nothing to route, and its routings "
            "are all alike. For images, the setting hidden_capsules adds a layer that does route."
        )
    return entries


def run_contest(
    trial: Trial, entries: list[Entry], rivals: list[Contestant], noise: Sequence[float] = ()
) -> dict[str, Any]:
    """A seed's answers on all the folds count as one test."""
    log.info("%d runs follow in %s, each of %s.", len(entries), trial.out, trial.budget)
    _, _, task, fitted = entries[0].plan.spec.blueprint
    baselines = baselines_for(task.objective, fitted)
    outcomes: dict[tuple[str, float], list[Outcome]] = collections.defaultdict(list)
    for number, (name, share, planned, test) in enumerate(entries, 1):
        log.info("Run %d of %d: %s.", number, len(entries), planned.folder.name)
        with _warnings_only():
            model = carry_out_below(planned)[0]
        own: Score = functools.partial(score, model)
        scorers = {name: (own, trial.cost(planned.folder.name))}
        for each in baselines if name == rivals[-1].name else ():
            scorers[each.name] = each.fitted(model, planned.splits["train"], planned.spec.seed)
        for contestant, (scorer, cost) in scorers.items():
            with _warnings_only():
                found = outcome_of(model, scorer, cost, test, noise if share == 1 else ())
            outcomes[contestant, share].append(found)

    seeds = list(dict.fromkeys(each.plan.spec.seed for each in entries))
    sizes = {each.share: len(each.plan.splits["train"]) for each in entries}
    right = {
        key: torch.cat([each.right for each in found]).view(len(seeds), -1)
        for key, found in outcomes.items()
    }
    titles, models = {each.name: each.title for each in rivals}, {}
    titles |= {each.name: each.title for each in baselines}
    measure = model.objective.contest_measure
    for name in titles:
        less = {f"{share:g}": _summary(right[name, share], measure) for share in sizes if share < 1}
        figures = over_seeds(outcomes[name, 1], len(seeds), model.objective)
        models[name] = {**_summary(right[name, 1], measure), **figures, "fractions": less}
    subject = rivals[0].title
    if "routing" in rivals[0].settings:
        subject = f"{rivals[0].model} with {subject}"
    gaps = verdict.differences({name: right[name, 1] for name in models})
    most = math.inf if measure == "explained" else 1
    return {
        "measure": measure,
        "seeds": seeds,
        "examples": right[rivals[0].name, 1].shape[1],
        "training_examples": {f"{share:g}": count for share, count in sizes.items()},
        "models": models,
        "differences": {name: {**each._asdict(), "word": each.word} for name, each in gaps.items()},
        "verdict": verdict.sentences(subject, {titles[name]: gaps[name] for name in gaps}, most),
    }


def _trial_for(trial: Trial, first: Contestant, seed: int, share: float) -> Trial:
    """One seed's splits, for every model. Less training data gets more epochs."""
    model_class = MODELS.named(first.model)
    recipe = settings.override(model_class.recipe, first.settings)
    splits = {name: each for name, each in trial.splits.items() if name != "test"}
    if "validation" not in splits:
        objective = objective_for_data(model_class, splits["train"])
        splits = objective.hold_out(splits["train"], recipe.validation, recipe.max_validation, seed)
    budget, whole = trial.budget, splits["train"]
    if share < 1:
        splits["train"] = hold_out(whole, 1 - share, len(whole), seed)[0]
        steps, fewer = (math.ceil(len(it) / recipe.batch_size) for it in (whole, splits["train"]))
        epochs = budget.epochs and round(budget.epochs * steps / fewer)
        budget = dataclasses.replace(budget, epochs=epochs)
    return dataclasses.replace(trial, splits=splits, seed=seed, budget=budget)


def _summary(right: Tensor, measure: str) -> dict[str, Any]:
    """The mean of `(seed, example)` under the name `measure`, with its interval."""
    by_seed = right.double().mean(1).tolist()
    mean = statistics.fmean(by_seed)
    if right.is_floating_point():
        interval = verdict.mean_interval(right)
        return {"accuracy": None, measure: mean, "interval": interval, "by_seed": by_seed}
    interval = verdict.accuracy_interval(by_seed, right.shape[1])
    return {"accuracy": mean, "interval": interval, "by_seed": by_seed}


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
