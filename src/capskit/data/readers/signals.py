"""From arrays of numbers to signals: which axis is time, and what bridges the gaps."""

import dataclasses
import logging
import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data import limits
from capskit.data.examples import Examples, unlabelled
from capskit.data.readers.reading import Reading

log = logging.getLogger(__name__)

_FEWEST_ROWS = 16  # to judge the columns' units by
_PIECE = 2**18  # values, which stay in the processor's cache
_JUDGED_ROWS = 10_000
_CHANCE_PAIRS = 1e-4  # of equal rows in a table. So few, since real features are not independent
_OTHER_UNIT, _SHARE_OF_JUMPS = 4, 0.1


def as_signals(
    array: NDArray[Any],
    lengths: NDArray[Any] | None,
    name: str,
    reading: Reading,
    named_features: bool = False,
    channels_last: bool = False,
) -> Examples:
    """`(count, steps, channels)`, padded with NaN. A row of features is one step of many channels.

    The result's `rows` are the indices of the usable examples.
    """
    if array.ndim not in (2, 3):
        raise CapskitError(f"{name} has the shape {array.shape}, not (count, steps, channels).")
    if lengths is not None and not (
        lengths.size == len(array)
        and lengths.dtype.kind in "iuf"
        and np.isin(lengths, np.arange(max(array.shape[1:]) + 1)).all()
    ):
        raise CapskitError(f"The lengths of {name} must be a count of its steps for each example.")
    with np.errstate(over="ignore"):
        values = array.astype(np.float32, order="C")
    axis, rows = None, array.ndim == 2 and lengths is None
    features = (
        reading.schema.features
        if reading.schema
        else rows and (named_features or (not _are_padded(values) and _in_different_units(values)))
    )
    if features:
        values, lengths = values.reshape(len(values), 1, -1), None
    elif array.ndim == 2:
        values = values[..., None]
    elif not channels_last:
        axis = "first" if _has_channels_first(array, lengths, reading) else "last"
        values = values.transpose(0, 2, 1) if axis == "first" else values
    limits.require_few_steps(name, values.shape[1])
    values, steps = np.ascontiguousarray(values), np.arange(1, values.shape[1] + 1)
    if lengths is not None:
        values[steps > lengths.reshape(-1, 1)] = np.nan

    coarse = features and reading.schema is None and _are_coarse(values[:, 0])
    schema = reading.decided(features=features, channel_axis=axis, coarse=coarse)
    usable: Any = np.ones(len(values), bool)
    if not (finite := np.isfinite(values)).all():
        usable = finite.any((1, 2)) & ~np.isinf(values).any((1, 2))
        ends = values.shape[1] - np.flip(finite.any(2), 1).argmax(1)
        with_gaps = np.flatnonzero(usable & (finite.sum((1, 2)) < ends * values.shape[2]))
        for index in () if features else with_gaps:
            _bridge_gaps(values[index, : ends[index]])
        if len(with_gaps):
            how = "the training data's mean" if features else "interpolation"
            log.warning(
                "Filled missing values in %d examples of %s by %s.", len(with_gaps), name, how
            )
    reading.faults.extend(
        f"Example {index} of {name} is empty, or has values that are infinite."
        for index in np.flatnonzero(~usable)
    )
    examples = dataclasses.replace(unlabelled(torch.from_numpy(values), "signal"), schema=schema)
    return examples.take(torch.from_numpy(np.flatnonzero(usable)))


def _bridge_gaps(signal: NDArray[np.float32]) -> None:
    """Draws straight lines through the gaps of `(steps, channels)`, in place.

    A channel that is missing altogether stays so, and is filled from the training part of a run.
    """
    missing = np.isnan(signal)
    for channel in np.flatnonzero(missing.any(0) & ~missing.all(0)):
        known = np.flatnonzero(~missing[:, channel])
        signal[:, channel] = np.interp(np.arange(len(signal)), known, signal[known, channel])


def _are_coarse(rows: NDArray[np.float32]) -> bool:
    """Whether two different examples may well be equal, if their features are independent."""
    sample = rows[:: len(rows) // _JUDGED_ROWS + 1]
    distinct = np.array(list({row.tobytes(): row for row in sample}.values()))
    pairs, equal_pairs = max(1, math.comb(len(distinct), 2)), float(math.comb(len(rows), 2))
    for column in distinct.T:
        counts = np.unique(column, return_counts=True)[1]
        equal_pairs *= (1 + (counts * (counts - 1) / 2).sum()) / (1 + pairs)
        if equal_pairs < _CHANCE_PAIRS:
            return False
    return True


def _are_padded(rows: NDArray[np.float32]) -> bool:
    """Whether some rows end well before others, and none goes on after a gap near the end."""
    missing = np.isnan(rows[:, -3:])
    return bool(missing.all(1).any() and (missing[:, 1:] >= missing[:, :-1]).all())


def _in_different_units(rows: NDArray[np.float32]) -> bool:
    """Neighbouring steps of a signal are of like size. Neighbouring features often are not."""
    totals, counts = np.zeros((2, rows.shape[1]))
    for piece in np.array_split(rows, rows.size // _PIECE + 1):
        sizes = np.abs(piece)
        sizes[~np.isfinite(sizes)] = 0
        totals += sizes.sum(0, np.float64)
        counts += (sizes > 0).sum(0, np.int32)
    sizes = totals[counts > 0] / counts[counts > 0]
    if len(rows) < _FEWEST_ROWS or len(sizes) < 2:
        return False
    jumps = np.abs(np.diff(np.log(sizes))) > np.log(_OTHER_UNIT)
    return bool(jumps.mean() > _SHARE_OF_JUMPS and jumps.sum() >= min(2, len(jumps) / 4))


def _has_channels_first(
    array: NDArray[Any], lengths: NDArray[Any] | None, reading: Reading
) -> bool:
    """As the run, `size`, the lengths or the padding say; otherwise time is the longer axis."""
    _, first, last = array.shape
    if reading.like and first != last and reading.like.channels in (first, last):
        return bool(first == reading.like.channels)
    if reading.schema:
        return reading.schema.channel_axis == "first"
    if reading.asked.size in ((first,), (last,)):
        return bool(reading.asked.size != (first,))
    if lengths is not None:
        return bool(lengths.max() > first)
    if array.dtype.kind == "f" and np.isnan(array[:, -1]).all(1).any():
        return False
    return bool(first < last)
