"""A table with a row for each time step, as recordings."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, option
from capskit.data.readers import steps
from capskit.data.readers.names import is_identifier_name, name_key
from capskit.data.readers.reading import Reading
from capskit.data.readers.steps import Steps
from capskit.data.readers.tables import roles as rules
from capskit.data.readers.tables.clocks import Clock, clock_in
from capskit.data.readers.tables.headers import LABEL_NAMES
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.schema import RecordingLayout


def has_steps_in_rows(sheet: Sheet, reading: Reading) -> bool:
    """Otherwise each row is a whole recording, or names the file of one."""
    if not reading.cuts_windows or reading.table.width:
        return False
    worded = [at for at in range(len(sheet.names)) if not sheet.parsed[at]]
    if any(sheet.packed(at) or rules.names_recordings(sheet, at) for at in worded):
        return False
    if reading.recording.channel_names or reading.is_one_step(len(sheet.frame), sum(sheet.parsed)):
        return True
    return sheet.has_header and clock_in(sheet, 0) is not None


def read(sheet: Sheet, name: str, reading: Reading, needs_labels: bool) -> list[Steps]:
    """A recording ends where an identifier, a fold or the split changes, or the clock jumps."""
    roles, channels, clock = _roles(sheet, reading, needs_labels)
    place = {role: at for at, role in roles.items()}
    values = sheet.numbers(channels, reading.table)
    splits = sheet.splits(place.get("split"), None)
    for row, problem in sorted(sheet.problems.items()):
        reading.faults.append(f"{sheet.shown} line {sheet.frame.index[row]}: {problem}.")
    values[~sheet.usable()] = np.nan

    def cells(at: int | None) -> NDArray[Any]:
        return np.array([""] * len(sheet.frame) if at is None else sheet.words(at), object)

    labels, groups, folds = (cells(place.get(role)) for role in ("label", "group", "fold"))
    order = np.arange(len(groups))[:: -1 if clock and clock.runs_backwards() else 1]
    order = order[np.unique(groups[order], return_inverse=True)[1].argsort(kind="stable")]
    takes, rate = clock.takes_and_rate(order) if clock else (0 * order, 0.0)
    trials = [cells(at) for at in roles if roles[at] == "identifier" and _repeats(sheet, at)]
    runs = steps.changes_in(takes, *(each[order] for each in (groups, folds, splits, *trials)))
    kept = {
        sheet.names[at]: np.array(sheet.cells(at), object)
        for at in sheet.find(reading.asked.keep_column)
    }
    layout = RecordingLayout(
        steps_per_second=rate,
        channel_names=tuple(sheet.names[at] for at in channels),
        step_labels=sheet.names[place["label"]] if "label" in place else "",
        step_groups=sheet.names[place["group"]] if "group" in place else "",
    )
    found, has_labels = [], "label" in place and reading.labels != "ignored"
    for rows in (order[start:end] for start, end in runs):
        own = f"{name}:{sheet.frame.index[rows[0]]}" if len(runs) > 1 else name
        marks = groups[rows[0]] or None, splits[rows[0]], folds[rows[0]] or None
        with reading.noting_faults(own):
            signal, given = steps.checked(values[rows], own), labels[rows] if has_labels else None
            found.append(
                Steps(own, signal, layout, given, *marks, {it: kept[it][rows] for it in kept})
            )
    return found


def _roles(
    sheet: Sheet, reading: Reading, needs_labels: bool
) -> tuple[rules.Roles, list[int], Clock | None]:
    """Also the channels in the model's order, and the clock."""
    roles, named = _marks(sheet, reading, needs_labels), _named_channels(sheet, reading)
    label = next((at for at in roles if roles[at] == "label"), None)
    free = [at for at in range(len(sheet.names)) if at not in roles and at not in named]
    clocks = {at: clock for at in free if (clock := clock_in(sheet, at))}
    roles |= dict.fromkeys(clocks, "time") | {at: "channel" for at in named if at not in roles}
    # Of the training files, the first names the channels, and the others may have no more.
    are_settled = bool(reading.channels or reading.asked.input_column) or reading.labels != "needed"
    for at in (at for at in free if at not in clocks):
        roles[at] = _role_of(sheet, at, label, bool(named) and are_settled)
        if named and roles[at] == "channel":
            raise CapskitError(
                f"{sheet.shown} has a column {sheet.names[at]!r} that the other files lack. Leave "
                f"it out with {option('ignore', sheet.names[at])}."
            )
    if not (channels := [at for at in named or sorted(roles) if roles[at] == "channel"]):
        raise CapskitError(f"{sheet.shown} has no column of numbers to learn from.")
    if not reading.account.columns and not reading.recording.channel_names:
        reading.account.columns |= {sheet.names[at]: roles[at] for at in sorted(roles)}
    # Of a date and a time of day, the finer counts.
    finest = max(clocks.values(), key=lambda each: len(np.unique(each.times)), default=None)
    return roles, channels, finest


def _repeats(sheet: Sheet, at: int) -> bool:
    return bool(len(sheet.counts(at)) <= sheet.filled[at] / 2)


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
    roles |= dict.fromkeys(free(sheet.named("fold")), "fold")
    told = sheet.find(asked.label_column) if asked.label_column else []
    labels = told or as_before(before.step_labels) or sheet.named(LABEL_NAMES[0])
    if len(told) > 1:
        raise CapskitError("A table of time steps has its labels in one column, and not several.")
    roles |= dict.fromkeys(free(labels), "label")
    identifiers = [at for at in everything if is_identifier_name(sheet.names[at])]
    repeating = [at for at in identifiers if _repeats(sheet, at)]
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
    counts_the_rows = sheet.parsed[at] and (np.diff(sheet.column(at)) == 1).all()
    if is_identifier_name(sheet.names[at]) or counts_the_rows:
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
