"""Tables of labels with image paths, text or numbers."""

import collections
import dataclasses
import functools
import itertools
import logging
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import torch

from capskit.core.errors import CapskitError, first_few
from capskit.data import store, text
from capskit.data.examples import Examples, Splits, TableLayout
from capskit.data.readers import arrays, image_files, labels
from capskit.data.readers.names import named_split
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import numbers
from capskit.data.readers.tables.columns import find_columns
from capskit.data.readers.tables.label_columns import FLAGS
from capskit.data.readers.tables.sheets import Row, Sheet, is_table_name
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_SEPARATOR_NAMES = {"\t": "tabs", ";": "semicolons", "|": "bars", ",": "commas", "\0": "one column"}
_BETWEEN_FLAGS = "\0"  # no column's name has it


def read_file(path: Path, reading: Reading) -> Splits | None:
    if not (path.is_file() and is_table_name(path.name)):
        return None
    return read_in(Tree(path.parent), path.name, reading)


def read_in(tree: Tree, name: str, reading: Reading) -> Splits:
    """All of a table as training data, unless a column gives each row's split."""
    table = Table(tree, name, reading)
    columns, shown = table.columns, table.sheet.shown
    marks = {row.line: (table.label_of(row), row.cell(columns.split)) for row in table.rows()}
    cells = {cell for cell, _ in marks.values() if cell is not None}
    before = reading.table
    asked = reading.label_separator or (before.label_separator if before.width else None)
    if columns.flags:
        several = any(not cell or _BETWEEN_FLAGS in cell for cell in cells)
        separator = _BETWEEN_FLAGS * several
    else:
        separator = labels.separator_in(cells, asked, shown, table.sheet.separator == ";")
    split_of = {
        line: "train" if columns.split is None else named_split(cell)
        for line, (_, cell) in marks.items()
    }
    labelled = {split_of[line] for line, (cell, _) in marks.items() if cell}
    if reading.labels == "unneeded" and "" in cells:  # labels must not decide what is trained on
        labelled.clear()

    def usable(row: Row) -> bool:
        if split_of[row.line] is None:
            return table.refuse(row, f"{marks[row.line][1]!r} is no split")
        if marks[row.line][0] is None:
            return table.refuse(row, "its labels are not all 0 or 1")
        if split_of[row.line] in labelled and not (separator or marks[row.line][0]):
            return table.refuse(row, "it has no label")
        return True

    lines, examples = table.read(filter(usable, table.rows()), len(marks))
    names = columns.names if columns.has_header else ("",) * len(columns.names)
    layout = TableLayout(
        len(names),
        tuple(names[at] for at in columns.inputs) * columns.has_header,
        "" if columns.label is None else names[columns.label],
        "" if columns.flags else separator,
        reading.encoding or "",
    )
    log.info("%s", table.describe(separator))
    splits = {}
    for split in dict.fromkeys(split_of[line] for line in lines):
        members = [index for index, line in enumerate(lines) if split_of[line] == split]
        part = dataclasses.replace(examples.take(torch.tensor(members)), table=layout)
        if split in labelled:
            part = labels.with_cells(
                part, [marks[lines[at]][0] or "" for at in members], separator, shown
            )
        splits[str(split)] = part
    return splits


def read_alike(tree: Tree, names: dict[str, str], reading: Reading) -> Splits:
    """A table for each split. The others are read as the training one is, and need no labels."""
    splits = read_in(tree, names["train"], reading)
    for first in list(splits.values())[:1]:
        reading = dataclasses.replace(reading, label_column=None).after(first.table, first.classes)
    for split in sorted(names.keys() - {"train"}):
        for examples in read_in(tree, names[split], reading).values():
            splits[split] = examples
    return splits


