"""Whether one model is better than another, given the luck of seeds and of test examples."""

import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Literal, NamedTuple

from torch import Tensor

RISK = 0.05  # of calling equal models different, over all the comparisons of one verdict

_MOST_SEEDS = 100
Word = Literal["better", "worse", "not distinguishable"]


class Difference(NamedTuple):
    mean: float
    margin: float
    # With so many seeds, such a difference would be significant; None if the examples are too few.
    seeds_needed: int | None = None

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
    of_examples, mean = _student(risk, examples + 1) * math.sqrt(by_example), float(gains.mean())

    def margin_with(count: int) -> float:
        of_seeds = _student(risk, count - 1) * math.sqrt(by_seed * seeds / count)
        return math.hypot(of_examples, of_seeds)

    enough = (count for count in range(seeds, _MOST_SEEDS + 1) if margin_with(count) < abs(mean))
    return Difference(mean, margin_with(seeds), next(enough, None))


def differences(right: Mapping[str, Tensor]) -> dict[str, Difference]:
    """The first model against each other. They share the risk."""
    first, *others = right
    return {name: difference(right[first], right[name], RISK / len(others)) for name in others}


def sentences(subject: str, gaps: Mapping[str, Difference], most: float = 1) -> str:
    """For each rival by its title, the largest difference first. None exceeds `most`."""
    found = [f"On this data and budget, {subject} compares as follows, with 95% intervals."]
    for title, gap in sorted(gaps.items(), key=lambda each: -abs(each[1].mean)):
        low, high = (100 * max(-most, min(most, gap.mean + side * gap.margin)) for side in (-1, 1))
        side = "behind" if gap.mean < 0 else "ahead of"
        place = f"{100 * abs(gap.mean):.1f} points {side}" if gap.mean else "level with"
        figures = f"It is {place} {title} ({low:+.1f} to {high:+.1f})"
        if gap.word != "not distinguishable":
            found.append(f"{figures}, and so {gap.word}.")
        elif gap.seeds_needed:
            found.append(
                f"{figures}, which is not distinguishable yet: about {gap.seeds_needed} seeds "
                "would settle it."
            )
        else:
            found.append(f"{figures}, which is not distinguishable with these test examples.")
    return "\n".join(found)


def _student(risk: float, freedom: int) -> float:
    from scipy.special import stdtrit

    return float(stdtrit(freedom, 1 - risk / 2))
