"""Do matrix capsules carry over to new viewpoints better than a CNN that is as good on old ones?

The experiment is that of Hinton, Sabour and Frosst 2018, section 5.1.

The familiar third of the angles is the lowest elevations, or the azimuths nearest to 0; of less
than a full circle, it is the start of the arc. If the data has no test split, a sixth of its
familiar images are tested. All models get the same batches and shifts, and no rotation or zoom,
except that `geometric` always pastes its crops at random angles and sizes.
"""

import dataclasses
import logging
import statistics
from typing import Any

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits
from capskit.data.order import hold_out
from capskit.experiments.papers.matching import matched_accuracies
from capskit.experiments.trial import Experiment, Trial
from capskit.runs.budget import Budget

log = logging.getLogger(__name__)

# By row: the model and its settings. The first two are the paper's pair, and set the level.
MODELS: dict[str, tuple[str, dict[str, object]]] = {
    "matrix-small": ("matrix-small", {}),
    "cnn": ("cnn", {}),
    "matrix-variational": ("matrix-small", {"routing": "variational"}),
    "compact-inverted": ("compact", {"routing": "inverted-attention"}),
    "compact-sinkhorn": ("compact", {"routing": "sinkhorn"}),
    "geometric": ("geometric", {}),
}
_SEEDS = 3
# The same for all, and no rotation or zoom, which would stand in for new viewpoints.
_SETTINGS = {"batch_size": 32, "shift": 1 / 16, "whole_pixels": True, "zoom": 0, "rotate": 0}


def _remoteness(axis: str, examples: list[Examples]) -> list[Tensor]:
    """Orders each one's viewpoints along the first's arc; a full circle, outwards from 0."""
    angles = [each.views[axis] for each in examples]
    if not torch.cat(angles).isfinite().all():
        raise CapskitError(f"Some image's {axis} is not a finite number.")
    if axis != "azimuth":
        return angles
    around = (angles[0] % 360).unique()
    gaps = around.diff(prepend=around[-1:] - 360)
    if gaps.max() > max(2 * gaps.median(), 45):
        return [(each - around[gaps.argmax()]) % 360 for each in angles]
    # Of two azimuths that are as near, the negative one comes first, as in the paper's 300 to 40.
    return [((each + 180) % 360 - 180 + 0.01).abs() for each in angles]


def divide(splits: Splits, axis: str, seed: int) -> tuple[Splits, Examples]:
    """Training, validation and test examples from a third of the angles; and the other tests."""
    training, tested = splits["train"], splits.get("test", splits["train"])
    orders = _remoteness(axis, [training, tested])
    angles = orders[0].unique()
    known, seen = (each <= angles[len(angles) // 3 - 1] for each in orders)
    every_class = len(training.labels[known].unique()) == len(training.labels.unique())
    if len(angles) < 3 or seen.all() or not seen.any() or not every_class:
        raise CapskitError(
            f"The {axis} needs three angles or more, every class in the first third of them, and "
            "test images both there and beyond."
        )
    training = training.take(known)
    if "test" in splits:
        familiar = tested.take(seen)
    else:
        training, familiar = hold_out(training, 1 / 6, len(training), seed)
    training, validation = hold_out(training, 0.2, 1000, seed)
    return {"train": training, "validation": validation, "test": familiar}, tested.take(~seen)


def _run(trial: Trial) -> dict[str, Any]:
    needed = [each for name, each in trial.splits.items() if name != "validation"]
    axes = [axis for axis in needed[0].views if all(axis in each.views for each in needed)]
    if not axes:
        raise CapskitError(
            f"{trial.source} does not say from where each image was taken. Give smallNORB, or an "
            ".npz file with x, y and angle, in degrees."
        )
    seeds = trial.seeds(_SEEDS)
    if "validation" in trial.splits:
        log.info("The validation split is not used: one is drawn from the familiar viewpoints.")
    log.info("%d runs follow.", len(axes) * len(seeds) * len(MODELS))
    results = {}
    for axis in axes:
        pairs = [_compare(dataclasses.replace(trial, seed=seed), axis) for seed in seeds]
        results[axis] = {name: _summary([pair[name] for pair in pairs]) for name in MODELS}
    return {"seeds": seeds, "viewpoints": results}


def _compare(trial: Trial, axis: str) -> dict[str, dict[str, float]]:
    """One seed's accuracies, by model."""
    splits, novel = divide(trial.splits, axis, trial.seed)
    settings = {**_SETTINGS, **splits["train"].settings}
    runs = {
        f"{axis}-{name}-seed{trial.seed}": (model, settings | own)
        for name, (model, own) in MODELS.items()
    }
    found = matched_accuracies(trial.on(splits), runs, novel)
    return dict(zip(MODELS, found, strict=True))


def _summary(by_seed: list[dict[str, float]]) -> dict[str, Any]:
    columns = {key: [each[key] for each in by_seed] for key in by_seed[0]}
    return {
        key: {"mean": statistics.fmean(values), "std": statistics.stdev(values), "by_seed": values}
        for key, values in columns.items()
    }


VIEWPOINTS = Experiment(
    _run,
    "smallnorb",
    Budget(epochs=40, minutes=10),
    published={
        "viewpoints": {
            "azimuth": {
                "matrix": {"familiar": 0.963, "novel": 0.865},
                "cnn": {"familiar": 0.963, "novel": 0.80},
            },
            "elevation": {
                "matrix": {"familiar": 0.957, "novel": 0.877},
                "cnn": {"familiar": 0.957, "novel": 0.822},
            },
        },
        "source": "Hinton, Sabour and Frosst 2018, with the full-size network and a larger CNN",
    },
    departures="matrix-small and its recipe; far shorter runs; the models are matched on "
    "validation images and not on test images, each at its checkpoint nearest to the level",
)
