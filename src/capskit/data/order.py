"""Random choices, keyed by seed and epoch so that resuming needs no generator's state."""

import numpy as np
import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples

_HOLD_OUT, _ORDER, _DRAWS = range(3)


def hold_out(
    examples: Examples, share: float, most: int, seed: int, stratified: bool = True
) -> tuple[Examples, Examples]:
    """The rest, and a shuffled `share`. If stratified, every class keeps an example in the rest."""
    rng = np.random.default_rng([seed, _HOLD_OUT])
    labels = (examples if stratified else examples.unlabelled()).strata().numpy()
    # Spread each class evenly over [0, 1): then the lowest ranks are a stratified sample.
    ranks = np.full(len(labels), np.inf)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        ranks[members[1:]] = (np.arange(len(members) - 1) + rng.random()) / len(members)
    count = min(max(1, round(share * len(labels))), most, int(np.isfinite(ranks).sum()))
    if count == 0:
        cause = "Every class has" if stratified else "There is"
        raise CapskitError(f"{cause} just one example, which leaves none to validate on.")
    order = torch.from_numpy(np.argsort(ranks, kind="stable"))
    return examples.take(order[count:].sort().values), examples.take(order[:count])


def epoch_order(count: int, seed: int, epoch: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng([seed, _ORDER, epoch]).permutation(count))


def shuffled(examples: Examples, seed: int, most: int | None = None) -> Examples:
    """All of them, or a random sample of `most`."""
    return examples.take(epoch_order(len(examples), seed, 0)[:most])


def balanced_order(strata: Tensor, seed: int, epoch: int) -> Tensor:
    """As many indices as there are examples, with every stratum equally often."""
    rng = np.random.default_rng([seed, _ORDER, epoch])
    _, stratum, counts = np.unique(strata.numpy(), return_inverse=True, return_counts=True)
    # Evenly spaced draws over shuffled examples: none is taken more often than it must be.
    grouped = np.lexsort((rng.random(len(stratum)), stratum))
    ends = np.cumsum(1 / counts[stratum[grouped]])
    places = (np.arange(len(ends)) + rng.random()) * ends[-1] / len(ends)
    return torch.from_numpy(rng.permutation(grouped[np.searchsorted(ends[:-1], places)]))


def epoch_draws(count: int, width: int, seed: int, epoch: int) -> Tensor:
    """`(count, width)` uniform numbers in [-1, 1): one row per example, whatever its batch."""
    draws = np.random.default_rng([seed, _DRAWS, epoch]).random((count, width), dtype=np.float32)
    return torch.from_numpy(2 * draws - 1)
