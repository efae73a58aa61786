"""Rows that name a recording, with a start and an end or a duration: they are segments of it."""

import dataclasses
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import roles as rules
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.recordings import Recordings
from capskit.data.schema import Schema, TableLayout
from capskit.data.windows import steps_per_second

_UNIT = r"(time|sample|index|step)?(\(?(s|secs?|seconds)\)?)?"
_NAMES = {"start": "start|onset|begin", "end": "end|stop|offset", "duration": "duration"}
_OVERRUN = 0.1  # of its length, by which a segment may end after its file does


def columns_of(sheet: Sheet, reading: Reading) -> rules.Roles:
    """Those that place each row in its file; none, unless the rows are segments."""
    places = {role: sheet.named(f"({names}){_UNIT}") for role, names in _NAMES.items()}
    places = {
        it: [at for at in places[it] if not reading.ignores(sheet.names[at])] for it in places
    }
    if places["duration"] and not places["start"]:  # an offset with a duration is a start
        places["start"] = [at for at in places.pop("end") if sheet.keys[at].startswith("offset")]
    found = {each[0]: role for role, each in places.items() if each}
    if not places["start"] or len(found) < 2:
        return {}
    worded = (at for at in range(len(sheet.names)) if not sheet.parsed[at])
    return found if any(rules.names_recordings(sheet, at) for at in worded) else {}


def bounds_of(sheet: Sheet, columns: rules.Roles) -> NDArray[Any]:
    """`(rows, 2)`: each start and end, as the table has them."""
    numbers = sheet.numbers(list(columns), TableLayout(), np.float64)
    values = dict(zip(columns.values(), numbers.T, strict=True))
    start = values["start"]
    end = values["end"] if "end" in values else start + values["duration"]
    is_sound = (start >= 0) & (end > start)
    sheet.refuse(np.flatnonzero(~is_sound), "it needs a start from 0 on, and an end after that")
    return np.stack([start, end], 1)


def unit_of(sheet: Sheet, columns: rules.Roles, bounds: NDArray[Any], schema: Schema) -> float:
    """The steps in one unit of the table: a second of audio, unless its names say samples."""
    names, rate = " ".join(sheet.keys[at] for at in columns), steps_per_second(schema)
    if re.search("sample|index|step", names):
        return rate / schema.sample_rate if schema.sample_rate else 1
    if not rate and (re.search(r"s\)?$|sec", names) or (bounds % 1 > 0).any()):
        raise CapskitError(
            f"{sheet.listed(list(columns))} in {sheet.shown} seem to be seconds, but its files do "
            "not say how many steps make one. Give them as numbers of steps."
        )
    return rate or 1


def cut(
    files: Recordings, file_of_row: Sequence[int], bounds: NDArray[Any], rate: float
) -> tuple[Recordings, dict[int, str]]:
    """A segment for each row, whose `bounds` are in units of `rate` steps; and the problems by row.

    Some data sets ship the segments as files of their own, and tell where each came from. That is
    plain if no file is named twice, and each is as long as its segment.
    """
    signals = [files.signals[at] for at in file_of_row]
    starts, ends = np.rint(bounds.T * rate).astype(int)
    ends, sizes = ends.clip(starts + 1), np.array(list(map(len, signals)))
    fills_its_file = np.isclose(ends - starts, sizes, rtol=_OVERRUN, atol=2)
    are_cut = len(set(file_of_row)) == len(file_of_row) and fills_its_file.mean() > 0.5
    starts, ends = (0 * starts, sizes) if are_cut else (starts, ends)
    problems = {
        int(row): f"it ends at {bounds[row, 1]:g}, and its file at {sizes[row] / rate:g}"
        for row in np.flatnonzero((ends - sizes > _OVERRUN * (ends - starts)) & (sizes > 0))
    }
    usable = [row for row in np.flatnonzero(sizes > 0).tolist() if row not in problems]
    assert files.names is not None
    assert files.rows is not None
    paths = dict(zip(files.rows.tolist(), files.names, strict=True))
    pieces = {row: signals[row][starts[row] : ends[row]] for row in usable}
    segments = Recordings.of(pieces, [paths.get(at, "") for at in file_of_row], files.schema)
    if are_cut:
        return segments, problems
    segments = segments.starting_at([file_of_row[row] for row in usable], starts[usable].tolist())
    return dataclasses.replace(segments, groups=segments.names), problems
