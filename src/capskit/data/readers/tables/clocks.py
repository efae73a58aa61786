"""The column that tells the time in a table of time steps."""

import contextlib
import re
import warnings
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from capskit.data.readers.tables.sheets import Sheet
from capskit.data.schema import TableLayout

_UNITS = {"s": 1.0, "sec": 1.0, "secs": 1.0, "seconds": 1.0, "ms": 1e-3, "us": 1e-6, "ns": 1e-9}
_NAME = re.compile(
    rf"(?:t|time|timestamp|date|datetime|elapsed|(?=sec))[(\[]?({'|'.join(_UNITS)})?[)\]]?"
)
_PAUSE = 10  # a jump by more than so many of the usual ticks ends a recording
_NEARLY_ALWAYS = 0.99


class Clock(NamedTuple):
    times: NDArray[Any]  # (rows,)
    unit: float  # in seconds; 0 if that is not known

    def runs_backwards(self) -> bool:
        return bool(np.nansum(np.sign(np.diff(self.times))) < 0)

    def takes_and_rate(self, order: NDArray[Any]) -> tuple[NDArray[Any], float]:
        """Of the rows in that order: numbers that change at each jump; and steps a second, or 0."""
        ticks = np.diff(self.times[order])
        if not (ticks > 0).any():
            return np.zeros(len(order)), 0.0
        jumps = np.abs(ticks) > _PAUSE * np.median(ticks[ticks > 0])
        tick = float(np.nanmean(ticks[~jumps])) * self.unit
        return np.append(0, jumps.cumsum()), 1 / tick if tick > 0 else 0.0


def clock_in(sheet: Sheet, at: int) -> Clock | None:
    """A column of dates, or one that is named after time. Without a header, one that rises."""
    if not sheet.numeric(at):
        return _dates(sheet, at)
    if (name := _NAME.fullmatch(sheet.keys[at])) is None and sheet.has_header:
        return None
    times = sheet.numbers([at], TableLayout(), np.float64)[:, 0]
    if name is None and (np.diff(times) > 0).sum() < max(1, _NEARLY_ALWAYS * (len(times) - 1)):
        return None
    if name and name[1]:
        return Clock(times, _UNITS[name[1]])
    return Clock(times, float((times % 1 > 0).any()))  # whole numbers may count anything


def _dates(sheet: Sheet, at: int) -> Clock | None:
    import pandas

    if not sheet.mostly(at, re.compile(r"\d+[-/.:]\d+[-/.:]\d").match):
        return None
    for form in "ISO8601", "mixed":
        with contextlib.suppress(ValueError), warnings.catch_warnings(action="ignore"):
            dates = pandas.to_datetime(sheet.column(at), utc=True, format=form)
            return Clock((dates - dates.min()).total_seconds().to_numpy(), 1.0)
    return None
