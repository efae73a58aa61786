"""From arrays of numbers to signals: which axis is time, and what bridges the gaps."""

import dataclasses
import logging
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
_OTHER_UNIT, _SHARE_OF_JUMPS = 4, 0.1


def as_signals(
    array: NDArray[Any], lengths: NDArray[Any] | None, name: str, reading: Reading
) -> Examples:
    """`(count, steps, channels)`, padded with NaN. A row of features is one step of many channels.

    The result's `rows` are the indices of the usable examples.
    """
    if array.ndim not in (2, 3):
        raise CapskitError(f"{name} has the shape {array.shape}, not (count, steps, channels).")
    counts = [0] * len(array) if lengths is None else lengths.ravel().tolist()
    if len(counts) != len(array) or not set(counts) <= set(range(max(array.shape[1:]) + 1)):
        raise CapskitError(f"The lengths of {name} must be a count of its steps for each example.")
    if _are_features(array, lengths, reading):
        return of_steps(array.reshape(len(array), 1, -1), name, reading, features=True)
    axis = _channel_axis(array, lengths, reading) if array.ndim == 3 else None
    values = array.transpose(0, 2, 1) if axis == "first" else np.atleast_3d(array)
    if lengths is not None:
        is_real = np.arange(values.shape[1]) < lengths.reshape(-1, 1)
        values = np.where(is_real[..., None], values, np.float32("nan"))
    schema = reading.decided(channel_axis=axis)
    return dataclasses.replace(of_steps(values, name, reading), schema=schema)


def of_steps(array: NDArray[Any], name: str, reading: Reading, features: bool = False) -> Examples:
    """As `as_signals`, from an array that is known to be `(count, steps, channels)`."""
    if not reading.cuts_windows:
        limits.require_few_steps(name, array.shape[1])
    with np.errstate(over="ignore"):
        values = array.astype(np.float32, order="C")
    missing = np.isnan(values)
    unusable = missing.all((1, 2)) | np.isinf(values).any((1, 2))
    for index in np.flatnonzero(unusable):
        reading.faults.append(f"Example {index} of {name} is empty, or has infinite values.")
    incomplete = np.flatnonzero(missing.any((1, 2)) & ~unusable)
    if filled := sum(bridge_gaps(values[index]) for index in incomplete):
        how = "the training data's mean" if features else "interpolation"
        log.warning("Filled missing values in %d examples of %s by %s.", filled, name, how)
    schema = reading.decided(features=features)
    examples = dataclasses.replace(unlabelled(torch.from_numpy(values), "signal"), schema=schema)
    return examples.take(torch.from_numpy(np.flatnonzero(~unusable)))


def bridge_gaps(signal: NDArray[np.float32]) -> bool:
    """Draws straight lines through the gaps of `(steps, channels)` in place. True, if it had any.

    A channel that is missing altogether stays so, and is filled from the training part of a run.
    """
    missing = np.isnan(signal)
    end = np.flatnonzero(~missing.all(1))[-1] + 1
    for channel in np.flatnonzero(missing[:end].any(0) & ~missing.all(0)):
        known = np.flatnonzero(~missing[:, channel])
        signal[:end, channel] = np.interp(np.arange(end), known, signal[known, channel])
    return bool(missing[:end].any())


def _are_features(array: NDArray[Any], lengths: NDArray[Any] | None, reading: Reading) -> bool:
    if reading.schema:
        return reading.schema.features
    if reading.asked.kind or reading.cuts_windows:
        return reading.asked.kind == "table"
    return array.ndim == 2 and lengths is None and not are_steps(array)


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
    scores = scores[:, scores.any(0)]
    count = scores.shape[1]
    if len(rows) < _FEWEST_ROWS or count < _FEWEST_STEPS:
        return True
    scores /= np.sqrt(np.square(scores).mean())
    anywhere = (np.square(scores.sum(1)).mean() / count - 1) / (count - 1)
    near = np.array([(scores[:, lag:] * scores[:, :-lag]).mean() for lag in (1, 2)])
    # Related features often stand side by side, so among few columns it must be more marked.
    return abs(near - anywhere).max() >= min(0.5, 2 / count**0.5) * (1 - anywhere)


def _channel_axis(array: NDArray[Any], lengths: NDArray[Any] | None, reading: Reading) -> str:
    """As the run, `size`, the lengths or the padding say; otherwise time is the longer axis."""
    _, first, last = array.shape
    if reading.like and first != last and reading.like.channels in (first, last):
        return "first" if first == reading.like.channels else "last"
    if reading.schema:
        return reading.schema.channel_axis or "last"
    if reading.asked.size in ((first,), (last,)):
        return "last" if reading.asked.size == (first,) else "first"
    if lengths is not None:
        return "first" if lengths.max() > first else "last"
    is_padded = np.isnan(array[:, -1]).all(1).any()
    return "first" if first < last and not is_padded else "last"
