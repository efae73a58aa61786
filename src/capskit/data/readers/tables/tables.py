"""A table as examples: rows of numbers, categories and texts, or the files that it lists."""

import dataclasses
import itertools
import logging
import re
from typing import Any, NamedTuple, cast

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, option
from capskit.data import rows, text
from capskit.data.examples import Examples, Splits
from capskit.data.readers import arrays, file_kinds, labels, signals, steps, targets, text_files
from capskit.data.readers.account import HOW_TO_CONVERT
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import numbers, segments, time_steps
from capskit.data.readers.tables.formats import FORMATS
from capskit.data.readers.tables.matching import columns_of
from capskit.data.readers.tables.roles import FLAGS, names_recordings
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.readers.tree import Tree
from capskit.data.recordings import Recordings
from capskit.data.schema import Schema, TableLayout

log = logging.getLogger(__name__)

_SEPARATORS = {"none": "", "space": " "}
_BETWEEN_FLAGS = "\0"  # no column's name has it
_BETWEEN_COLUMNS = " | "  # a word of its own, which shows the model where a text ends
_NO_TEXT = re.compile(r"\S+\.[a-zA-Z][a-zA-Z0-9]{1,3}$|\{'.*\}$|\[\[|.*\0", re.DOTALL)
_MOST_FEATURES = 64  # more numbers than this, if they are one signal, mix with no other columns


def read_file(tree: Tree, name: str, reading: Reading) -> Splits:
    sheet = FORMATS[text_files.format_of(name)](tree, name, reading)
    if time_steps.has_steps_in_rows(sheet, reading):
        recordings = time_steps.read(sheet, tree.shown(name), reading, needs_labels=True)
        return steps.as_splits(recordings, sheet.shown, reading) if recordings else {}
    return Table(sheet, reading, tree, name).read()


def _for_listed_recordings(sheet: Sheet, reading: Reading) -> Reading:
    """If the user's inputs are not among this table's columns, they are those of its files."""
    asked = reading.asked.input_column
    worded = (at for at in range(len(sheet.names)) if not sheet.parsed[at])
    if not (asked and reading.keeps_whole) or asked in sheet.names:
        return reading
    if not any(names_recordings(sheet, at) for at in worded):
        return reading
    return dataclasses.replace(reading.told(input_column=None), channels=asked)


class Inputs(NamedTuple):
    values: NDArray[Any]  # (rows, numbers), with NaN for those that are missing
    words: NDArray[Any]  # (rows, other inputs)
    files: NDArray[Any] | None  # (rows,), in the tree


