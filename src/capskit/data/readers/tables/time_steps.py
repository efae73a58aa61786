"""A table with a row for each time step, as recordings."""

import contextlib
import dataclasses
import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, option
from capskit.data.readers import steps
from capskit.data.readers.names import is_identifier_name, name_key
from capskit.data.readers.reading import Reading
from capskit.data.readers.steps import Steps
from capskit.data.readers.tables import roles as rules
from capskit.data.readers.tables.headers import LABEL_NAMES
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.schema import RecordingLayout

_PAUSE = 10  # a jump of the clock by more than so many of its usual ticks ends a recording
_FEWEST_TICKS = 0.02  # the share of the rows on which even a coarse clock moves on


def has_steps_in_rows(sheet: Sheet, reading: Reading) -> bool:
    """Otherwise each row is a whole recording, or names the file of one."""
    if not reading.cuts_windows or reading.table.width:
        return False
    worded = [at for at in range(len(sheet.names)) if not sheet.parsed[at]]
    if any(sheet.packed(at) or rules.names_recordings(sheet, at) for at in worded):
        return False
    return bool(reading.recording.channel_names) or reading.is_one_step(sum(sheet.parsed))


def read(sheet: Sheet, name: str, reading: Reading, needs_labels: bool) -> list[Steps]:
    """A recording ends where the group or the split changes, and where the clock jumps."""
    roles = _marks(sheet, reading, needs_labels)
    place = {role: at for at, role in roles.items()}
    marks = {
        role: np.array(
            sheet.words(place[role]) if role in place else [""] * len(sheet.frame), object
        )
        for role in ("label", "group")
    }
    splits = sheet.splits(place.get("split"), None)
    order = np.unique(marks["group"], return_inverse=True)[1].argsort(kind="stable")
    labels, groups, splits = marks["label"][order], marks["group"][order], splits[order]

    named = _named_channels(sheet, reading)
    free = [at for at in range(len(sheet.names)) if at not in roles and at not in named]
    may_restart = (labels[1:] != labels[:-1]) | (groups[1:] != groups[:-1])
    clocks = {
        at: _clock(sheet, at, order, None if "label" not in place and named else may_restart)
        for at in free
    }
    times = {at: each for at, each in clocks.items() if each is not None}
    roles |= dict.fromkeys(times, "time")
    roles |= {
        at: _role_of(sheet, at, place.get("label"), bool(named)) for at in free if at not in times
    }
    roles |= {at: "channel" for at in named if at not in roles}
    channels = [at for at in named or sorted(roles) if roles[at] == "channel"]
    if not channels:
        raise CapskitError(f"{sheet.shown} has no column of numbers to learn from.")
    if not reading.account.columns and not reading.recording.channel_names:
        reading.account.columns |= {sheet.names[at]: roles[at] for at in sorted(roles)}

    values = sheet.numbers(channels, reading.table)
    for row, problem in sorted(sheet.problems.items()):
        reading.faults.append(f"{sheet.shown} line {sheet.frame.index[row]}: {problem}.")
    values[~sheet.usable()] = np.nan
    takes, rate = _takes_and_rate(list(times.values()), len(order))
    layout = dataclasses.replace(
        RecordingLayout(steps_per_second=rate),
        channel_names=tuple(sheet.names[at] for at in channels),
        step_labels=sheet.names[place["label"]] if "label" in place else "",
        step_groups=sheet.names[place["group"]] if "group" in place else "",
    )
    found, runs = [], steps.changes_in(groups, splits, takes)
    for start, end in runs:
        own = f"{name}:{sheet.frame.index[order[start]]}" if len(runs) > 1 else name
        given = labels[start:end] if "label" in place and reading.labels != "ignored" else None
        with reading.noting_faults(own):
            signal = steps.checked(values[order[start:end]], own)
            found.append(Steps(own, signal, layout, given, groups[start] or None, splits[start]))
    return found


