"""Explaining inputs by parts or objects, with no classes at all."""

import torch
from torch import Tensor

from capskit.data.examples import UNKNOWN, Examples
from capskit.objectives.base import Objective
from capskit.objectives.scored import Evaluation, Sample, Scored


class Structure(Objective):
    name = "structure"

    def metrics(self, scored: Scored, training: Sample | None = None) -> Evaluation:
        if scored.owners is None or scored.owners.shape != scored.labels.shape:
            return None, {}
        accuracy = segmentation_accuracy(scored.owners, scored.labels)
        return accuracy, {"segmentation_error": 1 - accuracy}

    def strata(self, scored: Scored, examples: Examples) -> Tensor:
        return torch.zeros(len(examples))


def segmentation_accuracy(owners: Tensor, labels: Tensor) -> float:
    """The share of present points that are right, with objects matched to shapes in each scene."""
    from scipy.optimize import linear_sum_assignment

    present = labels != UNKNOWN
    objects, shapes = (torch.nn.functional.one_hot(each.clamp_min(0)) for each in (owners, labels))
    tables = ((objects * present[..., None]).mT @ shapes).numpy()
    right = sum(table[linear_sum_assignment(table, maximize=True)].sum() for table in tables)
    return int(right) / max(int(present.sum()), 1)
