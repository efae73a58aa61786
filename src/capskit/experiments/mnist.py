"""The papers' classifiers on MNIST."""

import logging
from functools import partial
from typing import Any

from capskit.experiments.trial import Experiment, Trial
from capskit.inspection.couplings import coupling_entropy
from capskit.runs.budget import Budget

log = logging.getLogger(__name__)

_TEST_EXAMPLES = 10_000
_ENTROPY_EXAMPLES = 128


def _classify(model: str, trial: Trial) -> dict[str, Any]:
    result = trial.train(model, model, {})
    if (result["split"], result["examples"]) != ("test", _TEST_EXAMPLES):
        log.warning("%s is not mnist, so the two figures do not compare.", trial.source)
    trained, examples = trial.held_out(model)
    entropy = coupling_entropy(trained.cpu(), examples.batch(slice(_ENTROPY_EXAMPLES)).x)
    return {**result, "entropy": {layer: shares[-1] for layer, shares in entropy.items()}}


def _with_control(model: str, trial: Trial) -> dict[str, Any]:
    log.info("Two runs follow: %s, and its control with one iteration.", model)
    result = _classify(model, trial)
    control = trial.train("one-iteration", model, {"iterations": 1})
    return {**result, "control": {"name": "one iteration", **control}}


CAPSNET = Experiment(
    partial(_classify, "capsnet"),
    "mnist",
    Budget(epochs=1),
    published={
        "accuracy": 0.9975,
        "source": "Sabour, Frosst and Hinton 2017; the authors' sample run is 640 epochs",
    },
    departures="a far shorter run; smaller batches; the rate rises and then falls linearly; "
    "a higher rate, but a lower one for the primary filters; initial weights scaled to the "
    "layers; 5,000 training images held out for validation",
)
COMPACT = Experiment(
    partial(_classify, "compact"),
    "mnist",
    Budget(minutes=5),
    published={
        "accuracy": 0.9975,
        "source": "Sabour, Frosst and Hinton 2017, with their much larger network",
    },
    departures="another stem, with batch norm; a light decoder; zoom and rotation as well as "
    "shifts; AdamW; 5,000 training images held out for validation",
)
MATRIX = Experiment(
    partial(_with_control, "matrix-small"),
    "mnist",
    Budget(minutes=20),
    published={
        "accuracy": 0.9956,
        "source": "Hinton, Sabour and Frosst 2018, with the full-size network",
    },
    departures="the small network; a far shorter run; a tempered E-step, relative masses and "
    "batch norm; a margin and a rate that fit the run; smaller batches; clipped gradients; "
    "5,000 training images held out for validation",
)
