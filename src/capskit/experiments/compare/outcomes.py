"""What one run of a comparison scores, and what its runs come to over seeds and folds."""

import statistics
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from torch import Tensor

from capskit.data.examples import Examples
from capskit.models.base import Model
from capskit.objectives.base import Objective
from capskit.objectives.scored import Score, Scored
from capskit.runs.unseen import prepare_for_scoring


class Outcome(NamedTuple):
    right: Tensor  # for each test example or object
    figures: dict[str, float]  # its cost, and those of the objective's contest
    noise: dict[str, float]  # the accuracy, by the signal-to-noise ratio
    scored: Scored | None  # the answers to the test examples, if the contest asked for those


def outcome_of(
    model: Model, score: Score, cost: Mapping[str, float], test: Examples, noise: Sequence[float]
) -> Outcome:
    """`score` is that of the model, or of a control that shares its task and its input."""
    objective, prepared = model.objective, prepare_for_scoring(model, test, "test")
    answers: list[Scored] = []

    def noting(examples: Examples) -> Scored:
        scored = score(examples)
        answers.extend([scored._replace(features=None)] if examples is prepared else [])
        return scored

    right, figures = objective.contest(prepared, noting)
    accuracies = {}
    for decibels in noise:
        noisy = model.input.with_noise(objective.encode(test, "test", lambda _: None), decibels)
        accuracies[f"{decibels:g}"] = float(objective.contest(noisy, score)[0].double().mean())
    return Outcome(right, {**cost, **figures}, accuracies, next(iter(answers), None))


def over_seeds(outcomes: Sequence[Outcome], seeds: int, objective: Objective) -> dict[str, Any]:
    """The means of the figures, and in `runs` those of each seed, whose folds follow each other."""
    folds = len(outcomes) // seeds
    runs = []
    for first in range(0, len(outcomes), folds):
        own = outcomes[first : first + folds]
        answers = [each.scored for each in own if each.scored]
        figures = _means([each.figures for each in own])
        figures |= objective.table_figures(Scored.joined(answers)) if answers else {}
        runs.append({**figures, "noise": _means([each.noise for each in own])})
    means = _means(runs)
    return {**means, "parameters": round(means["parameters"]), "runs": runs}


def _means(results: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """By key, also within dictionaries. A figure that is undefined for any has no mean."""
    means: dict[str, Any] = {}
    for key, first in results[0].items():
        values: list[Any] = [each.get(key) for each in results]
        if isinstance(first, dict):
            means[key] = _means(values)
        else:
            means[key] = None if None in values else statistics.fmean(values)
    return means
