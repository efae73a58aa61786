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

_FEWEST_ROWS, _FEWEST_STEPS = 16, 8  # to judge the columns by, and of a signal
_JUDGED_VALUES = 2**21
_JUDGED_ROWS = 10_000
_CHANCE_PAIRS = 1e-4  # of equal rows in a table. So few, since real features are not independent
_OTHER_UNIT, _SHARE_OF_JUMPS = 4, 0.1


def as_signals(
    array: NDArray[Any],
    lengths: NDArray[Any] | None,
    name: str,
    reading: Reading,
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
    if reading.schema or reading.asked.kind:
        features = reading.schema.features if reading.schema else reading.asked.kind == "table"
    else:
        features = rows and not are_steps(values)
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

    coarse = features and reading.schema is None and are_coarse(values[:, 0])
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


def are_coarse(rows: NDArray[np.float32]) -> bool:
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


def are_steps(rows: NDArray[Any]) -> bool:
    """Whether `(count, numbers)` are plainly one signal: of like scales, and in an order."""
    rows = rows[:: rows.size // _JUDGED_VALUES + 1].astype(np.float64)
    if rows.shape[1] < _FEWEST_STEPS:
        return False
    known = np.isfinite(rows)
    if (known[:, :-1] >= known[:, 1:]).all() and len(np.unique(known.sum(1))) > 2:
        return True  # they end at many lengths
    sizes = np.abs(rows).sum(0, where=known) / np.maximum(1, (known & (rows != 0)).sum(0))
    jumps = np.abs(np.diff(np.log(sizes[sizes > 0]))) > np.log(_OTHER_UNIT)
    if len(rows) >= _FEWEST_ROWS and jumps.sum() > max(1, _SHARE_OF_JUMPS * len(jumps)):
        return False
    return are_ordered(rows)


def are_ordered(rows: NDArray[Any]) -> bool:
    """Whether near columns correlate, and far more than distant ones. Few rows cannot deny it."""
    rows = np.ma.masked_invalid(rows[:: rows.size // _JUDGED_VALUES + 1].astype(np.float64))
    scores = ((rows - rows.mean(0)) / rows.std(0)).filled(0)
    scores, varying = scores[:, scores.any(0)], scores.any(0).sum()
    if len(rows) < _FEWEST_ROWS or varying < _FEWEST_STEPS:
        return True
    anywhere = (np.square(scores.sum(1)).mean() / np.square(scores).mean() / varying - 1) / (
        varying - 1
    )
    near = [
        (scores[:, lag:] * scores[:, :-lag]).mean() / np.square(scores).mean() for lag in (1, 2)
    ]
    # Related features often stand side by side, so among few columns it must be more marked.
    return max(abs(each - anywhere) for each in near) >= min(0.5, 2 / varying**0.5) * (1 - anywhere)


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
