"""Does a model that has seen only shifted digits know them under affine maps?

The experiment is that of Sabour, Frosst and Hinton 2017, section 5.2.

Training digits are shifted by up to 6 pixels on 40x40. Test digits are turned by up to 20 degrees,
sheared by up to 0.2, scaled by 0.8 to 1.2 on each axis, and put anywhere that keeps all their ink.
"""

from typing import Any

from capskit.core import settings
from capskit.core.errors import CapskitError, option
from capskit.core.task import Augmentation
from capskit.experiments.papers.matching import matched_accuracies
from capskit.experiments.splits import digit_splits, margin_for
from capskit.experiments.trial import Experiment, Trial
from capskit.inputs import distortions
from capskit.inputs.images import Image
from capskit.reporting.figures.results import bars
from capskit.runs.budget import Budget

_SHIFT = 6
_STEM = {"channels": (32, 32, 64, 64, 64), "strides": (2, 1, 2, 1, 1)}
# Each head treats all positions alike.
MODELS: dict[str, dict[str, object]] = {
    "compact": {**_STEM, "shared_votes": True, "decoder": False},
    "cnn": {**_STEM, "pooled": True},
}
_COLUMNS = {"familiar": "shifted", "novel": "affine_matched", "novel_at_end": "affine_at_best"}


def _run(trial: Trial) -> dict[str, Any]:
    margin = margin_for(splits := digit_splits(trial), _SHIFT)
    splits = {name: distortions.padded(each, margin) for name, each in splits.items()}
    novel, shape = trial.test or distortions.affine(splits["test"], 0), splits["test"].shape
    if novel.shape != shape or not novel.classes:
        raise CapskitError(
            f"{option('test')} needs labelled images of {Image(shape).describe(shape)}, as affNIST."
        )
    shifts = Augmentation(shift=margin / min(shape[1:]), whole_pixels=True)
    splits |= {name: distortions.moved(splits[name], shifts, 0) for name in ("validation", "test")}
    trial = trial.on(splits)
    runs = {name: (name, own | settings.flatten(shifts)) for name, own in MODELS.items()}
    found = {
        name: {_COLUMNS.get(key, key): value for key, value in accuracies.items()}
        for name, accuracies in zip(runs, matched_accuracies(trial, runs, novel), strict=True)
    }
    tested = "the given images" if trial.test else "affNIST-like images"
    return {
        "tested_on": tested,
        "examples": len(novel),
        "models": {name: each | trial.cost(name) for name, each in found.items()},
        "figure": trial.save(bars(found, f"Trained on shifts, tested on {tested}"), "affine.png"),
    }


AFFINE = Experiment(
    _run,
    "mnist",
    Budget(minutes=3),
    published={
        "data": "affNIST",
        "models": {
            "capsnet": {"shifted": 0.9923, "affine_matched": 0.79},
            "cnn": {"shifted": 0.9922, "affine_matched": 0.66},
        },
        "source": "Sabour, Frosst and Hinton 2017, on affNIST; with shared vote weights and no "
        "routing, Gu and Tresp 2020 have 93.2%",
    },
    departures="compact with vote weights shared over positions, and a cnn on the same stem with "
    "global pooling; matched on validation images; without test data, affNIST-like images made "
    "from the test digits, and not affNIST",
    takes_test=True,
)
