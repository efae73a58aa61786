"""A table's cells, whatever its format, and what each column is like."""

import collections
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, first_few, unknown_name
from capskit.data import limits
from capskit.data.readers.account import matching
from capskit.data.readers.labels import spelling
from capskit.data.readers.names import name_key, named_split
from capskit.data.readers.tables import numbers
from capskit.data.schema import TableLayout

log = logging.getLogger(__name__)

_NEARLY_ALL = 0.7  # a few bad cells must not change what a column is
_STRAY_SHARE = 0.1  # of the cells or of the values in a column of numbers, that may be no numbers
_TOTALS = re.compile(r"((grand )?totals?|sum|mean|average):?", re.IGNORECASE)


class Sheet:
    """The pandas `frame` has the rows of data, indexed by their lines. Columns count from 0."""

    delimiter = encoding = decimal_mark = ""  # of delimited text; the encoding unless it is Unicode
    top: Sequence[list[str]] = ()  # its first rows, as they were written

    def __init__(self, shown: str, frame: Any, header: Sequence[str] | None) -> None:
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
        present = frame.notna().to_numpy()
        self.filled = present.sum(0)
        self.problems: dict[int, str] = {}  # by row
        self._counts: dict[int, collections.Counter[str]] = {}
        too_long = np.flatnonzero(present[:, len(self.names) :].any(1))
        self.refuse(too_long, f"it has over {len(self.names)} cells")

    def refuse(self, rows: Iterable[int], reason: str) -> None:
        for row in rows:
            self.problems.setdefault(int(row), reason)

    def usable(self) -> NDArray[Any]:
        """Bool `(rows,)`."""
        return ~np.isin(np.arange(len(self.frame)), list(self.problems))

    def column(self, at: int) -> NDArray[Any]:
        return self.frame.iloc[:, at].to_numpy()

    def words(self, at: int) -> list[str]:
        """The cells as text, without surrounding spaces. Those that are missing are empty."""
        return [spelling(cell).strip() for cell in self.frame.iloc[:, at].astype(object).fillna("")]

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
        fewest = 2 if self.numeric(at) else 1
        return fewest <= len(self.counts(at)) <= self.filled[at] / 2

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
        for row, cell in enumerate(cells):
            if splits[cell] is None:
                self.refuse([row], f"{cell!r} is no split")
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

    @np.errstate(over="ignore")
    def numbers(
        self, columns: Sequence[int], before: TableLayout, dtype: type = np.float32
    ) -> NDArray[Any]:
        """`(rows, columns)` with NaN for what is missing. Rows with other cells are refused."""
        written = list(map(self._written, columns))
        usual = before.decimal_mark if before.delimiter == self.delimiter else ""
        mark = numbers.decimal_mark(written, self.top, self.delimiter, usual, self.shown)
        self.decimal_mark = mark or self.decimal_mark
        table = self._parsed_with(self.decimal_mark or ".").iloc[:, list(columns)]
        parsed = np.array([each.kind in "iufb" for each in table.dtypes], bool)
        values: NDArray[Any] = np.empty(table.shape, dtype, order="F")
        values[:, parsed] = table.iloc[:, parsed].to_numpy(dtype, na_value=np.nan)
        for at in np.flatnonzero(~parsed):
            cells = table.iloc[:, at].astype(object).fillna("")
            values[:, at] = [numbers.parse(cell, self.decimal_mark or ".") for cell in cells]
        for row in np.flatnonzero(np.isinf(values).any(1)).tolist():
            self.refuse([row], numbers.complaint(table.iloc[row, np.isinf(values[row]).argmax()]))
        return values

    def _written(self, at: int) -> list[str]:
        """As many of a column's cells as are still known as text."""
        if self.parsed[at]:
            return [row[at] for row in self.top if at < len(row)]
        return list({cell for cell in self.column(at) if isinstance(cell, str)})

    def _parsed_with(self, mark: str) -> Any:
        return self.frame


def _ends_in_totals(frame: Any, parsed: list[bool]) -> bool:
    """By a word such as Total beside its numbers, or by their being the sums of the columns."""
    last = frame.iloc[-1].tolist()
    values = np.array([numbers.parse(cell, ".") for cell in last], float)
    for at, cell in enumerate(last):
        fewest = 1 if at == 0 and len(last) > 2 else 2  # beside one number, it may be a label
        is_word = _TOTALS.fullmatch(str(cell).strip()) and (frame.iloc[:, at] == cell).sum() == 1
        if is_word and np.isfinite(values).sum() >= fewest:
            return True
    places = np.flatnonzero(np.isfinite(values) & parsed)[:50]
    above = frame.iloc[:-1, places].to_numpy(float, na_value=0)
    add_up = np.isclose(values[places], above.sum(0), 1e-3) & (np.count_nonzero(above, 0) > 4)
    stand_out = np.abs(values[places]) > np.abs(above).max(0)
    return len(places) > 0 and (add_up & stand_out).mean() >= 0.5
