"""Splitting pieces of recordings, such that no piece is close in time to one on the other side."""

import math

import numpy as np
import torch
from torch import Tensor

from capskit.data.examples import Examples

_APART = 2**40  # steps between recordings, on the one line of time on which all are placed


def ways_to_split(pieces: Examples) -> tuple[Tensor, list[Tensor]]:
    """The indices of those that are held out as whole groups, and of each class that cannot be.

    A group stays in training if it is the only one of some class. The classes that no other group
    has are split in time, and their indices are in that order.
    """
    groups = _spans(pieces)[:, 0].numpy() if pieces.groups is None else pieces.groups
    group = np.unique(groups, return_inverse=True)[1]
    strata = np.zeros(len(pieces), int) if pieces.numeric else pieces.strata().numpy()
    names, sizes = np.unique(np.unique(np.stack([strata, group]), axis=1)[0], return_counts=True)
    is_free = ~np.isin(group, group[np.isin(strata, names[sizes == 1])])
    in_order = _on_one_line(pieces)[:, 0].argsort(stable=True)
    lone = np.setdiff1d(strata, strata[is_free])
    by_class = [in_order[strata[in_order.numpy()] == each] for each in lone]
    return torch.from_numpy(np.flatnonzero(is_free)), by_class


def last_share(pieces: Examples, in_order: Tensor, share: float) -> Tensor:
    """The last of those indices; none, if that would leave nothing of them to train on."""
    last = in_order[-math.ceil(share * len(in_order)) :]
    return last if clear_of(pieces.take(in_order), pieces.take(last)).any() else last[:0]


def clear_of(examples: Examples, held_out: Examples) -> Tensor:
    """Bool `(examples,)`: whether each is as far from every held-out piece as that is long."""
    if examples.spans is None or not len(held_out):
        return torch.ones(len(examples), dtype=torch.bool)
    start, end, _ = _on_one_line(held_out).T
    barred_from, order = (2 * start - end).sort()
    barred_until = (2 * end - start)[order].cummax(0).values
    own_start, _, own_end = _on_one_line(examples).T.contiguous()
    before = torch.searchsorted(barred_from, own_end)
    return (before == 0) | (barred_until[before - 1] <= own_start)


def without_overlap(pieces: Examples, chosen: Tensor) -> Tensor:
    """Those of the `chosen` indices whose windows do not overlap an earlier one that is kept."""
    if not pieces.schema.recording.window_steps:
        return chosen
    times, kept, free_from = _on_one_line(pieces)[chosen], [], 0
    order = times[:, 0].argsort(stable=True)
    for index, (start, end, _) in zip(chosen[order].tolist(), times[order].tolist(), strict=True):
        if start >= free_from:
            kept.append(index)
            free_from = end
    return torch.tensor(kept).long()


def _on_one_line(pieces: Examples) -> Tensor:
    """`(pieces, 3)`: the start, the end and the latest end."""
    return _spans(pieces)[:, 1:] + _APART * _spans(pieces)[:, :1]


def _spans(pieces: Examples) -> Tensor:
    assert pieces.spans is not None
    return pieces.spans
