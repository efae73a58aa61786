"""Each format of table as a `Sheet`, through its usual library."""

import contextlib
import io
import json
import logging
import zipfile
from collections.abc import Callable, Iterator
from typing import Any

from capskit.core.errors import CapskitError, first_few, require_extra
from capskit.data import limits
from capskit.data.readers import text_files
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.delimited import DelimitedSheet
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)


def of_frame(frame: Any, shown: str) -> Sheet:
    """A pandas frame. Its rows are numbered from 1."""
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
    encoding, guessed = text_files.encoding_of(content, reading)
    sheet = DelimitedSheet(shown, text_files.decode(content, encoding, shown), reading)
    sheet.encoding, sheet.guessed_encoding = encoding, guessed
    return sheet


def _lines(tree: Tree, name: str, reading: Reading) -> Sheet:
    """Each line is one example, exactly as it stands."""
    import pandas

    lines = enumerate(text_files.read_text(tree, name, reading).split("\n"), 1)
    rows = pandas.Series({number: line for number, line in lines if line.strip()}, dtype=object)
    return Sheet(tree.shown(name), rows.iloc[1 if reading.asked.header else 0 :].to_frame(), None)


def _workbook(tree: Tree, name: str, reading: Reading) -> Sheet:
    """It may have titles as a CSV file does, and so is read as one."""
    import pandas

    content, shown = io.BytesIO(text_files.read_bytes(tree, name)), tree.shown(name)
    with explained(shown, "workbook"):
        unpacked = sum(each.file_size for each in zipfile.ZipFile(content).infolist())
        limits.require_modest_expansion(shown, content.getbuffer().nbytes, unpacked)
        sheets = pandas.read_excel(content, None, header=None, dtype=object, na_filter=False)
    filled = sorted(
        (each for each in sheets if sheets[each].size), key=lambda each: -sheets[each].size
    )
    if len(filled) > 1:
        others = first_few(map(repr, filled[1:]))
        log.warning("Read the largest sheet of %s, %r, and not: %s.", shown, filled[0], others)
    text = (
        sheets[filled[0]].to_csv(header=False, index=False, lineterminator="\n") if filled else ""
    )
    return DelimitedSheet(shown, text.replace("\r", "\n"), reading, ",")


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

    text, rows = text_files.read_text(tree, name, reading), dict[int, Any]()
    for number, line in enumerate(text.split("\n"), 1):
        with explained(f"{tree.shown(name)} line {number}", "JSON object"):
            rows |= {number: {**json.loads(line)}} if line.strip() else {}
    with explained(tree.shown(name), "JSON Lines file"):
        frame = pandas.DataFrame([*rows.values()], index=[*rows])
    return Sheet(tree.shown(name), frame, list(map(str, frame.columns)))


FORMATS: dict[str, Callable[[Tree, str, Reading], Sheet]] = {
    **dict.fromkeys((".csv", ".tsv", ".tab"), _delimited),
    **dict.fromkeys((".parquet", ".pq"), _parquet),
    **dict.fromkeys((".jsonl", ".ndjson"), _json_lines),
    **dict.fromkeys((".xlsx", ".xlsm"), _workbook),
    ".txt": _lines,
}