def _marks(sheet: Sheet, reading: Reading, needs_labels: bool) -> rules.Roles:
    """The columns that are ignored, and those of the split, the group and the label."""
    asked, before, everything = reading.asked, reading.recording, range(len(sheet.names))
    roles = {at: "ignored" for at in everything if reading.ignores(sheet.names[at], str(at + 1))}

    def free(places: list[int]) -> list[int]:
        return [at for at in places if at not in roles][:1]

    def as_before(name: str) -> list[int]:
        return [at for at in everything if name and sheet.keys[at] == name_key(name)]

    if (split := sheet.split_column()) is not None:
        roles.setdefault(split, "split")
    told = sheet.find(asked.label_column) if asked.label_column else []
    labels = told or as_before(before.step_labels) or sheet.named(LABEL_NAMES[0])
    if len(told) > 1:
        raise CapskitError("A table of time steps has its labels in one column, and not several.")
    roles |= dict.fromkeys(free(labels), "label")
    identifiers = [at for at in everything if is_identifier_name(sheet.names[at])]
    repeating = [at for at in identifiers if len(sheet.counts(at)) <= sheet.filled[at] / 2]
    repeating.sort(key=lambda at: len(sheet.counts(at)))  # that which holds the others comes first
    groups = sheet.find(asked.group_column) if asked.group_column else as_before(before.step_groups)
    roles |= dict.fromkeys(free(groups or repeating), "group")
    if needs_labels and not labels and not before.channel_names:
        others = [at for at in everything if at not in roles and sheet.filled[at]]
        roles |= dict.fromkeys(rules.find_labels(sheet, others, reading)[:1], "label")
    return roles


def _named_channels(sheet: Sheet, reading: Reading) -> list[int]:
    names = reading.channels or reading.asked.input_column or reading.recording.channel_names
    return sheet.find(names) if names else []


def _role_of(sheet: Sheet, at: int, label: int | None, is_left_over: bool) -> str:
    if not sheet.filled[at]:
        return "empty"
    if label is not None and rules.pairs_with(sheet, at, label):
        return "copy of the label"
    if is_identifier_name(sheet.names[at]):
        return "identifier"
    if is_left_over or (not sheet.numeric(at) and len(sheet.counts(at)) == 1):
        return "note"
    if not sheet.numeric(at):
        raise CapskitError(
            f"The column {sheet.names[at]!r} of {sheet.shown} is no channel of numbers. Give it as "
            f"{option('label_column')} or {option('group_column')}, or leave it out with "
            f"{option('ignore', sheet.names[at])}."
        )
    return "channel"


def _clock(
    sheet: Sheet, at: int, order: NDArray[Any], may_restart: NDArray[Any] | None
) -> NDArray[Any] | None:
    """The column as floats, if it tells the time: it goes back only where a recording may start."""
    import pandas

    times = sheet.column(at)
    if not sheet.parsed[at] and sheet.numeric(at):
        times = sheet.numbers([at], Reading().table, np.float64)[:, 0]
    elif not sheet.parsed[at]:
        with contextlib.suppress(ValueError, TypeError), warnings.catch_warnings(action="ignore"):
            dates = pandas.to_datetime(times, utc=True)
            times = (dates - dates.min()).total_seconds().to_numpy()
    if times.dtype == object:
        return None
    ticks = np.diff(times := times[order])
    goes_back = ticks < 0
    is_steady = (
        goes_back.mean() < _FEWEST_TICKS if may_restart is None else may_restart[goes_back].all()
    )
    return times if len(ticks) and is_steady and (ticks > 0).mean() >= _FEWEST_TICKS else None


def _takes_and_rate(clocks: list[NDArray[Any]], rows: int) -> tuple[NDArray[Any], float]:
    """`(rows,)` numbers that change at each jump of a clock; and the steps in a second, or 0.

    Only dates and fractions are taken for seconds, as whole numbers may count anything.
    """
    jumps, rate = np.zeros(rows - 1, bool), 0.0
    for times in clocks:
        ticks = np.diff(times)
        own = (ticks < 0) | (ticks > _PAUSE * np.median(ticks[ticks > 0]))
        jumps |= own
        if (times % 1 > 0).any():
            rate = float(1 / np.nanmean(ticks[~own]))
    return np.append(0, jumps.cumsum()), rate
