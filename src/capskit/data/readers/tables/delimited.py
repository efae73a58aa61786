"""CSV and its relatives. This finds the delimiter and the first row, and pandas parses the rest."""

import collections
import csv
import itertools
import logging
import os
import re
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data import limits
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import numbers
from capskit.data.readers.tables.headers import split_header
from capskit.data.readers.tables.sheets import Sheet

log = logging.getLogger(__name__)

# Of equals, the first wins: commas also stand in numbers and sentences.
DELIMITERS = "\t;|,"
ONE_COLUMN = "\x1f"
_PIECE = 2**16  # letters; encoding them all at once would take fresh memory, which is slow
_WIDE = 1000  # columns
_TOP_ROWS, _TOP_CELLS = 300, 3000
_MISSING = {*numbers.MISSING, "NaN", "NA", "N/A", "#N/A", "NULL", "None"}


class DelimitedSheet(Sheet):
    def __init__(self, shown: str, text: str, reading: Reading, delimiter: str = "") -> None:
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
        if hint := re.match(r'"?sep=."?[ \t]*(?=\n)', text):  # from Excel
            text = text[hint.end() :]
        self.shown, self.quoted = shown, '"' in text
        first_lines = list(itertools.islice(_lines_of(text), _TOP_ROWS))
        self.delimiter = delimiter or _find_delimiter(first_lines, reading.table.delimiter)
        starts, widths = self._records(text)
        limits.require_few_columns(shown, width := int(widths.max(initial=1)))
        limits.require_memory(f"The table {shown}", 24 * width * len(starts), "Split it.")
        top = self._top_rows(text, min(_TOP_ROWS, max(8, _TOP_CELLS // width)))
        if not top:
            raise CapskitError(f"{shown} is empty.")
        header, body = split_header(top, reading)
        if not body:
            raise CapskitError(f"{shown} has a header, but no rows.")
        first = min(body)
        self.text, self.lines, self.top = text, starts[first:] + 1, list(body.values())
        self.start = sum(map(len, itertools.islice(_lines_of(text), starts[first])))
        self.width = max(int(widths[first:].max()), len(header or ()))
        marked = (cell for row in self.top for cell in row if "," in cell or "." in cell)
        commas = numbers.marks_of(marked) == {","} and self.delimiter != ","
        self.parsed_with = "," if commas else "."
        frame = self._parse()
        if (empty := frame[0].isna()).any():
            frame = frame.drop(frame.index[empty][frame[empty].isna().all(axis=1)])
        if header:
            frame = _without_repeated_header(frame, header)
            # R writes no name for its column of row names.
            unnamed = self.width > len(header) and frame[len(header)].notna().mean() > 0.9
            header = ["", *header] if unnamed else header
        super().__init__(shown, frame, header)

    def cells(self, at: int) -> list[str]:
        if {*map(type, cells := self.frame[at].tolist())} == {str}:
            return list(map(str.strip, cells))
        column = self._parse(usecols=[at], dtype=object, na_filter=False)[at]
        return list(map(str.strip, column.loc[self.frame.index].tolist()))

    def _parsed_with(self, mark: str) -> Any:
        if mark == self.parsed_with:
            return self.frame
        return self._parse(dtype=object).loc[self.frame.index]

    def _parse(self, **options: Any) -> Any:
        import pandas

        # pandas parses a file in several threads, and a buffer in one.
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings():
            warnings.simplefilter("ignore", pandas.errors.DtypeWarning)
            with open(path := os.path.join(folder, "table.csv"), "wb") as file:
                # This header fixes the number of columns, however many the first rows have.
                file.write(f"{self.delimiter.join(map(str, range(self.width)))}\n".encode())
                for at in range(self.start, len(self.text), _PIECE):
                    file.write(self.text[at : at + _PIECE].encode())
            frame = pandas.read_csv(
                path,
                sep=self.delimiter,
                decimal=self.parsed_with,
                quoting=self._quoting,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=_MISSING,
                low_memory=self.width < _WIDE,
                **options,
            )
        # A copy joins the columns of one type, without which every later step would visit each.
        frame = frame.copy() if self.width >= _WIDE else frame
        frame.index, frame.columns = self.lines, options.get("usecols") or range(self.width)
        return frame

    @property
    def _quoting(self) -> Any:
        return csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE

    def _reader(self, text: str) -> Any:
        return csv.reader(
            _lines_of(text),
            delimiter=self.delimiter,
            quoting=self._quoting,
            strict=True,
            skipinitialspace=True,
        )

    def _top_rows(self, text: str, count: int) -> dict[int, list[str]]:
        """The first that are not empty, by their index among the records."""
        rows = {}
        for index, cells in enumerate(self._reader(text)):
            if any(stripped := list(map(str.strip, cells))):
                rows[index] = stripped
            if len(rows) == count:
                break
        return rows

    def _records(self, text: str) -> tuple[NDArray[Any], NDArray[Any]]:
        """The line at which each starts, and its number of cells. pandas tells neither."""
        if not self.quoted:
            counts = np.fromiter((line.count(self.delimiter) for line in _lines_of(text)), int)
            return np.arange(len(counts)), counts + 1
        starts, widths, swallowing, reader = [0], [], [], self._reader(text)
        try:
            for cells in reader:
                if reader.line_num - starts[-1] > 1 and self._swallows_rows(cells):
                    swallowing.append((starts[-1] + 1, reader.line_num))
                starts.append(reader.line_num)
                widths.append(max(len(cells), 1))
        except csv.Error as error:
            if self.delimiter not in ("\t", ONE_COLUMN):
                raise CapskitError(
                    f"{self.shown} line {starts[-1] + 1} has a stray quotation mark ({error}). Put "
                    "such a cell in quotation marks, and double those inside it."
                ) from error
            swallowing.append((0, 0))
        # Tabs need no quoting, so their writers often leave a quotation mark as it is.
        if swallowing and self.delimiter in ("\t", ONE_COLUMN):
            self.quoted = False
            return self._records(text)
        for first, last in swallowing[:3]:
            log.warning(
                "In %s, a quotation runs from line %d to line %d, and makes one cell of what look "
                "like rows. If that is not meant, remove the stray quotation marks.",
                *(self.shown, first, last),
            )
        return np.array(starts[:-1]), np.array(widths)

    def _swallows_rows(self, cells: list[str]) -> bool:
        lines = max(cells, key=lambda cell: cell.count("\n")).split("\n")[:-1]
        if self.delimiter == "\t":
            return any("\t" in line for line in lines)
        like_rows = sum(line.count(self.delimiter) >= len(cells) - 1 for line in lines)
        return like_rows == len(lines) > (1 if len(cells) > 1 else 20)


def _without_repeated_header(frame: Any, header: list[str]) -> Any:
    """Tables that were joined repeat it."""
    at = 0 if header[0] else len(header) - 1
    if not (suspected := frame[at] == header[at]).any():
        return frame
    suspects = frame[suspected].iloc[:, : len(header)].fillna("").astype(str)
    return frame.drop(suspects.index[(suspects == header).all(axis=1)])


def _lines_of(text: str) -> Iterator[str]:
    return (line[0] for line in re.finditer(".*\n|.+", text))


def _find_delimiter(lines: list[str], usual: str) -> str:
    """That which cuts the most rows into equally many cells. Of equals, the `usual` one wins."""

    def widths(delimiter: str) -> Iterator[int]:
        quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        rows = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
        return (len(cells) for cells in rows if any(map(str.strip, cells)))

    def fit(delimiter: str) -> float:
        found = list(widths(delimiter)) if any(delimiter in line for line in lines) else []
        cut = collections.Counter(width for width in found if width > 1)
        return (cut.total() + max(cut.values())) / len(found) if 2 * cut.total() > len(found) else 0

    best = max(DELIMITERS, key=lambda each: (fit(each), each == usual))
    return best if fit(best) else ONE_COLUMN
