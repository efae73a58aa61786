"""Training on only a few objects of each class."""

import dataclasses

import numpy as np
import torch

from capskit.core.errors import CapskitError, option
from capskit.data.examples import Examples
from capskit.data.scenes import NO_MARK, Scenes


def few_of_each(training: Examples, shots: int, seed: int) -> Examples:
    """`shots` random examples of each class; of scenes, objects, with the others left unmarked."""
    if not training.classes or training.multi_label or training.numeric:
        raise CapskitError(f"{option('shots')} needs data with one label for each example.")
    scenes = isinstance(training, Scenes)
    labels = (training.labels[..., 0] if scenes else training.labels).flatten().numpy()
    chosen, rng = torch.zeros(len(labels), dtype=torch.bool), np.random.default_rng(seed)
    for label in range(len(training.classes)):
        chosen[rng.permutation(np.flatnonzero(labels == label))[:shots]] = True
    if not scenes:
        return training.take(chosen.nonzero()[:, 0])
    chosen = chosen.view(len(training), -1)
    marks = training.labels.where(chosen[..., None], NO_MARK)
    return dataclasses.replace(training, labels=marks).take(chosen.any(1).nonzero()[:, 0])
