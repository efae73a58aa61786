"""CSV and its relatives. This finds the delimiter and the first row, and pandas parses the rest."""

import csv
import itertools
import logging
import re
import tempfile
import warnings
from collections.abc import Sequence
from statistics import mode
from typing import Any

import numpy as np

from capskit.core.errors import CapskitError, first_few
from capskit.data import limits
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import numbers
from capskit.data.readers.tables.headers import find_header
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.readers.tables.totals import summary_rows

log = logging.getLogger(__name__)

_DELIMITERS = "\t;|,"  # of equals, the first wins: commas also stand in numbers and sentences
_ONE_COLUMN = "\x1f"
_WIDE = 1000  # columns
_TOP_ROWS, _TOP_CELLS = 300, 3000
_MISSING = {*numbers.MISSING, "NaN", "NA", "N/A", "#N/A", "NULL", "None"}


class DelimitedSheet(Sheet):
    def __init__(self, shown: str, text: str, reading: Reading, delimiter: str = "") -> None:
        csv.field_size_limit(max(csv.field_size_limit(), limits.LINE_BYTES))
        lines = re.findall(".*\n|.+", text)
        self.shown = shown
        self.delimiter = delimiter or _find_delimiter(lines[:_TOP_ROWS], reading.table.delimiter)
        self.quoting: Any = csv.QUOTE_MINIMAL if '"' in text else csv.QUOTE_NONE
        starts, widths = self._records(lines)
        limits.require_few_columns(shown, width := max(widths, default=1))
        limits.require_memory(f"The table {shown}", 24 * width * len(starts), "Split it.")
        rows = (list(map(str.strip, cells)) for cells in self._reader(lines))
        filled = ((index, cells) for index, cells in enumerate(rows) if any(cells))
        top = dict(itertools.islice(filled, min(_TOP_ROWS, max(8, _TOP_CELLS // width))))
        if not top:
            raise CapskitError(f"{shown} is empty.")
        header, skipped = find_header(list(top.values()), reading)
        if skipped == len(top):
            raise CapskitError(f"{shown} has a header, but no rows.")
        first = list(top)[skipped]
        self.top = list(top.values())[skipped:]
        self.body = lines[starts[first] :]
        self.line_numbers = np.array(starts[first:]) + 1
        self.width = max(len(header or ()), *widths[first:])
        has_commas = numbers.marks_of(itertools.chain(*self.top)) == {","}
        self.parsed_with = "," if has_commas and self.delimiter != "," else "."
        frame = self._parse().dropna(how="all")
        if header:
            frame = _without_repeated_header(frame, header)
        # R writes no name for its column of row names.
        if header and self.width > len(header) and frame[len(header)].notna().mean() > 0.9:
            header = ["", *header]
        if len(frame) > 3 and (totals := frame.index[summary_rows(frame)].tolist()):
            lines_left = first_few(map(str, totals))
            log.warning("Left out of %s, as they sum up other rows: lines %s.", shown, lines_left)
            frame = frame.drop(totals)
        super().__init__(shown, frame, header)

    def cells(self, at: int) -> list[str]:
        if {*map(type, cells := self.frame[at].tolist())} != {str}:
            column = self._parse(usecols=[at], dtype=object, na_filter=False)[at]
            cells = column.loc[self.frame.index].tolist()
        return list(map(str.strip, cells))

    def _parsed_with(self, mark: str) -> Any:
        if mark == self.parsed_with:
            return self.frame
        return self._parse(dtype=object).loc[self.frame.index]

    def _parse(self, **options: Any) -> Any:
        import pandas

        # pandas parses a file in several threads, and a buffer in one.
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            with open(path := f"{folder}/table.csv", "w", encoding="utf-8", newline="") as file:
                # This header fixes the number of columns, however many the first rows have.
                print(*range(self.width), sep=self.delimiter, file=file)
                file.writelines(self.body)
            frame = pandas.read_csv(
                path,
                sep=self.delimiter,
                decimal=self.parsed_with,
                quoting=self.quoting,
                skipinitialspace=True,
                skip_blank_lines=False,
                keep_default_na=False,
                na_values=_MISSING,
                low_memory=self.width < _WIDE,
                **options,
            )
        # A copy joins the columns of one type, without which every later step would visit each.
        frame = frame.copy() if self.width >= _WIDE else frame
        return frame.set_axis(self.line_numbers).rename(columns=int)

    def _reader(self, lines: list[str]) -> Any:
        dialect: Any = {"delimiter": self.delimiter, "quoting": self.quoting}
        return csv.reader(lines, strict=True, skipinitialspace=True, **dialect)

    def _records(self, lines: list[str]) -> tuple[Sequence[int], list[int]]:
        """The line at which each starts, and its number of cells. pandas tells neither."""
        if self.quoting == csv.QUOTE_NONE:
            return range(len(lines)), [line.count(self.delimiter) + 1 for line in lines]
        # Tabs need no quoting, so their writers often leave a quotation mark as it is.
        may_be_literal = self.delimiter in ("\t", _ONE_COLUMN)
        starts, widths = [0], []
        reader = self._reader(lines)
        try:
            for cells in reader:
                if reader.line_num - starts[-1] > 1 and self._swallows_rows(cells):
                    if may_be_literal:
                        raise csv.Error
                    span = f"from line {starts[-1] + 1} to line {reader.line_num}"
                    log.warning("In %s, a quotation makes one cell of rows, %s.", self.shown, span)
                starts.append(reader.line_num)
                widths.append(max(len(cells), 1))
        except csv.Error as error:
            if may_be_literal:
                self.quoting = csv.QUOTE_NONE
                return self._records(lines)
            raise CapskitError(
                f"{self.shown} line {starts[-1] + 1} has a stray quotation mark ({error}). Put "
                "such a cell in quotation marks, and double those inside it."
            ) from error
        return starts[:-1], widths

    def _swallows_rows(self, cells: list[str]) -> bool:
        lines = max(cells, key=lambda cell: cell.count("\n")).split("\n")[:-1]
        if self.delimiter == "\t":
            return any("\t" in line for line in lines)
        like_rows = all(line.count(self.delimiter) >= len(cells) - 1 for line in lines)
        return like_rows and len(lines) > (1 if len(cells) > 1 else 20)


def _without_repeated_header(frame: Any, header: list[str]) -> Any:
    """Tables that were joined repeat it."""
    at = 0 if header[0] else len(header) - 1
    if not (suspected := frame[at] == header[at]).any():
        return frame
    suspects = frame[suspected].iloc[:, : len(header)].fillna("").astype(str)
    return frame.drop(suspects.index[(suspects == header).all(axis=1)])


def _find_delimiter(lines: list[str], usual: str) -> str:
    """That which cuts the most rows into equally many cells. Of equals, the `usual` one wins."""

    def fit(delimiter: str) -> float:
        quoting: Any = csv.QUOTE_NONE if delimiter == "\t" else csv.QUOTE_MINIMAL
        rows = csv.reader(lines, delimiter=delimiter, quoting=quoting, skipinitialspace=True)
        widths = [len(cells) for cells in rows if any(map(str.strip, cells))]
        cut = [width for width in widths if width > 1]
        return (len(cut) + cut.count(mode(cut))) / len(widths) if 2 * len(cut) > len(widths) else 0

    fits = {each: fit(each) for each in _DELIMITERS if any(each in line for line in lines)}
    best = max(fits, key=lambda each: (fits[each], each == usual), default="")
    return best if fits.get(best) else _ONE_COLUMN
