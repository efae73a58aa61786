"""The verdict, on made-up scores."""

import pytest
import torch
from scipy.stats import binomtest

from capskit.experiments.compare import verdict

TRIALS = 300


def answers(ease, seeds, luck, quirks, gain=0.0):
    """Each model has its own easy examples, and each seed its own luck."""
    own = ease + gain + quirks * torch.randn(len(ease)) + luck * torch.randn(seeds, 1)
    return own + 0.3 * torch.randn(seeds, len(ease)) > 0


@pytest.mark.parametrize("seeds", [2, 3, 10])
@pytest.mark.parametrize("examples", [5, 360, 5000])
@pytest.mark.parametrize(
    ("luck", "quirks"),
    [
        ((0, 0, 0), 0),
        ((0.3, 0.3, 0.3), 0),
        ((0, 0, 0), 1),
        ((0.1, 0.1, 0.1), 0.3),
        ((0.01, 0.15, 0.15), 0),
        ((0.15, 0.01, 0.01), 0),
    ],
)
def test_equal_models_are_rarely_called_different(seeds, examples, luck, quirks):
    def any_differ():
        ease = 1.2 + torch.randn(examples)
        right = {name: answers(ease, seeds, luck[name], quirks) for name in range(3)}
        return any(
            each.word != "not distinguishable" for each in verdict.differences(right).values()
        )

    assert sum(any_differ() for _ in range(TRIALS)) / TRIALS < 0.08


def test_a_real_difference_is_found_and_has_a_sign():
    words = []
    for _ in range(50):
        ease = 1.2 + torch.randn(2000)
        better, worse = (answers(ease, 5, 0.03, 0.2, gain) for gain in (0.3, 0))
        words += [verdict.difference(better, worse).word, verdict.difference(worse, better).word]
    assert words.count("better") == words.count("worse") > 45
    assert "worse" not in words[::2]


def test_perfect_models_and_a_few_examples_prove_nothing():
    right = torch.ones(3, 4, dtype=torch.bool)
    assert verdict.difference(right, right).word == "not distinguishable"
    assert verdict.difference(right[:, :1], ~right[:, :1]).word == "not distinguishable"


@pytest.mark.parametrize("right", [0, 45, 50])
def test_one_seed_gives_wilsons_interval(right):
    expected = binomtest(right, 50).proportion_ci(method="wilson")
    assert verdict.accuracy_interval([right / 50], 50) == pytest.approx(list(expected), abs=1e-9)


def test_seeds_that_differ_widen_the_interval():
    low, high = verdict.accuracy_interval([0.89, 0.9, 0.91], 10**9)
    assert (low, high) == pytest.approx((0.9 - 0.02484, 0.9 + 0.02484), abs=1e-5)


def test_the_sentence():
    words = {"b": "not distinguishable", "c": "worse", "d": "not distinguishable"}
    assert verdict.sentence("a", words) == (
        "On this data and budget, a is not distinguishable from b and d, and worse than c."
    )
