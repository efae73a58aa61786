"""Each format of table as a `Sheet`, through its usual library."""

import contextlib
import csv
import io
import json
import logging
import re
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from capskit.core.errors import CapskitError, option, require_extra
from capskit.data import limits
from capskit.data.readers import text_files
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.delimited import DelimitedSheet
from capskit.data.readers.tables.numbers import is_number
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_ATTRIBUTE = r"""@attribute\s+(?:'[^']*'|"[^"]*"|[^\s'"]+)\s+"""


def of_frame(frame: Any, shown: str) -> Sheet:
    """A pandas frame. Its rows are numbered from 1, and an index that has a name is a column."""
    if named := [each for each in frame.index.names if each not in (None, *frame.columns)]:
        frame = frame.reset_index(named)
    unnamed = list(frame.columns) == list(range(frame.shape[1]))
    header = None if unnamed else [str(name).strip() for name in frame.columns]
    return Sheet(shown, frame.set_axis(range(1, len(frame) + 1)), header)


@contextlib.contextmanager
def explained(shown: str, noun: str) -> Iterator[None]:
    try:
        yield
    except (CapskitError, MemoryError):
        raise
    except Exception as error:  # the libraries raise all kinds for a damaged file
        reason = " ".join(str(error).split())[:200]
        raise CapskitError(f"{shown} is damaged, or is no {noun}: {reason}") from error


def _delimited(tree: Tree, name: str, reading: Reading) -> Sheet:
    content, shown = text_files.read_bytes(tree, name), tree.shown(name)
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise CapskitError(f"{shown} is a workbook. Name it .xlsx, or save it as CSV.")
    text, encoding = text_files.decode(content, shown, reading)
    sheet = DelimitedSheet(shown, text, reading)
    sheet.encoding = encoding
    return sheet


def _lines(tree: Tree, name: str, reading: Reading) -> Sheet:
    """Each line is one example, exactly as it stands."""
    import pandas

    lines = enumerate(text_files.read_text(tree, name, reading).split("\n"), 1)
    rows = pandas.Series({number: line for number, line in lines if line.strip()}, dtype=object)
    return Sheet(tree.shown(name), rows.iloc[1 if reading.asked.header else 0 :].to_frame(), None)


def _workbook(tree: Tree, name: str, reading: Reading) -> Sheet:
    """Its largest sheet. That may have titles as a CSV file does, and so is read as one."""
    import openpyxl

    content, shown = io.BytesIO(text_files.read_bytes(tree, name)), tree.shown(name)
    with explained(shown, "workbook"):
        unpacked = sum(each.file_size for each in zipfile.ZipFile(content).infolist())
        limits.require_modest_expansion(shown, content.getbuffer().nbytes, unpacked)
        pages = openpyxl.load_workbook(content, data_only=True).worksheets
        sheets = {it.title: _cells_of(it, shown) for it in pages if not reading.ignores(it.title)}
    filled = {title: [row for row in rows if any(row)] for title, rows in sheets.items()}
    largest = max(filled, key=lambda title: sum(map(len, filled[title])), default="")
    for title in filled:
        if title == largest or len(filled[title]) < 2:
            continue
        names = [
            {cell for cell in row if cell and not is_number(cell)} for row in filled[largest][:5]
        ]
        is_alike = any(
            len(each & set(row)) > max(1, len(each) / 2)
            for each in names
            for row in filled[title][:5]
        )
        if is_alike or len(filled[title]) == len(filled[largest]):
            raise CapskitError(
                f"The sheets {largest!r} and {title!r} of {shown} both seem to hold examples, and "
                f"only one is read. Join them, or give {option('ignore', title)}."
            )
        log.warning("Read the largest sheet of %s, %r, and not %r.", shown, largest, title)
    csv.writer(text := io.StringIO(), lineterminator="\n").writerows(sheets.get(largest, []))
    return DelimitedSheet(shown, text.getvalue().replace("\r", "\n"), reading, ",")


def _cells_of(page: Any, shown: str) -> list[list[str]]:
    """A merged cell fills all its places, unless it is a title, or a heading above other names."""
    limits.require_memory(f"The table {shown}", 200 * page.max_row * page.max_column, "Split it.")
    rows = [["" if cell is None else str(cell) for cell in row] for row in page.values]
    first_data = next((at for at, row in enumerate(rows) if any(map(is_number, row))), 3)
    for merged in page.merged_cells.ranges:
        for row, column in merged.cells:
            rows[row - 1][column - 1] = rows[merged.min_row - 1][merged.min_col - 1]
    wide = [merged for merged in page.merged_cells.ranges if merged.max_col > merged.min_col]
    for at in {row - 1 for merged in wide for row, _ in merged.cells}:
        if at < first_data - 1 or len(set(rows[at]) - {""}) < 2:
            rows[at] = []
    return rows


def _parquet(tree: Tree, name: str, reading: Reading) -> Sheet:
    require_extra("parquet", "Reading Parquet", "pyarrow")
    import pyarrow.parquet

    with explained(shown := tree.shown(name), "Parquet file"), tree.open(name) as stream:
        file = pyarrow.parquet.ParquetFile(stream)
        cells = file.metadata.num_rows * file.metadata.num_columns
        limits.require_memory(f"The table {shown}", 24 * cells, "Split it.")
        return of_frame(file.read().to_pandas(integer_object_nulls=True), shown)


def _json_lines(tree: Tree, name: str, reading: Reading) -> Sheet:
    import pandas

    rows = {}
    for number, line in enumerate(text_files.read_text(tree, name, reading).split("\n"), 1):
        with explained(f"{tree.shown(name)} line {number}", "JSON object"):
            if line.strip():
                rows[number] = {**json.loads(line)}
    with explained(tree.shown(name), "JSON Lines file"):
        frame = pandas.DataFrame([*rows.values()], index=[*rows])
    return Sheet(tree.shown(name), frame, list(map(str, frame.columns)))


def _arff(tree: Tree, name: str, reading: Reading) -> Sheet:
    """Nominal attributes are categories, whatever their values look like."""
    import arff
    import pandas

    text = text_files.read_text(tree, name, reading)
    with explained(tree.shown(name), "ARFF file"):
        # The library has no dates, and cuts off the fractions that Weka allows an integer.
        for given, taken in ("date", "string"), ("integer", "numeric"):
            text = re.sub(rf"(?im)^({_ATTRIBUTE}){given}\b.*$", rf"\1{taken}", text)
        content = arff.loads(text)
    kinds = dict(content["attributes"])
    types = {column: "category" for column, kind in kinds.items() if isinstance(kind, list)}
    types |= {column: "float" for column in kinds.keys() - types if kinds[column] != "STRING"}
    frame = pandas.DataFrame(content["data"], columns=list(kinds))
    return of_frame(frame.astype(types), tree.shown(name))


FORMATS: dict[str, Callable[[Tree, str, Reading], Sheet]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), _delimited),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    **dict.fromkeys((".xlsx", ".xlsm"), _workbook),
    ".arff": _arff,
    ".txt": _lines,
}
