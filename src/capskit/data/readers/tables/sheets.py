"""CSV and TSV files as people save them, read row by row."""

import codecs
import collections
import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from capskit.core.errors import CapskitError, option
from capskit.data.readers.tree import DAMAGE, Tree

_SEPARATORS = "\t;|,"  # of equals, the first wins: commas also stand in numbers and sentences
_LEGACY = [
    "cp1252",
    "cp1251",
    "cp1250",
    "gb18030",
    "cp932",
    "cp949",
    "big5",
    "utf_16_le",
    "utf_16_be",
]
_SAMPLE_ROWS, _SAMPLE_BYTES, _LONGEST_CELL = 300, 2**20, 2**27


class Row(NamedTuple):
    line: int  # where it starts, from 1
    cells: list[str]  # stripped

    def cell(self, at: int | None) -> str:
        return "" if at is None or at >= len(self.cells) else self.cells[at]


def is_table_name(name: str) -> bool:
    return name.lower().endswith((".csv", ".tsv", ".tab"))


class Sheet:
    """`sample` has the first rows below any title; the header, if there is one, is among them."""

    def __init__(self, tree: Tree, name: str, encoding: str | None, usual: str = "") -> None:
        """Without an `encoding`, a file that is not Unicode is taken to be in the `usual` one."""
        self.tree, self.name, self.shown = tree, name, tree.shown(name)
        self.encoding = encoding or self._find_encoding(usual)
        csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_CELL))
        lines = list(itertools.islice(self._lines(), _SAMPLE_ROWS))
        self.separator = "\0" if name.lower().endswith(".txt") else _find_separator(lines)
        # Tabs need no quoting, so their writers often leave a quotation mark as it is.
        self.quoted = self.separator not in "\t\0" or _quotes_balance(self._lines(), self.separator)
        self.sample = _below_title(list(itertools.islice(self.rows(), _SAMPLE_ROWS)))
        if not self.sample:
            raise CapskitError(f"{self.shown} is empty.")

    def rows(self) -> Iterator[Row]:
        """All that are not empty."""
        quoting: Any = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        reader = csv.reader(
            self._lines(),
            delimiter=self.separator,
            quoting=quoting,
            strict=True,
            skipinitialspace=True,
        )
        line = 1
        try:
            for cells in reader:
                if any(cells := list(map(str.strip, cells))):
                    yield Row(line, cells)
                line = reader.line_num + 1
        except csv.Error as error:
            raise CapskitError(
                f"{self.shown} line {line} has a stray quotation mark ({error}). Put such a cell "
                "in quotation marks, and double those inside it."
            ) from error

    def _lines(self) -> Iterator[str]:
        try:
            with io.TextIOWrapper(self.tree.open(self.name), self.encoding, newline="") as file:
                first = file.readline().removeprefix("\ufeff")
                yield "\n" if re.fullmatch(r'"?sep=."?\s*', first) else first  # Excel's hint
                yield from file
        except UnicodeError as error:
            raise CapskitError(
                f"{self.shown} is not {self.encoding} text. Give its {option('encoding')}, or save "
                "it as UTF-8."
            ) from error
        except DAMAGE as error:
            raise CapskitError(f"Cannot read {self.shown}: {error}") from error

    def _find_encoding(self, usual: str) -> str:
        import charset_normalizer

        try:
            with self.tree.open(self.name) as file:
                if (start := file.readline()).startswith(
                    (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
                ):
                    return "utf-16"
                if start.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
                    raise ValueError("it is a workbook. Save it as CSV.")
                # The first accent may come late, so only the lines that have one are sampled.
                sample = bytearray()
                for line in itertools.chain([start], file):
                    sample += line if b"\0" in line or not line.isascii() else b""
                    if len(sample) > _SAMPLE_BYTES:
                        break
        except DAMAGE as error:
            raise CapskitError(f"Cannot read {self.shown}: {error}") from error
        if b"\0" not in sample and sample.decode(errors="ignore").encode() == sample:
            return "utf-8"
        if usual:
            return usual
        found = charset_normalizer.from_bytes(sample, cp_isolation=_LEGACY)
        best = found.best()
        # A few accents fit several code pages equally, and then the commonest is the best guess.
        western = (each for each in found if best and each.chaos <= best.chaos)
        if any("cp1252" in each.could_be_from_charset for each in western):
            return "cp1252"
        return best.encoding if best else "utf-8"


def _find_separator(lines: list[str]) -> str:
    """That which cuts the most rows into equally many cells; NUL for a single column."""

    def fit(separator: str) -> float:
        quoting: Any = csv.QUOTE_NONE if separator == "\t" else csv.QUOTE_MINIMAL
        try:
            rows = csv.reader(lines, delimiter=separator, quoting=quoting, skipinitialspace=True)
            widths = [len(cells) for cells in rows if any(map(str.strip, cells))]
        except csv.Error:
            return 0
        cut = collections.Counter(width for width in widths if width > 1)
        if 2 * cut.total() <= len(widths):
            return 0
        return (cut.total() + max(cut.values())) / len(widths)

    best = max(_SEPARATORS, key=fit)
    return best if fit(best) else "\0"


def _quotes_balance(lines: Iterable[str], separator: str) -> bool:
    try:
        rows = csv.reader(lines, delimiter=separator, strict=True)
        # Two stray marks would pair up, and swallow the rows between them.
        return not any(separator in cell and "\n" in cell for row in rows for cell in row)
    except csv.Error:
        return False


def _below_title(rows: list[Row]) -> list[Row]:
    """A title or a remark fills few of the columns. A header may lack the name of an index."""
    filled = [sum(map(bool, row.cells)) for row in rows]
    usual = sorted(filled)[len(filled) // 2] if filled else 0
    least = min(usual, 2 if usual < 4 else 3)
    start = next((index for index, count in enumerate(filled) if count >= least), 0)
    while start < len(rows) - 1 and rows[start].cells[0].startswith("# "):
        if filled[start] == usual:
            break
        start += 1
    return rows[start:]
