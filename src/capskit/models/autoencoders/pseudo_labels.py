"""The groups that a clustering model learns as if they were classes, and their renewal.

`scae` and its controls share all of this, since none of it is particular to capsules.

If objects start at random, a short run merges some classes and splits others. So each image is
described by histograms of its edges, on a grid that follows the figure's centre and size, and is
linked to its ten nearest neighbours. That graph is cut into one group for each cluster. For each
further round it is built again, from the histograms and the model's own features, and the groups
spread along its edges, which corrects their borders. A short budget builds the graph on a share of
the images, and the others join their neighbours in it.
"""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.task import Batch
from capskit.models.autoencoders.gradient_histograms import gradient_histograms
from capskit.models.autoencoders.neighbour_graph import find_groups, improve_groups

Features = Callable[[Tensor], Tensor]  # from images to what a model sees, `(batch, feature)`
Targets = Callable[[Iterable[Batch]], Tensor]

_OF_HISTOGRAMS, _OF_FEATURES = 100, 50  # principal components
_MOST_FITTED = 15_000
_SECONDS_FOR_WHOLE_GRAPHS = 0.004  # of a run's budget, for each image


def affordable_share(seconds_each: float) -> float:
    """Of the images in a graph, where the budget has so many seconds for each."""
    return min(1.0, seconds_each / _SECONDS_FOR_WHOLE_GRAPHS)


def targets(
    features: Features, count: int, share: float | Literal["auto"], rounds: int
) -> list[Targets]:
    """For the stage of each round, what makes its `count` groups."""
    graph = count, 1.0 if share == "auto" else share
    renewals = [partial(_renewed_groups, features, *graph) for _ in range(rounds - 1)]
    return [partial(_first_groups, *graph), *renewals]


def _first_groups(count: int, share: float, batches: Iterable[Batch]) -> Tensor:
    histograms = torch.cat([gradient_histograms(x).cpu() for x, _ in batches])
    return find_groups(described(histograms, histograms), count, share)


def _renewed_groups(
    features: Features, count: int, share: float, batches: Iterable[Batch]
) -> Tensor:
    """The batches' groups, corrected in a graph that also knows what the model has learned."""
    found = [(gradient_histograms(x), features(x), groups) for x, groups in batches]
    histograms, learned, groups = (torch.cat(each).cpu() for each in zip(*found, strict=True))
    both = described(histograms, histograms), described(learned, learned, _OF_FEATURES)
    return improve_groups(torch.cat(both, 1), groups, count, share)


def described(features: Tensor, known: Tensor, components: int = _OF_HISTOGRAMS) -> Tensor:
    """Unit vectors, along the principal components of the `known` features.

    They are half whitened, so that the first few components do not decide alone.
    """
    sample = known[:: len(known) // _MOST_FITTED + 1].double()
    centred = sample - sample.mean(0)
    variances, axes = (each[..., -components:] for each in torch.linalg.eigh(centred.T @ centred))
    axes = axes * variances.clamp_min(1e-6 * variances[-1] + 1e-12) ** -0.25
    return F.normalize((features - sample.mean(0).float()) @ axes.float(), dim=1)