class Table:
    def __init__(self, tree: Tree, name: str, reading: Reading) -> None:
        self.tree = tree
        self.reading = reading
        self.sheet = Sheet(tree, name, reading.encoding, reading.table.encoding)
        self.columns = find_columns(self.sheet, reading)

    def rows(self) -> Iterator[Row]:
        header = list(self.columns.names) * self.columns.has_header  # joined tables repeat it
        rows = self.sheet.rows()
        return (row for row in rows if row.line >= self.columns.first_line and row.cells != header)

    def label_of(self, row: Row) -> str | None:
        """Flags are joined into one cell; None if one of them is no flag."""
        columns = self.columns
        if self.reading.labels == "ignored":
            return ""
        flags = {columns.names[at]: FLAGS.get(row.cell(at).lower() or "0") for at in columns.flags}
        if None in flags.values():
            return None
        return _BETWEEN_FLAGS.join(filter(flags.get, flags)) or row.cell(columns.label)

    def pieces(self, size: int) -> Iterator[tuple[list[str], Examples]]:
        """Unlabelled examples and what to call each, a few at a time."""
        rows, columns = self.rows(), self.columns
        while some := {row.line: row for row in itertools.islice(rows, size)}:
            lines, examples = self.read(some.values(), len(some))
            if columns.content == "numbers":
                yield [f"{self.sheet.shown}:{line}" for line in lines], examples
            else:
                yield [some[line].cell(columns.inputs[0]) for line in lines], examples

    def read(self, rows: Iterable[Row], most: int) -> tuple[list[int], Examples]:
        """The lines that were readable, and their inputs."""
        width = len(self.columns.names)
        whole = (
            row
            for row in rows
            if not any(row.cells[width:]) or self.refuse(row, f"it has over {width} cells")
        )
        if self.columns.content == "numbers":
            return self._numbers(whole, most)
        at = self.columns.inputs[0]
        cells = {
            row.line: row.cell(at)
            for row in whole
            if row.cell(at) or self.refuse(row, "it is empty")
        }
        if self.columns.content == "text":
            return list(cells), text.as_examples(cells.values(), self.reading.most_words)
        return self._pictures(cells)

    def refuse(self, row: Row, reason: str) -> bool:
        self.reading.faults.append(f"{self.sheet.shown} line {row.line}: {reason}.")
        return False

    def describe(self, separator: str) -> str:
        names, inputs, label = self.columns.names, self.columns.inputs, self.columns.label
        found = f"{self.columns.content} in {names[inputs[0]]!r}"
        found += f" to {names[inputs[-1]]!r}" * (len(inputs) > 1)
        if label is not None and self.reading.labels != "ignored":
            found += f"; labels in {names[label]!r}" + f", parted by {separator!r}" * bool(
                separator
            )
        if flags := self.columns.flags:
            found += f"; a label in each of {first_few((repr(names[at]) for at in flags), 4)}"
        found += "; no header" * (not self.columns.has_header)
        dialect = f"{_SEPARATOR_NAMES[self.sheet.separator]}, {self.sheet.encoding}"
        return f"Read {self.sheet.shown} ({dialect}): {found}."

    def _numbers(self, rows: Iterable[Row], most: int) -> tuple[list[int], Examples]:
        inputs, lines = self.columns.inputs, list[int]()
        width = len(inputs)
        if self.columns.packed:
            rows = list(rows)
            width = max([width, *(len(row.cell(inputs[0]).split()) for row in rows)])
        values = store.allocate((most, width), torch.float32).numpy()
        for row in rows:
            cells = self._number_cells(row)
            try:
                found = numbers.parse(cells, self._decimal_mark)
            except CapskitError:
                raise
            except ValueError as error:
                self.refuse(row, str(error))
                continue
            values[len(lines)] = np.pad(found, (0, width - len(found)), constant_values=np.nan)
            lines.append(row.line)
        if not lines:
            return lines, text.as_examples([], 1)
        reading, first = self.reading, self.columns.names[inputs[0]].lower()
        if reading.expected_kind is None and first.startswith(("pix", "px", "1x1")):
            reading = dataclasses.replace(reading, kind="image")
        return lines, arrays.as_examples({self.sheet.shown: values[: len(lines)]}, {}, reading)[0]

    def _number_cells(self, row: Row) -> list[str]:
        cells = [row.cell(at) for at in self.columns.inputs]
        return cells[0].split() if self.columns.packed else cells

    @functools.cached_property
    def _decimal_mark(self) -> str:
        rows = (row for row in self.sheet.sample if row.line >= self.columns.first_line)
        cells = (cell for row in rows for cell in self._number_cells(row))
        return numbers.decimal_mark(cells, self.sheet.separator, self.sheet.shown)

    def _pictures(self, cells: dict[int, str]) -> tuple[list[int], Examples]:
        names = {}
        for line, cell in cells.items():
            path = cell.replace("\\", "/")
            beside = posixpath.normpath(posixpath.join(posixpath.dirname(self.sheet.name), path))
            found = [beside] if self.tree.has(beside) else self._namesakes(path)
            if len(found) == 1:
                names[line] = found[0]
            else:
                reason = (
                    f"several files are called {cell!r}" if found else f"there is no {cell[:200]!r}"
                )
                self.refuse(Row(line, []), reason)
        examples = image_files.read_files(self.tree, [*names.values()], self.reading)
        lines = [*names]
        assert examples.rows is not None
        return [lines[row] for row in examples.rows.tolist()], examples

    def _namesakes(self, path: str) -> list[str]:
        """Pictures anywhere below the table whose paths end as `path` does."""
        found = self._by_file_name.get(posixpath.basename(path), [])
        found = [name for name in found if "/" not in path or f"/{name}".endswith(f"/{path}")]
        split = named_split(posixpath.basename(self.sheet.name))
        return [name for name in found if named_split(posixpath.dirname(name)) == split] or found

    @functools.cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for name in filter(image_files.is_image_name, self.tree.names):
            file = posixpath.basename(name)
            found[file].append(name)
            found[posixpath.splitext(file)[0]].append(name)
        return found