class Table:
    """The paths in it start from the file `name` in `tree`."""

    def __init__(
        self, sheet: Sheet, reading: Reading, tree: Tree, name: str, has_labels: bool = True
    ) -> None:
        self.placing = placing = segments.columns_of(sheet, reading)
        self.bounds = segments.bounds_of(sheet, placing) if placing else None
        reading = _for_listed_recordings(
            sheet, dataclasses.replace(reading, segmented=bool(placing))
        )
        self.sheet, self.reading = sheet, reading
        self.finder = file_kinds.Finder(tree, name)
        self.columns = columns_of(sheet, reading, has_labels, self._names_files)
        self.inputs = self.columns.inputs
        self.roles = tuple(self.columns.roles[at] for at in self.inputs)
        self.ragged = False

    def read(self) -> Splits:
        """All rows as training data, unless a column gives each row's split."""
        sheet, reading = self.sheet, self.reading
        if not (reading.account.columns or reading.table.width):
            for at, role in self.columns.roles.items():
                name = sheet.names[at]
                is_clear = name and name not in reading.account.columns
                reading.account.columns[name if is_clear else f"{name} (column {at + 1})"] = role
        splits = sheet.splits(self._place_of("split"))
        cells = self._label_cells()
        separator = "" if reading.regression else self._separator(set(cells))
        wanted = np.isin(splits, list(set(splits[cells != ""])))  # a split may have no labels
        if reading.labels == "unneeded" and not all(cells):  # they must not choose the examples
            wanted[:] = False
        if not separator:
            sheet.refuse(np.flatnonzero(wanted & (cells == "")), "it has no label")
        answers = self._targets(wanted) if reading.regression and wanted.any() else cells
        groups, folds = self._marks("group"), self._marks("fold")
        kept = {sheet.names[at]: self._cells(at) for at in sheet.find(reading.asked.keep_column)}
        inputs = self._inputs(cells)
        usable = sheet.usable()
        found = {}
        for split in sorted(set(splits[usable]), key=lambda each: (each != "train", each)):
            chosen = np.flatnonzero(usable & (splits == split))
            examples = self._examples(inputs, chosen, reading)
            reading = reading.after(examples)  # the training rows decide the form of the others
            chosen = chosen if examples.rows is None else chosen[examples.rows.numpy()]
            if wanted[chosen].any():
                examples = self._labelled(examples, answers[chosen], separator)
            found[split] = dataclasses.replace(
                examples,
                schema=self._schema(examples.schema, separator),
                groups=examples.groups if groups is None else groups[chosen],
                folds=None if folds is None else folds[chosen],
                kept_cells={name: each[chosen] for name, each in kept.items()},
            )
        for row, problem in sorted(sheet.problems.items()):
            reading.faults.append(f"{sheet.shown} line {sheet.frame.index[row]}: {problem}.")
        log.info("Read %s, which has %s header.", sheet.shown, "a" if sheet.has_header else "no")
        return found

    def _place_of(self, role: str) -> int | None:
        """Of the split, the group or the fold. None of them matters where labels do not."""
        places = [at for at, each in self.columns.roles.items() if each == role]
        return places[0] if places and self.reading.labels != "ignored" else None

    def _cells(self, at: int) -> NDArray[Any]:
        return np.array(self.sheet.cells(at), object)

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
            return self._cells(places[0])
        saved = self.reading.table.flag_columns
        names = saved if len(saved) == len(places) else [sheet.names[at] for at in places]
        cells = []
        for row, words in enumerate(zip(*map(sheet.words, places), strict=True)):
            flags = [FLAGS.get(word.lower()) for word in words]
            if None in flags:
                sheet.refuse([row], "its labels are not all 0 or 1")
            cells.append(_BETWEEN_FLAGS.join(itertools.compress(names, flags)))
        return np.array(cells, object)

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
        if (at := self._place_of(role)) is None:
            return None
        cells = self._cells(at)
        if self.reading.labels != "optional":
            self.sheet.refuse(np.flatnonzero(cells == ""), f"it has no {self.sheet.names[at]!r}")
        return cells

    def _separator(self, cells: set[str]) -> str:
        asked, before = self.reading.asked.label_separator, self.reading.table
        if len(self.columns.labels) > 1:
            several = any(not cell or _BETWEEN_FLAGS in cell for cell in cells)
            return _BETWEEN_FLAGS if several else ""
        if asked:
            return _SEPARATORS.get(asked.lower(), asked)
        if before.width:
            return before.label_separator
        return labels.separator_in(cells, self.sheet.shown, self.sheet.delimiter == ";")

    def _labelled(self, examples: Examples, answers: NDArray[Any], separator: str) -> Examples:
        sheet = self.sheet
        if self.reading.regression:
            names = [sheet.names[at] for at in self.columns.labels if sheet.has_header]
            return targets.with_values(examples, answers, sheet.shown, names)
        if separator:
            lists = [labels.split_cell(cell, separator) for cell in answers]
            return labels.with_lists(examples, lists, sheet.shown)
        return labels.with_names(examples, answers.tolist(), sheet.shown)

    def _inputs(self, cells: NDArray[Any]) -> Inputs:
        sheet = self.sheet
        self._require_text()
        values = self._numbers()
        # In a mixed table, NA is a missing cell. By itself, it is a text like any other.
        spelt = sheet.cells if set(self.roles) in ({"text"}, {"file"}) else sheet.words
        worded = [at for at in self.inputs if self.columns.roles[at] != "number"]
        words = np.array(list(map(spelt, worded)), object).reshape(len(worded), len(values)).T
        sheet.refuse(np.flatnonzero(np.isnan(values).all(1) & (words == "").all(1)), "it is empty")
        return Inputs(values, words, self._files(cells) if "file" in self.roles else None)

    def _examples(self, inputs: Inputs, chosen: NDArray[Any], reading: Reading) -> Examples:
        """Of the `chosen` rows, without labels."""
        values = inputs.values if len(chosen) == len(inputs.values) else inputs.values[chosen]
        words = inputs.words[chosen]
        names = [f"{self.sheet.shown}:{line}" for line in self.sheet.frame.index[chosen]]
        if inputs.files is not None:
            names = words[:, 0].tolist()
            paths = inputs.files[chosen].tolist()
            examples = self._read_files(paths, chosen, reading)
            if self.bounds is not None and not reading.cuts_windows:
                placed = zip(names, self.bounds[chosen, 0], strict=True)
                names = [f"{name}:{start:.10g}" for name, start in placed]
                examples = dataclasses.replace(examples, names=None)
        elif set(self.roles) == {"text"}:
            names = [_BETWEEN_COLUMNS.join(filter(None, row)) for row in words]
            examples = text.as_examples(names, reading.most_words, reading.text_schema)
        elif set(self.roles) == {"number"}:
            examples = arrays.as_examples(values, self.sheet.shown, reading)
        else:
            examples = rows.as_examples(values, list(words.T), self.roles, reading)
        if examples.names is not None and reading.labels != "ignored":
            return examples
        read = range(len(names)) if examples.rows is None else examples.rows.tolist()
        return examples.named([names[at] for at in read])

    def _read_files(self, paths: list[str], chosen: NDArray[Any], reading: Reading) -> Examples:
        is_numbers = file_kinds.RECORDINGS.has(paths[0]) and reading.keeps_whole
        kind = file_kinds.RECORDINGS if is_numbers else file_kinds.commonest_kind(paths, reading)
        if self.bounds is None:
            return kind.read(self.finder.tree, paths, reading)
        index = {path: at for at, path in enumerate(dict.fromkeys(paths))}
        files = cast(Recordings, kind.read(self.finder.tree, list(index), reading))
        bounds = self.bounds[chosen]
        rate = segments.unit_of(self.sheet, self.placing, bounds, files.schema)
        found, problems = segments.cut(files, [index[it] for it in paths], bounds, rate)
        for row, problem in problems.items():
            self.sheet.refuse([chosen[row]], problem)
        return found if reading.cuts_windows else found.padded()

    def _numbers(self) -> NDArray[Any]:
        sheet, reading = self.sheet, self.reading
        places = [at for at in self.inputs if self.columns.roles[at] == "number"]
        if len(self.inputs) == len(places) == 1 and sheet.packed(places[0]):
            values, problems = numbers.unpack_all(sheet.cells(places[0]))
            sheet.problems = problems | sheet.problems
            return values
        values = sheet.numbers(places, reading.table)
        self.ragged = bool(np.isnan(values[:, -1:]).any())
        is_open = not (reading.schema or reading.asked.kind)
        may_be_steps = is_open and len(self.inputs) > len(places) > _MOST_FEATURES
        if any(map(sheet.packed, places)) or (may_be_steps and signals.are_steps(values)):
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
        noted = [at for at, role in self.columns.roles.items() if role == "note"]
        notes = [labels.tolist(), *(sheet.words(at) for at in noted if sheet.parsed[at])]
        files = np.full(len(cells), "", object)
        for row in np.flatnonzero(sheet.usable()).tolist():
            if len(found := self.finder.find(cells[row])) != 1:
                reason = "several files are called" if found else "there is no"
                sheet.refuse([row], f"{reason} {cells[row][:200]!r}")
                continue
            files[row], first = found[0], first_rows.setdefault(found[0], row)
            if self.bounds is None and any(each[row] != each[first] for each in notes):
                raise CapskitError(
                    f"{sheet.shown} lists {cells[row]!r} on lines {sheet.frame.index[first]} and "
                    f"{sheet.frame.index[row]}, with different labels or numbers. If the rows are "
                    "boxes, add a header with xmin, ymin, xmax and ymax. If they are segments, "
                    "add the columns start and end. For several labels, put them in one cell, as "
                    "in a|b."
                )
        return files

    def _require_text(self) -> None:
        """Unless the user says so, the names of unread files and nested data are no texts."""
        if self.reading.schema or self.reading.expected_kind:
            return
        sheet = self.sheet
        for at in self.inputs:
            if self.columns.roles[at] != "text" or not sheet.mostly(at, _NO_TEXT.match):
                continue
            cell = next(iter(sheet.counts(at)))
            if len(self.inputs) == 1 or self.finder.tree.has(cell[:200]) or cell[0] in "{[":
                raise CapskitError(
                    f"The column {sheet.names[at]!r} of {sheet.shown} seems to name files that are "
                    f"no images or audio, or to hold nested or binary data: {cell[:60]!r}. Save "
                    f"those as image files or in an .npz file, or give {option('ignore')} or "
                    f"{option('kind', 'text')}."
                )

    def _schema(self, of_inputs: Schema, separator: str) -> Schema:
        sheet, inputs, places = self.sheet, self.inputs, self.columns.labels
        if self.reading.table.width:
            return of_inputs
        names = sheet.names if sheet.has_header else ("",) * len(sheet.names)
        flags, group = len(places) > 1, self._place_of("group")
        layout = TableLayout(
            width=1 + max(at for at, role in self.columns.roles.items() if role != "empty"),
            columns=tuple(names[at] for at in inputs) if sheet.has_header else (),
            roles=self.roles,
            label_column=names[places[0]] if len(places) == 1 else "",
            flag_columns=tuple(sheet.names[at] for at in places) if flags else (),
            group_column="" if group is None else sheet.names[group],
            has_folds=self._place_of("fold") is not None,
            input_positions=tuple(inputs),
            label_positions=tuple(places),
            ragged=self.ragged,
            label_separator="" if flags else separator,
            delimiter=sheet.delimiter,
            decimal_mark=sheet.decimal_mark,
        )
        return dataclasses.replace(of_inputs, table=layout, encoding=sheet.encoding)
