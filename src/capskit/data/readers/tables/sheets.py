"""A table's cells, whatever its format, and what each column is like."""

import collections
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, first_few, unknown_name
from capskit.data import limits
from capskit.data.readers.names import name_key
from capskit.data.readers.tables import numbers
from capskit.data.schema import TableLayout

if TYPE_CHECKING:
    from pandas import DataFrame

_NEARLY_ALL = 0.7  # a few bad cells must not change what a column is


class Sheet:
    """`frame` has the rows of data, indexed by their lines. Columns go by position, from 0."""

    delimiter = encoding = ""  # of delimited text
    guessed_encoding = False
    marked: Sequence[str] = ()  # cells of the top rows that have a point or a comma, as written

    def __init__(self, shown: str, frame: "DataFrame", header: Sequence[str] | None) -> None:
        limits.require_few_columns(shown, frame.shape[1])
        if frame.empty:
            raise CapskitError(f"{shown} has no rows.")
        self.shown, self.frame, self.has_header = shown, frame, header is not None
        self.names = tuple(header or map(str, range(1, frame.shape[1] + 1)))
        self.keys = tuple(map(name_key, self.names))
        self.parsed = [each.kind in "iuf" for each in frame.dtypes]  # already as numbers
        self.present = frame.notna().to_numpy()
        self.filled = self.present.sum(0)
        self._counts: dict[int, collections.Counter[str]] = {}

    def cells(self, at: int) -> list[str]:
        """As they were written, without surrounding spaces."""
        return list(
            map(_spelling, self.frame.iloc[:, at].astype(object).where(self.present[:, at], ""))
        )

    def counts(self, at: int) -> collections.Counter[str]:
        """Of the cells that are not missing. Numbers may be spelt otherwise than in the file."""
        if at not in self._counts:
            cells = self.frame.iloc[:, at].dropna().tolist()
            self._counts[at] = collections.Counter(filter(None, map(_spelling, cells)))
        return self._counts[at]

    def mostly(self, at: int, test: Callable[[str], object]) -> bool:
        counts = self.counts(at)
        allowed = (1 - _NEARLY_ALL) * counts.total()
        for cell, count in counts.items():
            if not test(cell) and (allowed := allowed - count) < 0:
                return False
        return bool(counts)

    def numeric(self, at: int) -> bool:
        return self.parsed[at] or self.mostly(at, numbers.is_value)

    def packed(self, at: int) -> bool:
        """Whether each cell holds many numbers."""
        return not self.parsed[at] and self.mostly(at, numbers.is_packed)

    def repeats(self, at: int) -> bool:
        """Whether the column has a few values, as labels do."""
        distinct = self.frame.iloc[:, at].nunique() if self.parsed[at] else len(self.counts(at))
        return self.numeric(at) < distinct <= self.filled[at] / 2

    def named(self, pattern: str) -> list[int]:
        matches = re.compile(pattern).fullmatch
        return [at for at, key in enumerate(self.keys) if self.has_header and matches(key)]

    def find(self, asked: str) -> list[int]:
        """One column, or FIRST:LAST. Each by name, or by number from 1, or from -1 at the end."""
        if asked in self.names:
            return [self.names.index(asked)]
        if ":" in asked:
            first, last = sorted(self.find(each)[0] for each in asked.split(":", 1))
            return list(range(first, last + 1))
        if re.fullmatch("-?[1-9][0-9]{0,8}", asked) and abs(number := int(asked)) <= len(
            self.names
        ):
            return [number - 1 if number > 0 else len(self.names) + number]
        if name_key(asked) in self.keys:
            return [self.keys.index(name_key(asked))]
        raise unknown_name(f"column in {self.shown} named", asked, self.names[:30])

    def listed(self, columns: Sequence[int]) -> str:
        return first_few((repr(self.names[at]) for at in columns), 6)

    def find_decimal_mark(self, columns: Sequence[int], before: TableLayout) -> str:
        """From the top rows and all cells that are still text. It is "" if no number shows one."""
        left = (self.frame.iloc[:, at].tolist() for at in columns if not self.parsed[at])
        cells = sorted({cell for column in left for cell in column if isinstance(cell, str)})
        marked = [*self.marked, *(cell for cell in cells if "," in cell or "." in cell)]
        commas = [cell for cell in marked if "," in cell and numbers.is_number(cell)]
        if len(marks := numbers.marks_of(marked if commas else self.marked)) == 1:
            return marks.pop()
        if before.decimal_mark and before.delimiter == self.delimiter:
            return before.decimal_mark
        if commas and self.delimiter != ";":
            raise CapskitError(
                f"In {self.shown}, the comma of {commas[0]!r} may mark decimals or thousands. Save "
                "the numbers with a decimal point, and no mark for thousands."
            )
        return "," if commas else ""

    def numbers(
        self, columns: Sequence[int], mark: str = ".", dtype: type = np.float32
    ) -> tuple[NDArray[Any], dict[int, str]]:
        """`(rows, columns)` with NaN for what is missing, and by row a cell that is no number."""
        table, unreadable = self.frame.iloc[:, list(columns)], {}
        parsed = np.array([each.kind in "iufb" for each in table.dtypes])
        with np.errstate(over="ignore"):
            known = table.iloc[:, parsed].to_numpy(dtype, copy=True, na_value=np.nan)
            values = known if parsed.all() else np.empty(table.shape, dtype, order="F")
            if values is not known:
                values[:, parsed] = known
            for at in np.flatnonzero(~parsed).tolist():
                cells = (
                    table.iloc[:, at]
                    .astype(object)
                    .where(self.present[:, columns[at]], "")
                    .tolist()
                )
                values[:, at] = [numbers.parse(cell, mark) for cell in cells]
        for row, at in np.argwhere(np.isinf(values)) if np.isinf(values).any() else ():
            unreadable[row] = str(table.iloc[row, at])
        return values, unreadable


def _spelling(value: object) -> str:
    """A typed cell as text. A whole number has no decimals, and a list is written as in Python."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, np.ndarray | tuple):
        return str(np.asarray(value, object).tolist())
    return (
        value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value).strip()
    )
