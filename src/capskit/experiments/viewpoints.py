"""Do matrix capsules carry over to new viewpoints better than a CNN that is as good on old ones?

The experiment is that of Hinton, Sabour and Frosst 2018, section 5.1.
"""

import dataclasses
import logging
import statistics
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits
from capskit.data.order import hold_out
from capskit.experiments.trial import Experiment, Trial
from capskit.runs import files, folder
from capskit.runs.budget import Budget
from capskit.runs.checkpoint import Checkpoint
from capskit.runs.devices import choose_device
from capskit.runs.evaluate import admit
from capskit.runs.loop import Progress
from capskit.runs.scoring import score

log = logging.getLogger(__name__)

MODELS = ("matrix-small", "cnn")
_SEEDS = 3
_MATCH = 0.03  # the largest gap in validation accuracy that gets no warning
# The same for both, and no rotation or zoom, which would stand in for new viewpoints.
_SETTINGS = {"batch_size": 32, "shift": 1 / 16, "whole_pixels": True, "zoom": 0, "rotate": 0}
_REACHED = "reached"  # a run's folder of checkpoints, each named by its validation accuracy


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
    tested = splits.get("test", splits["train"])
    orders = _remoteness(axis, [splits["train"], tested])
    angles = orders[0].unique()
    known, seen = (each <= angles[len(angles) // 3 - 1] for each in orders)
    every_class = len(splits["train"].labels[known].unique()) == len(
        splits["train"].labels.unique()
    )
    if len(angles) < 3 or seen.all() or not seen.any() or not every_class:
        raise CapskitError(
            f"The {axis} needs three angles or more, every class in the first third of them, and "
            "test images both there and beyond."
        )
    training = splits["train"].take(known)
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
    seeds = [(trial.seed + index) % 2**32 for index in range(_SEEDS)]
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
    trial = dataclasses.replace(trial, splits=splits)
    runs = {name: f"{axis}-{name}-seed{trial.seed}" for name in MODELS}
    reached = {name: _train_keeping_steps(trial, run, name) for name, run in runs.items()}
    level = min(max(each) for each in reached.values())  # the best that both have reached

    def accuracy(path: Path, examples: Examples) -> float:
        checkpoint = Checkpoint.read(path)
        checkpoint.model.to(choose_device(trial.device))
        return score(checkpoint.model, admit(checkpoint, examples, "test")).accuracy

    results = {}
    for name, steps in reached.items():
        nearest = min(steps, key=lambda each: abs(each - level))
        if abs(nearest - level) > _MATCH:
            figures = runs[name], 100 * nearest, 100 * level
            log.warning("The match is poor: %s validates at %.1f%%, and not at %.1f%%.", *figures)
        results[name] = {
            "validation": nearest,
            "familiar": accuracy(steps[nearest], splits["test"]),
            "novel": accuracy(steps[nearest], novel),
            "novel_at_end": accuracy(trial.out / runs[name], novel),
        }
    return results


def _train_keeping_steps(trial: Trial, run: str, model: str) -> dict[float, Path]:
    """By validation accuracy: the first checkpoint that had it, for each new best."""
    kept = trial.out / run / _REACHED

    def keep(accuracy: float | None) -> None:
        if accuracy is not None and not (path := kept / f"{accuracy:.6f}.safetensors").exists():
            kept.mkdir(exist_ok=True)
            files.write_atomically(path, (trial.out / run / folder.MODEL).read_bytes())

    def watch(progress: Progress) -> None:
        keep(progress.accuracy)
        if trial.progress:
            trial.progress(progress)

    settings = {**_SETTINGS, **trial.splits["train"].settings}
    # With no test split, `train` gives the accuracy of its best validation.
    untested = {name: each for name, each in trial.splits.items() if name != "test"}
    watched = dataclasses.replace(trial, splits=untested, progress=watch)
    keep(watched.train(run, model, settings)["accuracy"])
    return {float(path.stem): path for path in sorted(kept.glob("[01].*.safetensors"))}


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
