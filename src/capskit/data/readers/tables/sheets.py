"""A table's cells, whatever its format, and what each column is like."""

import collections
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

_NEARLY_ALL = 0.7  # a few bad cells must not change what a column is
_MOST_LEVELS = 12
_STRAY_SHARE = 0.1  # of the cells or of the values in a column of numbers, that may be no numbers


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
        self.shown, self.frame, self.has_header = shown, frame, header is not None
        self.names = tuple(header or map(str, range(1, frame.shape[1] + 1)))
        self.keys = tuple(map(name_key, self.names))
        present = frame.notna().to_numpy()
        self.filled = present.sum(0)
        self.problems: dict[int, str] = {}  # by row
        self._words: dict[int, list[str]] = {}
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
        """Floats, or else `words`."""
        if self.parsed[at]:
            return self.frame.iloc[:, at].to_numpy(float, na_value=np.nan)
        return np.array(self.words(at), object)

    def words(self, at: int) -> list[str]:
        """The cells as text, without surrounding spaces. Those that are missing are empty."""
        if at not in self._words:
            cells = self.frame.iloc[:, at].astype(object).fillna("").tolist()
            self._words[at] = [spelling(cell).strip() for cell in cells]
        return self._words[at]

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
        if strays and len(counts) <= _MOST_LEVELS and min(strays) > 2:  # as in 0, 1, 2 and 3+
            return False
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
        return list({cell for cell in self.frame.iloc[:, at] if isinstance(cell, str)})

    def _parsed_with(self, mark: str) -> Any:
        return self.frame
