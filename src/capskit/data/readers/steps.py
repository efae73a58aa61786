"""From the steps of recordings, whose label may change along the way, to labelled pieces."""

import dataclasses
import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.data.examples import Examples, Splits
from capskit.data.readers import labels
from capskit.data.readers.reading import Reading
from capskit.data.readers.signals import bridge_gaps
from capskit.data.recordings import Recordings
from capskit.data.schema import RecordingLayout

log = logging.getLogger(__name__)

_OTHER_RATE, _NEARLY_ALL = 0.1, 0.9


class Steps(NamedTuple):
    """One recording, with no break in it."""

    name: str
    values: NDArray[Any]  # (steps, channels), as `checked` gives them
    layout: RecordingLayout
    labels: NDArray[Any] | None = None  # (steps,) text, which is empty where there is no label
    group: str | None = None
    split: str | None = None
    fold: str | None = None
    kept: Mapping[str, NDArray[Any]] = {}  # by column, the `(steps,)` cells that the user keeps


def checked(values: NDArray[Any], name: str) -> NDArray[np.float32]:
    """Numbers `(steps, channels)`, with lines drawn through their gaps."""
    if values.dtype.kind not in "biuf":
        raise CapskitError(f"{name} holds {values.dtype}, but a recording is numbers.")
    with np.errstate(over="ignore"):
        values = values.astype(np.float32, order="C")
    if np.isnan(values).all() or np.isinf(values).any():
        raise CapskitError(f"{name} is empty, or has infinite values.")
    if np.isnan(values).any() and bridge_gaps(values):
        log.warning("Filled missing values in %s by interpolation.", name)
    return values


def is_one_recording(array: NDArray[Any], reading: Reading) -> bool:
    """Otherwise its first axis counts recordings."""
    if not reading.cuts_windows or array.ndim not in (1, 2):
        return False
    if array.ndim == 2 and reading.like:
        return reading.like.channels in array.shape
    return array.ndim == 1 or reading.is_one_step(*array.shape)


def of_array(array: NDArray[Any], given: NDArray[Any] | None, name: str, reading: Reading) -> Steps:
    """Time is the longer axis, unless the model's channels say otherwise. `given` are labels."""
    array = array.reshape(len(array), -1)
    channels = reading.like.channels if reading.like else 0
    is_turned = array.shape[1] != channels and (
        len(array) == channels or len(array) < array.shape[1]
    )
    values = checked(array.T if is_turned else array, name)
    if given is None or reading.labels == "ignored":
        return Steps(name, values, reading.recording)
    if given.size not in (1, len(values)):
        raise CapskitError(
            f"{name} is read as one recording of {len(values):,} steps, but it has {given.size:,} "
            "labels. Give one for each step, or shape the recordings as (count, steps, channels)."
        )
    distinct, index = np.unique(given.ravel(), return_inverse=True)
    names = np.array([labels.spelling(it) if it == it else "" for it in distinct.tolist()], object)
    return Steps(name, values, reading.recording, np.resize(names[index], len(values)))


def of_arrays(
    array: NDArray[Any],
    given: NDArray[Any] | None,
    groups: NDArray[Any] | None,
    name: str,
    reading: Reading,
) -> list[Steps]:
    """As `of_array`, but a new recording starts wherever the steps' `groups` change."""
    whole = of_array(array, given, name, reading)
    if groups is None:
        return [whole]
    if groups.size != len(whole.values):
        raise CapskitError(f"{name} needs one group for each of its {len(whole.values):,} steps.")
    return [
        whole._replace(
            name=f"{name}:{start}",
            values=whole.values[start:end],
            labels=None if whole.labels is None else whole.labels[start:end],
            group=labels.spelling(groups.flat[start].item()),
        )
        for start, end in changes_in(groups.ravel())
    ]


def changes_in(*columns: NDArray[Any]) -> list[tuple[int, int]]:
    """The start and the end of each run of rows in which none of the columns changes."""
    changed = np.any([each[1:] != each[:-1] for each in columns], axis=0)
    return list(itertools.pairwise([0, *(np.flatnonzero(changed) + 1).tolist(), len(columns[0])]))


