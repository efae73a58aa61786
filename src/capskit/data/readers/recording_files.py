"""Files that hold one recording each: arrays, or a table with a row for each time step."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, option
from capskit.data.examples import Examples, Splits
from capskit.data.readers import array_files, named_arrays, steps
from capskit.data.readers.account import matching
from capskit.data.readers.reading import Names, Reading
from capskit.data.readers.steps import Steps
from capskit.data.readers.tables import formats, time_steps
from capskit.data.readers.text_files import format_of
from capskit.data.readers.tree import Tree
from capskit.data.recordings import Recordings

Arrays = Mapping[str, NDArray[Any]]


def read_with_roles(
    tree: Tree, roles: Mapping[str, tuple[str, str | None]], reading: Reading
) -> Splits:
    """`roles` has each file's split and class by its folders. A file's own labels win."""
    found: list[Steps] = []
    for name, (split, label) in roles.items():
        with reading.noting_faults(tree.shown(name)):
            for each in _recordings_in(tree, name, reading, needs_labels=label is None):
                if each.labels is None and label is not None:
                    each = each._replace(
                        labels=np.broadcast_to(np.array(label, object), len(each.values))
                    )
                found.append(each._replace(split=each.split or split))
                reading = _after(each, reading)
    if reading.faults and not found:  # they fail alike, so one message says it all
        raise CapskitError(reading.faults[0])
    return steps.as_splits(found, tree.root, reading) if found else {}


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Examples:
    """Unlabelled, for a table that lists them. Its `rows` are the indices of the readable ones."""
    found = {}
    reading = dataclasses.replace(
        reading.told(label_column=None, group_column=None), labels="ignored"
    )
    for index, name in enumerate(names):
        with reading.noting_faults(tree.shown(name)):
            recordings = _recordings_in(tree, name, reading, needs_labels=False)
            if len(recordings) != 1:
                raise CapskitError(f"it holds {len(recordings)} recordings, and not one")
            found[index] = recordings[0]
            reading = _after(recordings[0], reading)
    steps.require_alike(list(found.values()), reading)
    signals = {index: torch.from_numpy(each.values) for index, each in found.items()}
    return Recordings.of(signals, names, reading.decided())


def _after(first: Steps, reading: Reading) -> Reading:
    """The first file settles the channels of the others, and their order."""
    return dataclasses.replace(reading, schema=reading.decided(recording=first.layout))


def _recordings_in(tree: Tree, name: str, reading: Reading, needs_labels: bool) -> list[Steps]:
    called = tree.shown(name) if reading.labels == "ignored" else name
    if (suffix := format_of(name)) not in array_files.SUFFIXES:
        return time_steps.read(
            formats.FORMATS[suffix](tree, name, reading), called, reading, needs_labels
        )
    arrays = array_files.arrays_in(tree, name, reading)
    arrays = {key: each for key, each in arrays.items() if not reading.ignores(key)}
    label_names = reading.asked.label_column or reading.recording.step_labels
    labels = _matches(label_names, arrays) if label_names else _having("labels", arrays)
    names = reading.channels or reading.asked.input_column or reading.recording.channel_names
    channels = _matches(names, arrays) if names else _only_signal(arrays, labels)
    labels = [key for key in labels if key not in channels]
    if not channels:
        problem = (
            f"it has no array {', '.join(np.ravel(names))}"
            if names
            else "it is unclear which is the signal"
        )
        listed = ", ".join(f"{key!r} {each.shape}" for key, each in arrays.items())
        raise CapskitError(
            f"{problem}. It holds {listed}. Name the channels with {option('input_column')}, where "
            "* stands for the parts of a name that differ from file to file"
        )
    if not reading.account.columns and not reading.schema:
        reading.account.columns |= dict.fromkeys(arrays, "not read")
        reading.account.columns |= dict.fromkeys(labels, "label") | dict.fromkeys(
            channels, "channel"
        )
    layout = dataclasses.replace(
        reading.recording,
        channel_names=tuple(np.ravel(names or []).tolist()),
        step_labels=str(label_names or ""),
    )
    given = arrays[labels[0]] if labels else None
    found = steps.of_array(_side_by_side(arrays, channels), given, called, reading)
    return [found._replace(layout=layout)]


def _matches(names: Names, arrays: Arrays) -> list[str]:
    """The keys that names, patterns or lists of them stand for; none, if one of those is absent."""
    keys = sorted(arrays)
    parts = [
        part.strip()
        for name in np.ravel(names).tolist()
        for part in ([name] if name in arrays else name.split(","))
    ]
    found = [
        [part] if part in arrays else [keys[at] for at in matching(part, keys)] for part in parts
    ]
    return list(dict.fromkeys(key for each in found for key in each)) if all(found) else []


def _having(role: str, arrays: Arrays) -> list[str]:
    return [key for key in arrays if named_arrays.role_by_name(key) == role]


def _only_signal(arrays: Arrays, labels: list[str]) -> list[str]:
    long = [key for key, each in arrays.items() if each.size > 1 and key not in labels]
    found = _having("inputs", arrays) or long
    return found if len(found) == 1 else []


def _side_by_side(arrays: Arrays, keys: list[str]) -> NDArray[Any]:
    signals = [np.atleast_2d(arrays[key].squeeze()) for key in keys]
    if any(each.ndim > 2 for each in signals) or len({max(each.shape) for each in signals}) > 1:
        listed = ", ".join(f"{key!r} {arrays[key].shape}" for key in keys)
        raise CapskitError(f"a recording is steps by channels, all of one length, and not {listed}")
    return np.hstack([each.T if len(each) < each.shape[1] else each for each in signals])
