"""A table's cells, whatever its format, and what each column is like."""

import collections
import logging
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, first_few, unknown_name
from capskit.data import limits
from capskit.data.readers.account import matching
from capskit.data.readers.names import name_key, named_split
from capskit.data.readers.tables import numbers
from capskit.data.schema import TableLayout

if TYPE_CHECKING:
    from pandas import DataFrame

log = logging.getLogger(__name__)

_NEARLY_ALL = 0.7  # a few bad cells must not change what a column is
_STRAY_SHARE = 0.1  # of the cells or of the values in a column of numbers, that may be no numbers
_TOTALS = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


class Sheet:
    """`frame` has the rows of data, indexed by their lines. Columns go by position, from 0."""

    delimiter = encoding = decimal_mark = ""  # of delimited text; the encoding unless it is Unicode
    top: Sequence[list[str]] = ()  # its first rows, as they were written

    def __init__(self, shown: str, frame: "DataFrame", header: Sequence[str] | None) -> None:
        limits.require_few_columns(shown, frame.shape[1])
        if frame.empty:
            raise CapskitError(f"{shown} has no rows.")
        self.parsed = [each.kind in "iuf" for each in frame.dtypes]  # already as numbers
        self.categorical = [each == "category" for each in frame.dtypes]  # as the file declares
        while len(frame) > 3 and _ends_in_totals(frame, self.parsed):
            log.info("Left out line %s of %s, which sums up the others.", frame.index[-1], shown)
            frame = frame.iloc[:-1]
        self.shown, self.frame, self.has_header = shown, frame, header is not None
        self.names = tuple(header or map(str, range(1, frame.shape[1] + 1)))
        self.keys = tuple(map(name_key, self.names))
        self.present = frame.notna().to_numpy()
        self.filled = self.present.sum(0)
        self.problems: dict[int, str] = {}  # by row
        self._counts: dict[int, collections.Counter[str]] = {}
        too_long = np.flatnonzero(self.present[:, len(self.names) :].any(1))
        self.refuse(too_long, f"it has over {len(self.names)} cells")

    def refuse(self, rows: Iterable[int], reason: str) -> None:
        for row in rows:
            self.problems.setdefault(int(row), reason)

    def refuse_cells(self, by_row: Mapping[int, str]) -> None:
        for row, cell in by_row.items():
            self.refuse([row], f"{cell[:40]!r} is no number, or is too large")

    def usable(self) -> NDArray[Any]:
        """Bool `(rows,)`."""
        return ~np.isin(np.arange(len(self.frame)), list(self.problems))

    def faults(self) -> list[str]:
        lines = self.frame.index
        return [
            f"{self.shown} line {lines[row]}: {why}." for row, why in sorted(self.problems.items())
        ]

    def dialect(self) -> str:
        delimiter = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas"}.get(
            self.delimiter
        )
        commas = self.decimal_mark == "," and "decimal commas"
        header = "a header" if self.has_header else "no header"
        return ", ".join(filter(None, [delimiter, self.encoding, commas or None, header]))

    def column(self, at: int) -> NDArray[Any]:
        return self.frame.iloc[:, at].to_numpy()

    def words(self, at: int) -> list[str]:
        """The cells as text, without surrounding spaces. Those that are missing are empty."""
        return list(
            map(_spelling, self.frame.iloc[:, at].astype(object).where(self.present[:, at], ""))
        )

    def cells(self, at: int) -> list[str]:
        """As they were written, even where that looks like a number or like a missing value."""
        return self.words(at)

    def counts(self, at: int) -> collections.Counter[str]:
        """Of the cells that are not missing. Numbers may be spelt otherwise than in the file."""
        if at not in self._counts:
            self._counts[at] = collections.Counter(filter(None, self.words(at)))
        return self._counts[at]

    def mostly(self, at: int, test: Callable[[str], object]) -> bool:
        counts = self.counts(at)
        allowed = (1 - _NEARLY_ALL) * counts.total()
        for cell, count in counts.items():
            if not test(cell) and (allowed := allowed - count) < 0:
                return False
        return bool(counts)

    def numeric(self, at: int) -> bool:
        """Stray words are bad cells. Many make codes or categories, some of which are numbers."""
        if self.parsed[at] or not self.mostly(at, numbers.is_value):
            return self.parsed[at]
        counts = self.counts(at)
        strays = [count for cell, count in counts.items() if not numbers.is_value(cell)]
        few_cells = sum(strays) <= max(1, _STRAY_SHARE * counts.total())
        return few_cells or len(strays) <= _STRAY_SHARE * len(counts)

    def packed(self, at: int) -> bool:
        """Whether each cell holds many numbers."""
        return not self.parsed[at] and self.mostly(at, numbers.is_packed)

    def repeats(self, at: int) -> bool:
        """Whether the column has a few values, as labels do."""
        return self.numeric(at) < len(self.counts(at)) <= self.filled[at] / 2

    def named(self, pattern: str) -> list[int]:
        matches = re.compile(pattern).fullmatch
        return [at for at, key in enumerate(self.keys) if self.has_header and matches(key)]

    def split_column(self) -> int | None:
        named = self.named("split|set|subset|usage")
        return next((at for at in named if self.mostly(at, named_split)), None)

    def splits(self, at: int | None, usual: str | None = "train") -> NDArray[Any]:
        """Each row's split, by that column."""
        if at is None:
            return np.full(len(self.frame), usual, object)
        cells = self.cells(at)
        splits = {cell: named_split(cell) for cell in set(cells)}
        for row in (row for row, cell in enumerate(cells) if splits[cell] is None):
            self.refuse([row], f"{cells[row]!r} is no split")
        return np.array([splits[cell] for cell in cells], object)

    def find(self, asked: str | Sequence[str]) -> list[int]:
        """Names, numbers from 1 or from -1 at the end, patterns with `*` and ranges FIRST:LAST."""
        if not isinstance(asked, str):
            return list(dict.fromkeys(at for each in asked for at in self.find(each)))
        if asked in self.names:
            return [self.names.index(asked)]
        if "," in asked:
            return self.find([each.strip() for each in asked.split(",")])
        if ":" in asked:
            first, last = sorted(self.find(each)[0] for each in asked.split(":", 1))
            return list(range(first, last + 1))
        if re.fullmatch("-?[1-9][0-9]{0,8}", asked) and abs(int(asked)) <= len(self.names):
            return [int(asked) - 1 if int(asked) > 0 else len(self.names) + int(asked)]
        if name_key(asked) in self.keys:
            return [self.keys.index(name_key(asked))]
        if "*" in asked and (found := matching(asked, self.names)):
            return found
        raise unknown_name(f"column in {self.shown} named", asked, self.names[:30])

    def listed(self, columns: Sequence[int]) -> str:
        return first_few((repr(self.names[at]) for at in columns), 6)

    def numbers(
        self, columns: Sequence[int], before: TableLayout, dtype: type = np.float32
    ) -> NDArray[Any]:
        """`(rows, columns)` with NaN for what is missing. Rows with other cells are refused."""
        written = [self._written(at) for at in columns if self.top or not self.parsed[at]]
        same_dialect = before.decimal_mark if before.delimiter == self.delimiter else ""
        self.decimal_mark = (
            numbers.decimal_mark(written, self.top, self.delimiter, same_dialect, self.shown)
            or self.decimal_mark
        )
        table = self._parsed_with(self.decimal_mark or ".").iloc[:, list(columns)]
        parsed = np.array([each.kind in "iufb" for each in table.dtypes], bool)
        with np.errstate(over="ignore"):
            known = table.iloc[:, parsed].to_numpy(dtype, copy=True, na_value=np.nan)
            values = known if parsed.all() else np.empty(table.shape, dtype, order="F")
            if values is not known:
                values[:, parsed] = known
            for at in np.flatnonzero(~parsed).tolist():
                cells = table.iloc[:, at].astype(object).where(self.present[:, columns[at]], "")
                values[:, at] = [numbers.parse(cell, self.decimal_mark or ".") for cell in cells]
        if np.isinf(values).any():
            self.refuse_cells(
                {row: str(table.iloc[row, at]) for row, at in np.argwhere(np.isinf(values))}
            )
        return values

    def _written(self, at: int) -> list[str]:
        """As many of a column's cells as are still known as text."""
        if self.parsed[at]:
            return [row[at] for row in self.top if at < len(row)]
        return list({cell for cell in self.column(at) if isinstance(cell, str)})

    def _parsed_with(self, mark: str) -> "DataFrame":
        return self.frame


