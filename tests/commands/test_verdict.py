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


def test_the_verdict_gives_the_largest_difference_first():
    gaps = {"b": (0.002, 0.01), "c": (-0.289, 0.4, 4), "d": (0.05, 0.02, 2)}
    lines = verdict.sentences("a", {it: verdict.Difference(*gaps[it]) for it in gaps}).splitlines()
    assert lines[1:] == [
        "It is 28.9 points behind c (-68.9 to +11.1), which is not distinguishable yet: about 4 "
        "seeds would settle it.",
        "It is 5.0 points ahead of d (+3.0 to +7.0), and so better.",
        "It is 0.2 points ahead of b (-0.8 to +1.2), which is not distinguishable with these test "
        "examples.",
    ]


def test_more_seeds_are_advised_only_where_they_would_settle_it():
    def right(*counts):
        return torch.arange(500) < torch.tensor(counts)[:, None]

    gap = verdict.difference(right(300, 357), right(470, 476))
    assert (gap.word, gap.seeds_needed) == ("not distinguishable", 3)
    assert verdict.difference(right(300, 328, 357), right(470, 473, 476)).word == "worse"
    assert verdict.difference(right(470, 472), right(471, 473)).seeds_needed is None
