"""The papers' models on MNIST: for two cores, and at full length for a GPU."""

import dataclasses
import logging
from collections.abc import Mapping
from functools import partial
from typing import Any

from capskit.experiments.trial import Experiment, Trial
from capskit.inspection.couplings import coupling_entropy
from capskit.runs.budget import Budget

log = logging.getLogger(__name__)

Settings = Mapping[str, object]

_TEST_EXAMPLES = 10_000
_ENTROPY_EXAMPLES = 128
# The rate ends near zero, so the last weights count, and few images need to be held out.
_ALL_DATA = {"keep": "last", "max_validation": 500}
_DISTORTED = {"shift": 0.07, "whole_pixels": False, "zoom": 0.1, "rotate": 10}
_WARPED = {**_DISTORTED, "warp": 0.03}


def _train(model: str, settings: Settings, trial: Trial) -> dict[str, Any]:
    result = trial.train(model, model, settings)
    if (result["split"], result["examples"]) != ("test", _TEST_EXAMPLES):
        log.warning("%s is not mnist, so the two figures do not compare.", trial.source)
    trained, examples = trial.held_out(model)
    entropy = coupling_entropy(trained.cpu(), examples.batch(slice(_ENTROPY_EXAMPLES)).x)
    last = {layer: shares[-1] for layer, shares in entropy.items()}
    return {**result, "entropy": last, "cost": trial.cost(model)}


def _with_control(trial: Trial) -> dict[str, Any]:
    log.info("Two runs follow: matrix-small, and its control with one iteration.")
    result = _train("matrix-small", {}, trial)
    control = trial.train("one-iteration", "matrix-small", {"iterations": 1})
    return {**result, "control": {"name": "one iteration", **control}}


def _with_full(
    short: Experiment, model: str, settings: Settings, epochs: int, departures: str
) -> Experiment:
    run = partial(_train, model, {**settings, **_ALL_DATA})
    departures = f"{departures}; 500 training images held out. We have not run this form"
    full = dataclasses.replace(short, run=run, budget=Budget(epochs), departures=departures)
    return dataclasses.replace(short, full=full)


CAPSNET = _with_full(
    Experiment(
        partial(_train, "capsnet", {**_ALL_DATA, **_WARPED, "batch_size": 128}),
        "mnist",
        Budget(minutes=60),
        published={
            "accuracy": 0.9975,
            "source": "Sabour, Frosst and Hinton 2017; the authors' sample run is 640 epochs",
        },
        departures="a far shorter run; zoom, rotation and warps as well as shifts; a higher rate "
        "that rises and then falls linearly, but a lower one for the primary filters; initial "
        "weights scaled to the layers; 500 training images held out",
    ),
    "capsnet",
    {"batch_size": 128, "lr": 0.001, "schedule": "exponential", "warmup": 0},
    epochs=640,
    departures="a lower rate for the primary filters; initial weights scaled to the layers",
)

_WIDE_STEM = {"channels": (32, 48, 64, 96, 128), "strides": (1, 2, 1, 2, 1), "batch_size": 128}
COMPACT = _with_full(
    Experiment(
        partial(_train, "compact", {**_ALL_DATA, **_WARPED, **_WIDE_STEM}),
        "mnist",
        Budget(minutes=30),
        published={
            "accuracy": 0.9983,
            "source": "Byerly, Kalganova and Dear 2021, the best single capsule model",
        },
        departures="our own, far smaller network, with dynamic routing where theirs has none; a "
        "far shorter run; 500 training images held out",
    ),
    "compact",
    {**_WARPED, **_WIDE_STEM},
    epochs=300,
    departures="our own, far smaller network, with dynamic routing where theirs has none",
)

_TEMPERED = (
    "a tempered E-step, relative masses and batch norm; a margin and a rate that fit the run; "
    "clipped gradients"
)
_MATRIX_PUBLISHED = {
    "accuracy": 0.9956,
    "source": "Hinton, Sabour and Frosst 2018, with the full-size network",
}
MATRIX = _with_full(
    Experiment(
        partial(_train, "matrix-small", {**_ALL_DATA, **_DISTORTED, "iterations": 2}),
        "mnist",
        Budget(minutes=45),
        _MATRIX_PUBLISHED,
        departures=f"the small network; two iterations; a far shorter run; {_TEMPERED}; smaller "
        "batches; zoom and rotation as well as shifts; 500 training images held out",
    ),
    "matrix",
    {"batch_size": 64, "lr": 0.003},
    epochs=320,  # 300,000 steps, by which the margin of the authors' code has risen to 0.9
    departures=_TEMPERED,
)
MATRIX_ABLATION = Experiment(
    _with_control,
    "mnist",
    Budget(minutes=20),
    _MATRIX_PUBLISHED,
    departures=f"the small network; a far shorter run; {_TEMPERED}; smaller batches; 5,000 "
    "training images held out",
)

# Objects that start softer and settle slowly split and merge fewer digits. Large batches steady
# the term that balances them.
_SLOW_OBJECTS = {"part_share": 0.5, "object_share": 0.5, "first_sharpness": 0.005}
_OWN_CLUSTERS = "k-means is fitted on training images, not on the test images"
SCAE = _with_full(
    Experiment(
        partial(_train, "scae", {**_SLOW_OBJECTS, "batch_size": 256}),
        "mnist",
        Budget(minutes=45),
        published={
            "accuracy": 0.987,
            "source": "Kosiorek, Sabour, Teh and Hinton 2019, after 300,000 steps",
        },
        departures="a far shorter run, with parts first and objects after; a smaller network on "
        "28x28, with an MLP for the set transformer; one object for each cluster, which claims "
        f"all parts at once; other loss weights; AdamW; zoom and rotation; {_OWN_CLUSTERS}",
    ),
    "scae",
    {"preset": "paper"},
    epochs=640,
    departures="an attention map for each part; alpha capped at 10; PyTorch's initial weights in "
    f"shared layers; scoring without noise or shifts; {_OWN_CLUSTERS}",
)
