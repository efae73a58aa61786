"""Random choices, keyed by seed and epoch so that resuming needs no generator's state."""

import contextlib
import warnings

import numpy as np
import torch
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.data import time_splits
from capskit.data.examples import Examples

_HOLD_OUT, _ORDER, _DRAWS = range(3)
_DUE = 3  # a class whose share would be so many examples gets at least one group


def hold_out(
    examples: Examples, share: float, most: int, seed: int, stratified: bool = True
) -> tuple[Examples, Examples]:
    """The rest, and a shuffled `share`. If stratified, every class keeps an example in the rest,
    even if that leaves none to hold out.

    A group goes to one side as a whole, and counts for the class of its first example. Of
    a class that has only one recording, the end is held out, and a gap before it goes to neither.
    """
    if examples.spans is None:
        return _hold_out_groups(examples, share, most, seed, stratified)
    whole, in_time = time_splits.ways_to_split(examples)
    share = min(share, most / len(examples))
    parts = [whole[:0], *(time_splits.last_share(examples, each, share) for each in in_time)]
    if len(whole):
        with contextlib.suppress(CapskitError):  # the groups may be too few
            groups = _hold_out_groups(examples.take(whole), share, most, seed, stratified)[1]
            parts.append(examples.places_of(groups))
    rest, own = _with_gap(examples, torch.cat(parts))
    return examples.take(rest), shuffled(examples.take(own), seed)


def _with_gap(examples: Examples, own: Tensor) -> tuple[Tensor, Tensor]:
    """The indices that are left to train on beside a held-out part, and those that it scores."""
    own = time_splits.without_overlap(examples, own)
    return time_splits.clear_of(examples, examples.take(own)).nonzero()[:, 0], own


def _hold_out_groups(
    examples: Examples, share: float, most: int, seed: int, stratified: bool
) -> tuple[Examples, Examples]:
    rng, everyone = np.random.default_rng([seed, _HOLD_OUT]), np.arange(len(examples))
    groups = everyone if examples.groups is None else examples.groups
    _, firsts, group_of, sizes = np.unique(groups, True, True, True)
    strata = (examples if stratified else examples.unlabelled()).strata().numpy()
    labels = strata[firsts]
    if examples.groups is not None and len(set(labels)) == len(labels):
        if stratified and not examples.numeric and (strata == labels[group_of]).all():
            raise CapskitError("Every class is just one group, which leaves none to validate on.")
        labels = 0 * labels  # the groups mix their classes
    # Spread each class evenly over [0, 1): then the lowest ranks are a stratified sample.
    ranks = np.full(len(labels), np.inf)
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels == label))
        ranks[members[1:]] = (np.arange(len(members) - 1) + rng.random()) / len(members)
    wanted, by_rank = min(max(1, round(share * len(examples))), most), ranks.argsort(kind="stable")
    free = by_rank[: np.isfinite(ranks).sum()]
    chosen = free[: np.searchsorted(sizes[by_rank].cumsum(), wanted) + 1]
    if not len(chosen) and examples.groups is not None:
        raise CapskitError("There is just one group, which leaves none to validate on.")
    if examples.groups is not None:  # a large class of few groups may have been passed over
        waiting = free[len(chosen) :]
        stratum = np.unique(labels, return_inverse=True)[1]  # labels may be negative
        due = np.bincount(stratum, sizes)[stratum] * wanted >= _DUE * len(examples)
        due |= examples.spans is not None  # a recording has many windows
        waiting = waiting[due[waiting] & ~np.isin(labels[waiting], labels[chosen])]
        chosen = np.append(chosen, waiting[np.unique(labels[waiting], return_index=True)[1]])
        by_rank = np.append(chosen, by_rank[~np.isin(by_rank, chosen)])
    order = torch.from_numpy(by_rank.argsort()[group_of].argsort(kind="stable"))
    count = sizes[chosen].sum()
    held_out = order[:count] if examples.groups is None else order[:count][rng.permutation(count)]
    return examples.take(order[count:].sort().values), examples.take(held_out)


def folds_of(examples: Examples, count: int, seed: int) -> list[tuple[Tensor, Tensor]]:
    """For each fold, the indices of the rest and its own.

    No group is split, except in time for a class that has only one recording.
    """
    if examples.spans is None or examples.folds is not None:
        return _folds_of_groups(examples, count, seed)
    whole, in_time = time_splits.ways_to_split(examples)
    parts = [each.tensor_split(count) for each in in_time]
    if len(whole):
        folds = _folds_of_groups(examples.take(whole), count, seed)
        parts.append(tuple(whole[own] for _, own in folds))
    folds = [_with_gap(examples, torch.cat(own)) for own in zip(*parts, strict=True)]
    if not all(len(rest) and len(own) for rest, own in folds):
        raise CapskitError(
            f"The recordings are too short for {count} folds with gaps between them. Give a "
            f"shorter {option('window')}."
        )
    return folds


def _folds_of_groups(examples: Examples, count: int, seed: int) -> list[tuple[Tensor, Tensor]]:
    from sklearn.model_selection import StratifiedGroupKFold, StratifiedKFold

    if examples.folds is not None:
        names, fold = np.unique(examples.folds, return_inverse=True)
        if len(names) != count:
            raise CapskitError(
                f"The data has {len(names)} folds of its own. Give {option('folds', len(names))}, "
                f"or {option('ignore', 'fold')} for new ones."
            )
        of_each = torch.from_numpy(fold)
        places = sorted(range(count), key=lambda at: (len(names[at]), names[at]))
        return [((of_each != at).nonzero()[:, 0], (of_each == at).nonzero()[:, 0]) for at in places]
    strata = examples.strata().numpy()
    units = len(examples) if examples.groups is None else len(set(examples.groups))
    if count > units:
        noun = "examples" if examples.groups is None else "groups"
        raise CapskitError(f"{option('folds')} is {count}, but there are only {units} {noun}.")
    if np.unique(strata, return_counts=True)[1].max() < count:
        strata = 0 * strata
    kind = StratifiedKFold if examples.groups is None else StratifiedGroupKFold
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)  # of rare classes, which each run names too
        splitter = kind(count, shuffle=True, random_state=seed)
        folds = list(splitter.split(strata, strata, examples.groups))
    if not all(len(own) for _, own in folds):
        raise CapskitError(f"The groups are too uneven for {count} folds. Ask for fewer.")
    return [(torch.from_numpy(rest), torch.from_numpy(own)) for rest, own in folds]


def epoch_order(count: int, seed: int, epoch: int) -> Tensor:
    return torch.from_numpy(np.random.default_rng([seed, _ORDER, epoch]).permutation(count))


def shuffled(examples: Examples, seed: int, most: int | None = None) -> Examples:
    """All of them, or a random sample of `most`."""
    return examples.take(epoch_order(len(examples), seed, 0)[:most])


def in_turn(groups: Tensor) -> Tensor:
    """Indices: every group's first member, then every group's second, and so on."""
    grouped = groups.argsort(stable=True)
    return grouped[ranks_within(groups)[grouped].argsort(stable=True)]


def one_of_each_first(examples: Examples) -> Examples:
    """In their order otherwise, so that the first few of them lack no class."""
    return examples.take((ranks_within(examples.strata()) > 0).argsort(stable=True))


def ranks_within(groups: Tensor) -> Tensor:
    """For each member, how many of its group come before it."""
    sizes = groups.unique(return_counts=True)[1]
    ranks = torch.arange(len(groups)) - (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
    return ranks[groups.argsort(stable=True).argsort()]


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
