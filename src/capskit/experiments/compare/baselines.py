"""Controls that train no network."""

import time
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor

from capskit.data.examples import Examples
from capskit.models.autoencoders.gradient_histograms import gradient_histograms
from capskit.models.autoencoders.neighbour_graph import by_vote, find_groups
from capskit.models.autoencoders.pseudo_labels import described
from capskit.models.base import Model
from capskit.objectives.clusters import right_when_matched


class Baseline(NamedTuple):
    name: str
    title: str  # in a sentence
    # From a model, whose task and input it shares, and from prepared training and test examples:
    # how right each answer is.
    answer: Callable[[Model, Examples, Examples], Tensor]

    def contest(
        self, model: Model, training: Examples, test: Examples
    ) -> tuple[Tensor, dict[str, float]]:
        """As `Objective.contest`, with its cost as the further figures."""
        began = time.monotonic()
        right = self.answer(model, model.input.prepare(training), test)
        return right, {"parameters": 0, "epochs": 0, "seconds": round(time.monotonic() - began, 1)}


def _cluster_histograms(model: Model, training: Examples, test: Examples) -> Tensor:
    """The groups from which `scae` starts. Test images take the vote of their neighbours."""
    size, cpu = model.objective.batch_size, torch.device("cpu")
    known, asked = (
        torch.cat([gradient_histograms(x) for x, _ in each.batches(size, cpu)])
        for each in (training, test)
    )
    known, asked = described(known, known), described(asked, known)
    groups = find_groups(known, len(model.classes), share=1)
    return right_when_matched(by_vote(known, groups, asked), test.labels)


HISTOGRAMS = Baseline("histograms", "fixed gradient histograms", _cluster_histograms)
BASELINES: Mapping[str, tuple[Baseline, ...]] = {"clusters": (HISTOGRAMS,)}  # by the objective