def as_splits(recordings: Sequence[Steps], source: object, reading: Reading) -> Splits:
    """Each run of steps with one label is an example, until it is cut into windows."""
    require_alike(recordings, reading)
    splits = {}
    for split in dict.fromkeys(each.split or "train" for each in recordings):
        own = [each for each in recordings if (each.split or "train") == split]
        splits[split] = _labelled_pieces(own, source, reading)
    return dict(sorted(splits.items(), key=lambda item: item[0] != "train"))


def require_alike(recordings: Sequence[Steps], reading: Reading) -> None:
    """In their channels and, where their clocks tell it, in their rate."""
    usual = reading.recording.steps_per_second
    for each in recordings:
        rate = each.layout.steps_per_second
        if rate and not math.isclose(rate, usual := usual or rate, rel_tol=_OTHER_RATE):
            raise CapskitError(
                f"{each.name} has {rate:.4g} steps a second, where the first training recording "
                f"has {usual:.4g}. Resample them to one rate."
            )
    for first, each in itertools.pairwise(recordings):
        if first.values.shape[1] != each.values.shape[1]:
            raise CapskitError(
                f"{each.name} has {each.values.shape[1]} channels, but {first.name} has "
                f"{first.values.shape[1]}."
            )


def _labelled_pieces(recordings: Sequence[Steps], source: object, reading: Reading) -> Examples:
    has_labels = any(each.labels is not None and each.labels.any() for each in recordings)
    pieces = []
    for number, each in enumerate(recordings):
        if has_labels and each.labels is None:
            raise CapskitError(f"{each.name} has no labels, though other recordings have.")
        if has_labels and each.labels is not None:
            runs = changes_in(each.labels)
            pieces += [(number, start, end, each.labels[start]) for start, end in runs]
        else:
            pieces.append((number, 0, len(each.values), None))
    pieces = [each for each in pieces if each[3] != ""]
    numbers, starts, _, names = zip(*pieces, strict=True)
    signals = [torch.from_numpy(recordings[at].values[start:end]) for at, start, end, _ in pieces]
    schema = reading.decided(recording=recordings[0].layout)
    found = Recordings.of(dict(enumerate(signals)), [recordings[it].name for it in numbers], schema)
    found = found.starting_at(numbers, starts)
    groups = np.array([recordings[at].group or recordings[at].name for at in numbers], object)
    is_part = [
        len(signal) < len(recordings[at].values)
        for at, signal in zip(numbers, signals, strict=True)
    ]
    has_groups = any(each.group for each in recordings)
    found = dataclasses.replace(found, groups=groups if has_groups else None, adjoined=is_part)
    if all(each.fold for each in recordings):
        found = dataclasses.replace(
            found, folds=np.array([recordings[at].fold for at in numbers], object)
        )
    for column in recordings[0].kept:
        cells = np.fromiter((recordings[at].kept[column] for at in numbers), object)
        found = dataclasses.replace(found, kept_cells={**found.kept_cells, column: cells})
    if not has_labels:
        return found
    if reading.labels == "needed" and not reading.asked.input_column:
        _require_signals(signals, recordings[0].layout.channel_names)
    return labels.with_names(found, names, source, from_folders=reading.regression)


def _require_signals(pieces: Sequence[Tensor], names: Sequence[str]) -> None:
    """A column that changes only with the label or the recording would give the answer away."""
    long = [each.aminmax(dim=0) for each in pieces if len(each) > 1]
    for at, name in enumerate(names):
        levels = [float(low[at]) for low, high in long if low[at] == high[at]]
        if len(levels) >= _NEARLY_ALL * len(long) and len(set(levels)) > 1:
            raise CapskitError(
                f"The column {name!r} changes only from one label or recording to the next, so it "
                f"is no signal. Give it as {option('group_column')}, or leave it out with "
                f"{option('ignore', name)}."
            )
