"""The papers' models on MNIST: for two cores, and at full length for a GPU."""

import logging
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from capskit.data.examples import Splits
from capskit.experiments.compare.baselines import HISTOGRAMS
from capskit.experiments.trial import Experiment, Trial
from capskit.reporting.findings.couplings import coupling_entropy
from capskit.runs.budget import Budget

log = logging.getLogger(__name__)

Settings = Mapping[str, object]

_TEST_DIGITS = [980, 1135, 1032, 1010, 982, 892, 958, 1028, 974, 1009]  # by which MNIST is known
_ENTROPY_EXAMPLES = 128
# The rate ends near zero, so the last weights count, and few images need to be held out.
_ALL_DATA = {"keep": "last", "max_validation": 500}
_DISTORTED = {"shift": 0.07, "whole_pixels": False, "zoom": 0.1, "rotate": 10}
_WARPED = {**_DISTORTED, "warp": 0.03}


def _is_mnist(splits: Splits) -> bool:
    counts = splits["test"].labels.unique(return_counts=True)[1] if "test" in splits else None
    return counts is not None and counts.tolist() == _TEST_DIGITS


def _train(model: str, settings: Settings, trial: Trial) -> dict[str, Any]:
    result = trial.train(model, model, settings)
    if not (trial.tiny or _is_mnist(trial.splits)):
        log.warning("%s lacks MNIST's test split, so the figures do not compare.", trial.source)
    trained, examples = trial.held_out(model)
    entropy = coupling_entropy(trained.cpu(), examples.batch(slice(_ENTROPY_EXAMPLES)).x)
    last = {layer: shares[-1] for layer, shares in entropy.items()}
    return {**result, **({"entropy": last} if last else {}), "cost": trial.cost(model)}


def _with_control(trial: Trial) -> dict[str, Any]:
    log.info("Two runs follow: matrix-small, and its control with one iteration.")
    result = _train("matrix-small", {}, trial)
    control = trial.train("one-iteration", "matrix-small", {"iterations": 1})
    return {**result, "control": {"name": "one iteration", **control}}


def _with_histograms(model: str, settings: Settings, trial: Trial) -> dict[str, Any]:
    result = _train(model, settings, trial)
    trained, test = trial.held_out(model)
    training = trial.plan(model, model, {}).splits["train"]
    score, cost = HISTOGRAMS.fitted(trained, training, trial.seed)
    right = trained.objective.contest(test, score)[0]
    control = {"name": HISTOGRAMS.title, "accuracy": float(right.double().mean()), "cost": cost}
    return {**result, "control": control}


def _form(
    model: str,
    settings: Settings,
    budget: Budget,
    published: Settings,
    departures: str,
    train: Callable[[str, Settings, Trial], dict[str, Any]] = _train,
) -> Experiment:
    run = partial(train, model, {**settings, **_ALL_DATA})
    held_out = f"up to {_ALL_DATA['max_validation']} training images held out"
    return Experiment(run, "mnist", budget, published, f"{departures}; {held_out}")


_SABOUR = {
    "accuracy": 0.9975,
    "source": "Sabour, Frosst and Hinton 2017; the authors' sample run is 640 epochs",
}
_SCALED = "initial weights scaled to the layers"
CAPSNET = replace(
    _form(
        "capsnet",
        {**_WARPED, "batch_size": 64, "weight_decay": 0.05},
        Budget(minutes=60),
        _SABOUR,
        "a far shorter run; zoom, rotation and warps as well as shifts; smaller batches and weight "
        "decay; a higher rate that rises and then falls linearly, but a lower one for the primary "
        f"filters; {_SCALED}",
    ),
    full=_form(
        "capsnet",
        {"batch_size": 128, "lr": 0.001, "primary_rate": 1, "schedule": "exponential", "warmup": 0},
        Budget(epochs=640),
        _SABOUR,
        _SCALED,
    ),
)

_BYERLY = {
    "accuracy": 0.9983,
    "source": "Byerly, Kalganova and Dear 2021, the best single capsule model",
}
_WIDE_STEM = {"channels": (32, 48, 64, 96, 128), "strides": (1, 2, 1, 2, 1)}
_BEST = {
    **_WIDE_STEM,
    **_WARPED,
    "rotate": 12,
    "erase": 0.2,
    "batch_size": 128,
    "reconstruction_weight": 0.0005,
}
_OWN_NETWORK = (
    "our own, far smaller network, with dynamic routing where theirs has none; our own "
    "augmentation, schedule and weight decay"
)
COMPACT = replace(
    _form("compact", _BEST, Budget(minutes=30), _BYERLY, f"a far shorter run; {_OWN_NETWORK}"),
    full=_form("compact", _BEST, Budget(epochs=300), _BYERLY, _OWN_NETWORK),
)

_HINTON = {
    "accuracy": 0.9956,
    "source": "Hinton, Sabour and Frosst 2018, with the full-size network",
}
_TEMPERED = (
    "a tempered E-step, a higher variance floor, relative masses, a constant temperature and batch "
    "norm; images padded to 32x32; a margin and a rate that fit the run; other initial weights; "
    "clipped gradients; no weight decay"
)
_SMALL_MATRIX = f"the small network; a far shorter run; smaller batches; {_TEMPERED}"
MATRIX = replace(
    _form(
        "matrix-small",
        {**_DISTORTED, "iterations": 2},
        Budget(minutes=45),
        _HINTON,
        f"{_SMALL_MATRIX}; two iterations; zoom and rotation as well as shifts",
    ),
    # The paper gives no length. By these 300,000 steps, the margin of its code has risen to 0.9.
    full=_form("matrix", {"batch_size": 64, "lr": 0.003}, Budget(epochs=320), _HINTON, _TEMPERED),
)
MATRIX_ABLATION = Experiment(
    _with_control,
    "mnist",
    Budget(minutes=20),
    _HINTON,
    departures=f"{_SMALL_MATRIX}; up to 5,000 training images held out",
)

_KOSIOREK = {
    "accuracy": 0.987,
    "source": "Kosiorek, Sabour, Teh and Hinton 2019, after 300,000 steps",
}
_AS_BUILT = (
    "an attention map for each part; alpha capped at 10; PyTorch's initial weights in shared "
    "layers; scoring without noise or shifts; k-means fitted on training images, not on the test "
    "images"
)
SCAE = replace(
    _form(
        "scae",
        {},
        Budget(minutes=10),
        _KOSIOREK,
        "a far shorter run; a smaller network on 28x28, with an MLP for the set transformer; one "
        "object for each cluster, which learns from the groups in a neighbour graph of gradient "
        "histograms, in place of the sparsity terms; AdamW at a higher rate that rises and falls; "
        f"zoom, rotation and warps; {_AS_BUILT}",
        _with_histograms,
    ),
    full=_form(
        "scae", {"preset": "paper"}, Budget(epochs=640), _KOSIOREK, _AS_BUILT, _with_histograms
    ),
)
