"""Whether one model is better than another, given the luck of seeds and of test examples."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

RISK = 0.05  # of calling equal models different, over all the comparisons of one verdict

Word = Literal["better", "worse", "not distinguishable"]


class Difference(NamedTuple):
    mean: float
    margin: float

    @property
    def word(self) -> Word:
        if abs(self.mean) <= self.margin:
            return "not distinguishable"
        return "better" if self.mean > 0 else "worse"


def accuracy_interval(by_seed: Sequence[float], examples: int) -> list[float]:
    """95%, about the mean: Wilson's interval, widened by any spread of the seeds."""
    mean, z = statistics.fmean(by_seed), statistics.NormalDist().inv_cdf(1 - RISK / 2)
    pull = z**2 / examples
    centre = (mean + pull / 2) / (1 + pull)
    half = z * math.sqrt((mean * (1 - mean) + pull / 4) / examples) / (1 + pull)
    seeds = len(by_seed)
    spread = _student(RISK, seeds - 1) * statistics.stdev(by_seed) / seeds**0.5 if seeds > 1 else 0
    below, above = (math.hypot(centre + side * half - mean, spread) for side in (-1, 1))
    return [max(0, mean - below), min(1, mean + above)]


def mean_interval(values: Tensor) -> list[float]:
    """95%, about the mean of `(seed, example)`, with Student's t for the examples and the seeds."""
    means = values.double().mean(0), values.double().mean(1)
    errors = (
        _student(RISK, len(it) - 1) * float(it.std()) / len(it) ** 0.5
        for it in means
        if len(it) > 1
    )
    margin, mean = math.hypot(*errors), float(means[0].mean())
    return [mean - margin, min(1, mean + margin)]


def difference(first: Tensor, second: Tensor, risk: float = RISK) -> Difference:
    """Of two models' accuracies, from bool `(seed, example)`: which answers were right.
    In regression they are floats.

    Examples are paired and seeds are not. Each of the two errors gets its own Student's t, and
    both include the noise of single answers, so the margin errs on the wide side.
    """
    unseen_wins = 0 if first.is_floating_point() else 2
    first, second, (seeds, examples) = first.double(), second.double(), first.shape
    gains = (first - second).mean(0)
    # As if each model had won one more example: a few that all agree prove nothing.
    squares = float(gains.var(correction=0)) * examples + unseen_wins
    by_example = squares / (examples + 1) / examples
    by_seed = float(first.mean(1).var() + second.mean(1).var()) / seeds
    # One model's seeds may scatter far more than the other's. With so few, even Welch's degrees of
    # freedom would then double the risk.
    margin = math.hypot(
        _student(risk, examples + 1) * math.sqrt(by_example),
        _student(risk, seeds - 1) * math.sqrt(by_seed),
    )
    return Difference(float(gains.mean()), margin)


def differences(right: Mapping[str, Tensor]) -> dict[str, Difference]:
    """The first model against each other. They share the risk."""
    first, *others = right
    return {name: difference(right[first], right[name], RISK / len(others)) for name in others}


def sentence(subject: str, words: Mapping[str, Word]) -> str:
    clauses = [
        f"{word} {'from' if word == 'not distinguishable' else 'than'} {_listed(rivals)}"
        for word in dict.fromkeys(words.values())
        if (rivals := [name for name in words if words[name] == word])
    ]
    return f"On this data and budget, {subject} is {', and '.join(clauses)}."


def _listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))


def _student(risk: float, freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - risk / 2))
