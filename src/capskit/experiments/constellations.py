"""Finding the shapes in a scene of points."""

from typing import Any

import torch

from capskit.data.examples import split_to_score
from capskit.experiments.trial import Experiment, Trial
from capskit.runs.budget import Budget
from capskit.runs.metrics import segmentation_accuracy


def _run(trial: Trial) -> dict[str, Any]:
    result, labels = (
        trial.train("constellation", "constellation", {}),
        split_to_score(trial.splits)[1].labels,
    )
    lumped = segmentation_accuracy(torch.zeros_like(labels), labels)
    return {**result, "control": {"name": "all in one object", "accuracy": lumped}}


CONSTELLATIONS = Experiment(
    _run,
    "constellations",
    Budget(minutes=15),
    published={
        "accuracy": 0.972,
        "source": "Kosiorek et al. 2019, their best model; Nazabal et al. 2023 ran their code, and "
        "its outputs have an error of 8.6%",
    },
    departures="points choose their objects, which place rigid shapes about them; a term for "
    "filled objects in place of the prior sparsity; steps of EM in testing; a narrower encoder; "
    "AdamW at a higher rate, with clipping and larger batches; a fixed set of 200,000 scenes",
)
