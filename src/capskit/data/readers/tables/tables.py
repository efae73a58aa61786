"""A table as examples: rows of numbers, categories and texts, or the files that it lists."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, option
from capskit.data import rows, text
from capskit.data.examples import Examples, Splits
from capskit.data.readers import arrays, file_kinds, labels, signals, targets, text_files
from capskit.data.readers.account import HOW_TO_CONVERT
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import numbers
from capskit.data.readers.tables.formats import FORMATS
from capskit.data.readers.tables.matching import columns_of
from capskit.data.readers.tables.roles import FLAGS
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.readers.tree import Tree
from capskit.data.schema import Schema, TableLayout

log = logging.getLogger(__name__)

_BETWEEN_FLAGS = "\0"  # no column's name has it
_BETWEEN_COLUMNS = " | "  # a word of its own, which shows the model where a text ends
_NO_TEXT = re.compile(r"\S+\.[a-zA-Z][a-zA-Z0-9]{1,3}$|\{'.*\}$|\[\[|.*\0", re.DOTALL)
_MOST_FEATURES = 64  # more numbers than this, if they are one signal, mix with no other columns


def read_file(tree: Tree, name: str, reading: Reading) -> Splits:
    sheet = FORMATS[text_files.format_of(name)](tree, name, reading)
    return Table(sheet, reading, tree, name).read()


class Table:
    """The paths in it start from the file `name` in `tree`."""

    def __init__(
        self, sheet: Sheet, reading: Reading, tree: Tree, name: str, has_labels: bool = True
    ) -> None:
        self.sheet, self.reading, self.finder = sheet, reading, file_kinds.Finder(tree, name)
        self.columns = columns_of(sheet, reading, has_labels, self._names_files)
        self.inputs, self.ragged = self.columns.inputs, False
        self.roles = tuple(self.columns.roles[at] for at in self.inputs)

    def read(self) -> Splits:
        """All rows as training data, unless a column gives each row's split."""
        sheet, reading, places = self.sheet, self.reading, self.columns.labels
        if not (reading.account.columns or reading.table.width):
            named = (sheet.names[at] or f"(column {at + 1})" for at in self.columns.roles)
            reading.account.columns |= zip(named, self.columns.roles.values(), strict=True)
        self._require_text()
        cells = self._label_cells()
        splits = sheet.splits(
            None if reading.labels == "ignored" else self.columns.place_of("split")
        )
        separator = "" if reading.regression else self._separator(set(cells))
        labelled = set(itertools.compress(splits, cells))
        if reading.labels == "unneeded" and not all(cells):  # they must not choose the examples
            labelled.clear()
        wanted = np.isin(splits, list(labelled))
        sheet.refuse(np.flatnonzero(wanted & (cells == "") & (not separator)), "it has no label")
        values = self._targets(wanted) if reading.regression and labelled else None
        groups, folds = self._marks("group"), self._marks("fold")
        kept = {
            sheet.names[at]: np.array(sheet.cells(at), object)
            for at in sheet.find(reading.asked.keep_column)
        }

        found = {}
        for split, chosen, examples in self._inputs(splits, cells):
            examples = dataclasses.replace(
                examples,
                schema=self._schema(examples.schema, separator),
                groups=None if groups is None else groups[chosen],
                folds=None if folds is None else folds[chosen],
                kept_cells={name: each[chosen] for name, each in kept.items()},
            )
            if split in labelled and values is not None:
                names = [sheet.names[at] for at in places] if sheet.has_header else []
                examples = targets.with_values(examples, values[chosen], sheet.shown, names)
            elif split in labelled:
                examples = labels.with_cells(
                    examples, cells[chosen].tolist(), separator, sheet.shown
                )
            found[split] = examples
        reading.faults.extend(sheet.faults())
        log.info("Read %s (%s).", sheet.shown, sheet.dialect())
        return found

    def _names_files(self, at: int, is_alone: bool) -> bool:
        """Whether an identifier is that of a file. A lone table's folder may be vast."""
        searched = self.finder.tree.is_given or self.reading.expected_kind == "image" or is_alone
        return searched and all(map(self.finder.find, self.sheet.cells(at)[:3]))

    def _label_cells(self) -> NDArray[Any]:
        """Several columns of zeros and ones are joined into one cell of names."""
        sheet, places = self.sheet, self.columns.labels
        if not places or self.reading.labels == "ignored":
            return np.full(len(sheet.frame), "", object)
        if sheet.mostly(places[0], lambda cell: cell.startswith(("[{", "{"))):
            raise CapskitError(
                f"The labels in {sheet.shown} are nested JSON, such as Label Studio writes for "
                f"boxes, which capskit does not read. {HOW_TO_CONVERT}"
            )
        if len(places) == 1 or self.reading.regression:
            return np.array(sheet.cells(places[0]), object)
        saved = self.reading.table.flag_columns
        names = saved if len(saved) == len(places) else [sheet.names[at] for at in places]
        by_column = ([FLAGS.get(cell.lower()) for cell in sheet.words(at)] for at in places)
        flags = list(zip(*by_column, strict=True))
        sheet.refuse(
            (row for row, each in enumerate(flags) if None in each), "its labels are not all 0 or 1"
        )
        return np.array(
            [_BETWEEN_FLAGS.join(itertools.compress(names, each)) for each in flags], object
        )

    def _targets(self, wanted: NDArray[Any]) -> NDArray[Any]:
        """`(rows, targets)`, for regression."""
        sheet, places = self.sheet, self.columns.labels
        if worded := [at for at in places if not sheet.numeric(at)]:
            raise CapskitError(
                f"Regression needs numbers as labels, and {sheet.listed(worded)} in {sheet.shown} "
                "has other values."
            )
        values = sheet.numbers(places, self.reading.table, np.float64)
        sheet.refuse(np.flatnonzero(wanted & np.isnan(values).any(1)), "a target is missing")
        return values

    def _marks(self, role: str) -> NDArray[Any] | None:
        """Each row's group or fold, where the rows are to be split."""
        if (at := self.columns.place_of(role)) is None or self.reading.labels == "ignored":
            return None
        cells = np.array(self.sheet.cells(at), object)
        if self.reading.labels != "optional":
            self.sheet.refuse(np.flatnonzero(cells == ""), f"it has no {self.sheet.names[at]!r}")
        return cells

    def _separator(self, cells: set[str]) -> str:
        asked, before = self.reading.asked.label_separator, self.reading.table
        if len(self.columns.labels) > 1:
            several = any(not cell or _BETWEEN_FLAGS in cell for cell in cells)
            return _BETWEEN_FLAGS if several else ""
        asked = asked or (before.label_separator if before.width else None)
        return labels.separator_in(cells, asked, self.sheet.shown, self.sheet.delimiter == ";")

    def _inputs(
        self, splits: NDArray[Any], cells: NDArray[Any]
    ) -> Iterator[tuple[str, NDArray[Any], Examples]]:
        """Each split, its usable rows and their examples. The training rows decide their form."""
        sheet, content, values = self.sheet, {*self.roles}, self._numbers()
        roles = self.columns.roles
        # In a mixed table, NA is a missing cell. By itself, it is a text like any other.
        spelt = sheet.cells if content in ({"text"}, {"file"}) else sheet.words
        words = [np.array(spelt(at), object) for at in self.inputs if roles[at] != "number"]
        empty = np.isnan(values).all(1) & np.all([each == "" for each in words], 0)
        sheet.refuse(np.flatnonzero(empty), "it is empty")
        files = self._files(cells) if "file" in content else None
        usable, reading = sheet.usable(), self.reading
        for split in sorted(set(splits[usable]), key=lambda each: (each != "train", each)):
            chosen = np.flatnonzero(usable & (splits == split))
            own = values if len(chosen) == len(values) else values[chosen]
            own_words = [each[chosen] for each in words]
            names = [f"{sheet.shown}:{line}" for line in sheet.frame.index[chosen]]
            if files is not None:
                paths, names = files[chosen].tolist(), own_words[0].tolist()
                examples = file_kinds.commonest_kind(paths, reading).read(
                    self.finder.tree, paths, reading
                )
            elif content == {"text"}:
                names = [
                    _BETWEEN_COLUMNS.join(filter(None, row)) for row in zip(*own_words, strict=True)
                ]
                examples = text.as_examples(names, reading.most_words, reading.text_schema)
            elif content == {"number"}:
                [examples] = arrays.as_examples({sheet.shown: own}, {}, reading)
            else:
                examples = rows.as_examples(own, own_words, self.roles, reading)
            read = np.arange(len(chosen)) if examples.rows is None else examples.rows.numpy()
            if examples.names is None or reading.labels == "ignored":
                examples = examples.named([names[at] for at in read])
            yield split, chosen[read], examples
            reading = reading.after(examples)

    def _numbers(self) -> NDArray[Any]:
        """`(rows, numbers)`, with NaN for those that are missing."""
        sheet, reading = self.sheet, self.reading
        places = [at for at in self.inputs if self.columns.roles[at] == "number"]
        if len(self.inputs) == len(places) == 1 and sheet.packed(places[0]):
            values, unreadable = numbers.unpack_all(sheet.cells(places[0]))
            sheet.refuse_cells(unreadable)
            return values
        values = sheet.numbers(places, reading.table)
        self.ragged = bool(np.isnan(values[:, -1:]).any())
        asks = (
            not (reading.schema or reading.asked.kind)
            and len(self.inputs) > len(places) > _MOST_FEATURES
        )
        if any(map(sheet.packed, places)) or (asks and signals.are_steps(values)):
            raise CapskitError(
                f"The numbers in {sheet.listed(places)} of {sheet.shown} make a signal or an "
                f"image, which no model takes together with other columns. Choose with "
                f"{option('input_column')}, or give {option('kind', 'table')} for features."
            )
        return values

    def _files(self, labels: NDArray[Any]) -> NDArray[Any]:
        """Each row's file in the tree."""
        sheet, first_rows = self.sheet, dict[str, int]()
        if len(self.inputs) > 1:
            raise CapskitError(
                f"An example is one file, and {sheet.shown} has the inputs "
                f"{sheet.listed(self.inputs)}. Name one with {option('input_column')}."
            )
        cells = sheet.cells(self.inputs[0])
        notes = [
            sheet.words(at)
            for at, role in self.columns.roles.items()
            if role == "note" and sheet.parsed[at]
        ]
        notes.append(labels.tolist())
        files = np.full(len(cells), "", object)
        for row in np.flatnonzero(sheet.usable()).tolist():
            if len(found := self.finder.find(cells[row])) != 1:
                reason = "several files are called" if found else "there is no"
                sheet.refuse([row], f"{reason} {cells[row][:200]!r}")
                continue
            files[row], first = found[0], first_rows.setdefault(found[0], row)
            if any(each[row] != each[first] for each in notes):
                raise CapskitError(
                    f"{sheet.shown} lists {cells[row]!r} on lines {sheet.frame.index[first]} and "
                    f"{sheet.frame.index[row]}, with different labels or numbers. If the rows are "
                    "boxes, add a header with xmin, ymin, xmax and ymax. If they are segments, "
                    "save each as a file. For several labels, put them in one cell, as in a|b."
                )
        return files

    def _require_text(self) -> None:
        """Unless the user says so, the names of unread files and nested data are no texts."""
        sheet, reading = self.sheet, self.reading
        for at in () if reading.schema or reading.expected_kind else self.inputs:
            if self.columns.roles[at] == "text" and sheet.mostly(at, _NO_TEXT.match):
                cell = next(iter(sheet.counts(at)))
                if len(self.inputs) == 1 or self.finder.tree.has(cell[:200]) or cell[0] in "{[":
                    raise CapskitError(
                        f"The column {sheet.names[at]!r} of {sheet.shown} seems to name files that "
                        f"are no images or audio, or to hold nested or binary data: {cell[:60]!r}. "
                        f"Save those as image files or in an .npz file, or give {option('ignore')} "
                        f"or {option('kind', 'text')}."
                    )

    def _schema(self, of_inputs: Schema, separator: str) -> Schema:
        sheet, inputs, places = self.sheet, self.inputs, self.columns.labels
        if self.reading.table.width:
            return of_inputs
        names = sheet.names if sheet.has_header else ("",) * len(sheet.names)
        flags, group = len(places) > 1, self.columns.place_of("group")
        layout = TableLayout(
            width=1 + max(at for at, role in self.columns.roles.items() if role != "empty"),
            columns=tuple(names[at] for at in inputs) if sheet.has_header else (),
            roles=self.roles,
            label_column=names[places[0]] if len(places) == 1 else "",
            flag_columns=tuple(sheet.names[at] for at in places) if flags else (),
            group_column="" if group is None else sheet.names[group],
            has_folds=self.columns.place_of("fold") is not None,
            input_positions=tuple(inputs),
            label_positions=tuple(places),
            ragged=self.ragged,
            label_separator="" if flags else separator,
            delimiter=sheet.delimiter,
            decimal_mark=sheet.decimal_mark,
        )
        return dataclasses.replace(of_inputs, table=layout, encoding=sheet.encoding)
