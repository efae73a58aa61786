"""The words at the top of a table, found without reading the whole of it."""

import re

from capskit.data.readers.annotations.sniffing import first_bytes
from capskit.data.readers.text_files import format_of
from capskit.data.readers.tree import Tree

_BYTES, _ROWS = 2**15, 12


def top_words(tree: Tree, name: str) -> list[str]:
    """The names of the columns are among them. A table that cannot be read has none."""
    try:
        if format_of(name) in (".parquet", ".pq"):
            return _of_parquet(tree, name)
        if format_of(name) in (".xlsx", ".xlsm"):
            return _of_workbook(tree, name)
    except Exception:  # the libraries raise all kinds, which the table's reader will explain
        return []
    text = first_bytes(tree, name, _BYTES).decode("ascii", "ignore")
    return list(set(re.findall(r"[A-Za-z][^,;|\t\r\n\"']*", text)))


def _of_parquet(tree: Tree, name: str) -> list[str]:
    import pyarrow.parquet

    with tree.open(name) as file:
        return pyarrow.parquet.read_schema(file).names


def _of_workbook(tree: Tree, name: str) -> list[str]:
    import pandas

    with tree.open(name) as file:
        sheets = pandas.read_excel(file, None, header=None, nrows=_ROWS, dtype=object)
    return [cell for each in sheets.values() for cell in each.values.flat if isinstance(cell, str)]