def _ends_in_totals(frame: "DataFrame", parsed: list[bool]) -> bool:
    """By a word such as Total beside its numbers, or by their being the sums of the columns."""
    last = frame.iloc[-1].tolist()
    values = [numbers.parse(cell, ".") for cell in last]
    if np.isfinite(values).any():
        for at in (at for at, cell in enumerate(last) if _TOTALS.fullmatch(str(cell).strip())):
            if (frame.iloc[:, at] == last[at]).sum() == 1 and np.isfinite(values).sum() > 1 - (
                at == 0 and len(last) > 2
            ):
                return True
    places = [at for at in np.flatnonzero(parsed)[:50] if np.isfinite(values[at])]
    above = frame.iloc[:-1, places].to_numpy(float, na_value=np.nan)
    totals = np.array(values)[places]
    sums = np.isclose(totals, np.nansum(above, 0), 1e-3) & ((np.abs(above) > 0).sum(0) > 4)
    return bool(places) and 2 * (
        sums & (np.abs(totals) > np.nan_to_num(np.abs(above)).max(0))
    ).sum() >= len(places)


def _spelling(value: object) -> str:
    """A typed cell as text. A whole number has no decimals, and a list is written as in Python."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, np.ndarray | tuple):
        return str(np.asarray(value, object).tolist())
    return (
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value).strip()
    )
