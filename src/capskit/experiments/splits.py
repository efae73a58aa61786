"""Splits that several models share."""

from capskit.core.errors import CapskitError
from capskit.data.examples import Splits
from capskit.data.order import hold_out
from capskit.experiments.trial import Trial
from capskit.models.recipe import Recipe
from capskit.objectives.classes import Classes
from capskit.runs.storage.seen import Seen
from capskit.runs.training.splits import choose_rows, splits_of

_TEST_SHARE, _MOST_TESTS = 0.2, 10_000
_DIGIT_SIDE = 28


def with_test(splits: Splits, seed: int) -> Splits:
    """Where there is no test split, the validation split takes its place, or else a fifth."""
    if "test" in splits:
        return splits
    if "validation" in splits:
        return {"train": splits["train"], "test": splits["validation"]}
    training, test = hold_out(splits["train"], _TEST_SHARE, _MOST_TESTS, seed)
    if not test:
        raise CapskitError("The data is too little to hold any of it out for testing.")
    return {"train": training, "test": test}


def digit_splits(trial: Trial) -> Splits:
    """All three, for a recipe that needs images with one label each, in the same classes."""
    first = trial.splits["train"]
    if first.kind != "image" or first.multi_label:
        raise CapskitError(f"This recipe needs images with one label each, unlike {trial.source}.")
    splits = dict(with_test(Classes.usable(trial.splits), trial.seed))
    for name, examples in splits.items():
        if examples.shape != first.shape or set(examples.classes) - set(first.classes):
            raise CapskitError(f"The {name} images need the size and classes of the training ones.")
    rows = choose_rows(Classes, splits, Recipe(), trial.seed, Seen.beside(None))
    splits |= splits_of(Classes, splits, rows, Recipe(), trial.seed)
    return {name: each.relabelled(first.classes) for name, each in splits.items()}


def margin_for(splits: Splits, pixels: int) -> int:
    """What `pixels` are to an MNIST digit."""
    return max(1, round(pixels * min(splits["train"].shape[1:]) / _DIGIT_SIDE))
