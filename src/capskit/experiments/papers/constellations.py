"""Finding the shapes in a scene of points."""

from typing import Any

import torch
from torch import Tensor

from capskit.data.examples import UNKNOWN, Examples, split_to_score
from capskit.experiments.trial import Experiment, Trial
from capskit.objectives.structure import segmentation_accuracy
from capskit.runs.budget import Budget


def _run(trial: Trial) -> dict[str, Any]:
    result = trial.train("constellation", "constellation", {})
    scenes = split_to_score(trial.splits)[1]
    accuracy = segmentation_accuracy(by_nearness(scenes), scenes.labels)
    return {**result, "control": {"name": "nearest points", "accuracy": accuracy}}


def by_nearness(scenes: Examples) -> Tensor:
    """`(scene, point)` groups from Ward's clustering, which is told the number of shapes."""
    from scipy.cluster.hierarchy import fcluster, ward

    groups = torch.zeros_like(scenes.labels)
    for group, points, labels in zip(groups, scenes.inputs, scenes.labels, strict=True):
        present = labels != UNKNOWN
        if (count := len(labels[present].unique())) > 1:
            found = fcluster(ward(points[present, :2].numpy()), count, "maxclust")
            group[present] = torch.from_numpy(found).long()
    return groups


CONSTELLATIONS = Experiment(
    _run,
    "constellations",
    Budget(epochs=2, minutes=15),
    published={
        "accuracy": 0.972,
        "source": "Kosiorek et al. 2019, their best model; Nazabal et al. 2023 ran their code, and "
        "its outputs have an error of 8.6%",
    },
    departures="points choose their objects, which place rigid shapes about them; a term for "
    "filled objects in place of the prior sparsity; in testing, steps of EM on four turned views, "
    "of which the likeliest counts; a narrower encoder; AdamW at a higher rate, with clipping and "
    "larger batches; a fixed set of 200,000 scenes",
)
