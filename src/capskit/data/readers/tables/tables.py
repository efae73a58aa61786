"""Tables of labels with texts, numbers or the paths of files."""

import dataclasses
import itertools
import logging
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data import text
from capskit.data.examples import Examples, Splits
from capskit.data.readers import arrays, file_kinds, labels, signals, targets, text_files
from capskit.data.readers.names import named_split
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import columns, numbers
from capskit.data.readers.tables.delimited import DELIMITERS
from capskit.data.readers.tables.formats import FORMATS
from capskit.data.readers.tables.matching import assign_roles
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.readers.tree import Tree
from capskit.data.schema import Schema, TableLayout

log = logging.getLogger(__name__)

_BETWEEN_FLAGS = "\0"  # no column's name has it
_BETWEEN_COLUMNS = " | "  # a word of its own, which shows the model where a text ends


def read_file(tree: Tree, name: str, reading: Reading) -> Splits:
    sheet = FORMATS[text_files.format_of(name)](tree, name, reading)
    return Table(sheet, reading, tree, name).read()


class Table:
    """The paths in it start from the file `name` in `tree`."""

    def __init__(
        self, sheet: Sheet, reading: Reading, tree: Tree, name: str, has_labels: bool = True
    ) -> None:
        self.sheet, self.reading, self.tree, self.name = sheet, reading, tree, name
        self.roles = assign_roles(sheet, reading, has_labels)
        same_content = None if reading.asked.input_column else reading.table.content
        self.content = same_content or columns.content_of(sheet, self.roles.inputs, reading)
        self.usable, self.ragged, self.decimal_mark = np.ones(len(sheet.frame), bool), False, ""
        for row in np.flatnonzero(sheet.present[:, len(sheet.names) :].any(1)).tolist():
            self._refuse(row, f"it has over {len(sheet.names)} cells")

    def read(self) -> Splits:
        """All rows as training data, unless a column gives each row's split."""
        sheet, reading, roles = self.sheet, self.reading, self.roles
        cells, splits = self._label_cells(), self._splits()
        separator = "" if reading.regression else self._separator(set(cells))
        groups = self._groups()
        labelled = set(itertools.compress(splits, cells))
        if reading.labels == "unneeded" and not all(
            cells
        ):  # labels must not decide what is trained on
            labelled.clear()
        for row in (row for row, cell in enumerate(cells) if not (cell or separator)):
            if splits[row] in labelled:
                self._refuse(row, "it has no label")
        if sheet.guessed_encoding:
            worded = (sheet.counts(at) for at in range(len(sheet.names)) if not sheet.parsed[at])
            candidates = itertools.chain(cells, sheet.names, *worded)
            text_files.warn_of_guess(sheet.shown, sheet.encoding, candidates)
        values = self._targets(splits, labelled) if reading.regression and labelled else None
        if reading.labels == "needed" and len(roles.labels) == 1 < len(roles.inputs):
            columns.warn_of_leaks(sheet, roles.inputs, roles.labels[0])

        if self.content == "numbers":
            columns.warn_of_totals(sheet)

        found = self._numbers(splits) if self.content == "numbers" else self._texts_or_files(splits)
        log.info("%s", self._summary(separator))
        for split, (rows, examples) in found.items():
            examples = dataclasses.replace(
                examples, schema=self._schema(examples.schema, separator)
            )
            if groups is not None:
                examples = dataclasses.replace(examples, groups=groups[rows])
            if split in labelled and values is not None:
                names = [sheet.names[at] for at in roles.labels] if sheet.has_header else []
                examples = targets.with_values(examples, values[rows], sheet.shown, names)
            elif split in labelled:
                examples = labels.with_cells(
                    examples, [cells[row] for row in rows.tolist()], separator, sheet.shown
                )
            found[split] = rows, examples
        return {split: examples for split, (_, examples) in found.items()}

    def _refuse(self, row: int, reason: str) -> None:
        if self.usable[row]:
            self.usable[row] = False
            self.reading.faults.append(
                f"{self.sheet.shown} line {self.sheet.frame.index[row]}: {reason}."
            )

    def _label_cells(self) -> list[str]:
        """Several columns of zeros and ones are joined into one cell of names."""
        sheet, places = self.sheet, self.roles.labels
        if not places or self.reading.labels == "ignored":
            return [""] * len(sheet.frame)
        if len(places) == 1 or self.reading.regression:
            return sheet.cells(places[0])
        saved = self.reading.table.flag_columns
        names = saved if len(saved) == len(places) else [sheet.names[at] for at in places]
        flags = [
            [columns.FLAGS.get(cell.lower()) for cell in Sheet.cells(sheet, at)] for at in places
        ]
        rows = list(zip(*flags, strict=True))
        for row in (row for row, each in enumerate(rows) if None in each):
            self._refuse(row, "its labels are not all 0 or 1")
        return [_BETWEEN_FLAGS.join(itertools.compress(names, each)) for each in rows]

    def _targets(self, splits: NDArray[Any], labelled: set[str]) -> NDArray[Any]:
        """`(rows, targets)`, for regression."""
        sheet, places = self.sheet, self.roles.labels
        if worded := [at for at in places if not sheet.numeric(at)]:
            raise CapskitError(
                f"Regression needs numbers as labels, and {sheet.listed(worded)} in {sheet.shown} "
                "has other values."
            )
        mark = sheet.find_decimal_mark(places, self.reading.table)
        values, unreadable = sheet.numbers(places, mark or ".", np.float64)
        for row, cell in unreadable.items():
            self._refuse(row, f"{cell[:40]!r} is no number, or is too large")
        for row in np.flatnonzero(~np.isfinite(values).all(1)).tolist():
            if splits[row] in labelled:
                self._refuse(row, "a target is missing")
        return values

    def _groups(self) -> NDArray[Any] | None:
        if self.roles.group is None:
            return None
        groups = np.array(self.sheet.cells(self.roles.group), object)
        for row in np.flatnonzero(groups == "").tolist():
            self._refuse(row, "it has no group")
        return groups

    def _separator(self, cells: set[str]) -> str:
        before = self.reading.table
        if len(self.roles.labels) > 1:
            return (
                _BETWEEN_FLAGS if any(not cell or _BETWEEN_FLAGS in cell for cell in cells) else ""
            )
        asked = self.reading.asked.label_separator or (
            before.label_separator if before.width else None
        )
        return labels.separator_in(cells, asked, self.sheet.shown, self.sheet.delimiter == ";")

    def _splits(self) -> NDArray[Any]:
        if self.roles.split is None or self.reading.labels == "ignored":
            return np.full(len(self.usable), "train", object)
        cells = self.sheet.cells(self.roles.split)
        splits = {cell: named_split(cell) for cell in set(cells)}
        for row in (row for row, cell in enumerate(cells) if splits[cell] is None):
            self._refuse(row, f"{cells[row]!r} is no split")
        return np.array([splits[cell] for cell in cells], object)

    def _numbers(self, splits: NDArray[Any]) -> dict[str, tuple[NDArray[Any], Examples]]:
        sheet, inputs, reading, found = self.sheet, self.roles.inputs, self.reading, {}
        if (len(inputs) == 1 and not sheet.numeric(inputs[0])) or sheet.packed(inputs[0]):
            values, unreadable = numbers.unpack_all(sheet.cells(inputs[0]))
        else:
            self.decimal_mark = sheet.find_decimal_mark(inputs, reading.table)
            values, unreadable = sheet.numbers(inputs, self.decimal_mark or ".")
        for row, cell in unreadable.items():
            self._refuse(row, f"{cell[:40]!r} is no number, or is too large")
        missing = np.isnan(values)
        for row in np.flatnonzero(missing.all(1)).tolist():
            self._refuse(row, "it has no numbers")
        self.ragged, features = bool(missing[:, -1].any()), columns.are_features(sheet, inputs)
        if not reading.expected_kind and sheet.keys[inputs[0]].startswith(("pix", "px", "1x1")):
            reading = reading.told(kind="image")
        for split in sorted(set(splits[self.usable]), key=lambda each: (each != "train", each)):
            rows = np.flatnonzero(self.usable & (splits == split))
            array = values if len(rows) == len(values) else values[rows]
            if features and reading.expected_kind in (None, "signal"):
                examples = signals.as_signals(
                    array, None, sheet.shown, reading, named_features=True
                )
            else:
                [examples] = arrays.as_examples({sheet.shown: array}, {}, reading)
            rows = rows if examples.rows is None else rows[examples.rows.numpy()]
            examples = examples.named([f"{sheet.shown}:{line}" for line in sheet.frame.index[rows]])
            found[split], reading = (rows, examples), reading.after(examples)
        return found

    def _texts_or_files(self, splits: NDArray[Any]) -> dict[str, tuple[NDArray[Any], Examples]]:
        reading, inputs = self.reading, self.roles.inputs
        cells = [
            _BETWEEN_COLUMNS.join(filter(None, each))
            for each in zip(*map(self.sheet.cells, inputs), strict=True)
        ]
        for row in (row for row, cell in enumerate(cells) if not cell):
            self._refuse(row, "it is empty")
        if self.content == "text":
            rows = np.flatnonzero(self.usable)
            examples = text.as_examples(
                [cells[row] for row in rows], reading.most_words, reading.text_schema
            )
        else:
            finder, names = file_kinds.Finder(self.tree, self.name), []
            for row in np.flatnonzero(self.usable).tolist():
                if len(found := finder.find(cells[row])) == 1:
                    names += found
                else:
                    reason = "several files are called" if found else "there is no"
                    self._refuse(row, f"{reason} {cells[row][:200]!r}")
            if not names:
                return {}
            examples = file_kinds.commonest_kind(names, reading).read(self.tree, names, reading)
            rows = np.flatnonzero(self.usable)[np.asarray(examples.rows)]
        if reading.labels == "ignored":
            examples = examples.named([cells[row] for row in rows])
        members = {
            split: np.flatnonzero(splits[rows] == split) for split in dict.fromkeys(splits[rows])
        }
        return {
            split: (rows[at], examples.take(torch.from_numpy(at))) for split, at in members.items()
        }

    def _schema(self, of_inputs: Schema, separator: str) -> Schema:
        sheet, (inputs, label_places, *_) = self.sheet, self.roles
        if self.reading.table.width:
            return of_inputs
        names = sheet.names if sheet.has_header else ("",) * len(sheet.names)
        flags = len(label_places) > 1
        layout = TableLayout(
            width=max(np.flatnonzero(sheet.filled[: len(names)]).tolist() + inputs + label_places)
            + 1,
            columns=tuple(names[at] for at in inputs) if sheet.has_header else (),
            label_column=names[label_places[0]] if len(label_places) == 1 else "",
            flag_columns=tuple(sheet.names[at] for at in label_places) if flags else (),
            input_positions=tuple(inputs),
            label_positions=tuple(label_places),
            content=self.content,
            ragged=self.ragged,
            label_separator="" if flags else separator,
            delimiter=sheet.delimiter,
            decimal_mark=self.decimal_mark,
        )
        unicode = sheet.encoding.lower().startswith(("utf", "ascii"))
        return dataclasses.replace(
            of_inputs, table=layout, encoding="" if unicode else sheet.encoding
        )

    def _summary(self, separator: str) -> str:
        sheet, (inputs, label_places, _, unused, _) = self.sheet, self.roles
        ends = f"{sheet.listed(inputs[:1])} to {sheet.listed(inputs[-1:])}"
        parts = [f"{self.content} in {ends if len(inputs) > 3 else sheet.listed(inputs)}"]
        if label_places and self.reading.labels != "ignored":
            delimited = f", separated by {separator!r}" if separator.strip("\0") else ""
            parts.append(f"labels in {sheet.listed(label_places)}{delimited}")
        if unused := [at for at in unused if sheet.names[at]]:
            parts.append(f"not used: {sheet.listed(unused)}")
        dialect = [DELIMITERS.get(sheet.delimiter), sheet.encoding]
        dialect += ["decimal commas"] if self.decimal_mark == "," else []
        dialect += ["a header" if sheet.has_header else "no header"]
        return f"Read {sheet.shown} ({', '.join(filter(None, dialect))}): {'; '.join(parts)}."
