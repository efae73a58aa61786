"""A table with a row for each point or box."""

import collections
import logging
import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, option
from capskit.data.readers import data_files, text_files
from capskit.data.readers.annotations import coordinates, places
from capskit.data.readers.annotations.coordinates import Coordinates
from capskit.data.readers.annotations.marks import Annotations, Mark, MarkedImage, as_fault
from capskit.data.readers.annotations.table_headers import top_words
from capskit.data.readers.file_kinds import Finder
from capskit.data.readers.image_files import is_image_name
from capskit.data.readers.names import name_key, named_split
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.formats import FORMATS
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_ONLY_CLASS = "object"
_IMAGE_NAMES = "(image|img|file|photo|picture)s?(id|names?|path|file)?|path"
# An earlier name wins over a later one.
_LABEL_NAMES = (
    "(label|class|category)name",
    "labels?|class(es)?|targets?",
    "categor(y|ies)|(cell|object)(type|class|name)|species",
    "name|type|kind|object|tag",
    "(label|class|category)(id|index|idx)",
)


def read_tree(tree: Tree, reading: Reading) -> Annotations | None:
    names = [name for name in data_files.among(tree.names) if "submission" not in name.lower()]
    if not names or not any(map(is_image_name, tree.names)):
        return None
    return read_files(tree, names, reading)


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Annotations | None:
    """Those of `names` that are tables of marks."""
    tables = [table for name in names if (table := _as_table(tree, name, reading))]
    if not tables or (reading.marks != "always" and all(each.classifies() for each in tables)):
        return None
    if len({len(each.coordinates.columns) for each in tables} - {1}) > 1:
        raise CapskitError(f"{tree.root} has tables of points and tables of boxes. Give one.")
    for table in (each for each in tables if each.angles):
        log.warning(
            "Angles are not read from %s: its boxes are taken as upright, whatever %s says.",
            *(table.sheet.shown, table.sheet.listed(table.angles)),
        )
    splits = places.splits_of_files([each.name for each in tables])
    images = [image for each, at in zip(tables, splits, strict=True) for image in each.images(at)]
    sheet, label = tables[0].sheet, tables[0].label
    column = "" if label is None else sheet.names[label]
    described = f"a table with labels in {column!r}" if column else "a table without labels"
    points = len(tables[0].coordinates.columns) == 2
    return Annotations(described, images, points, label_column=column)


class _MarkTable:
    def __init__(
        self, finder: Finder, sheet: Sheet, image: int, found: Coordinates, reading: Reading
    ) -> None:
        self.finder, self.name, self.sheet, self.reading = finder, finder.table, sheet, reading
        self.paths, self.coordinates = sheet.cells(image), found
        splits = (at for at in sheet.named("split|set|subset") if sheet.mostly(at, named_split))
        self.split = next(splits, None)
        taken = {image, self.split, *found.columns, *found.image_sides}
        self.free = [at for at in range(len(sheet.names)) if at not in taken and sheet.filled[at]]
        self.labels = self._label_columns()
        self.label = next(iter(self.labels), None)
        self.angles = [at for at in sheet.named("angle|rotation|theta") if at not in self.labels]

    def classifies(self) -> bool:
        """Whether it has one row for each image, and a column that may be their classes."""
        labelled = self.labels or any(map(self.sheet.repeats, self.free))
        return bool(labelled) and len(set(self.paths)) == len(self.paths)

    def images(self, split: str | None) -> list[MarkedImage]:
        """`split` is that of the file. An image with a bad row is left out whole."""
        sheet, reading, lines = self.sheet, self.reading, self.sheet.frame.index
        marks, problems = self._marks()
        splits, sizes = self._splits(split, problems), self._stated_sizes(marks)
        rows_of = collections.defaultdict(list)
        for row, path in enumerate(self.paths):
            rows_of[path].append(row)
        for row in rows_of.pop("", []):
            reading.faults.append(f"{sheet.shown} line {lines[row]}: it names no image.")
        images: dict[tuple[str, str | None], MarkedImage] = {}
        for path, rows in rows_of.items():
            first = next((row for row in rows if row in problems), rows[0])
            with as_fault(f"{sheet.shown} line {lines[first]}", reading):
                if first in problems:
                    raise CapskitError(problems[first])
                if len(stated := {splits[row] for row in rows} - {None}) > 1:
                    raise CapskitError(f"the rows of {path!r} are in several splits")
                key = places.listed_image(self.finder, path), next(iter(stated), None)
                image = MarkedImage(key[0], sheet.shown, [], key[1], sizes[first])
                images.setdefault(key, image).marks += filter(None, (marks[row] for row in rows))
        return list(images.values())

    def _label_columns(self) -> list[int]:
        sheet, saved = self.sheet, self.reading.table.label_column
        if self.reading.asked.label_column is not None:
            return sheet.find(self.reading.asked.label_column)
        patterns = [re.escape(name_key(saved))] * bool(saved) + list(_LABEL_NAMES)
        found = ([at for at in sheet.named(each) if at in self.free] for each in patterns)
        return next(filter(None, found), [])

    def _label_cells(self) -> list[str]:
        sheet, classes = self.sheet, self.reading.classes
        if len(self.labels) > 1:
            raise CapskitError(
                f"Any of {sheet.listed(self.labels)} in {sheet.shown} may be the labels. Name one "
                f"with {option('label_column')}."
            )
        if self.label is not None:
            cells = sheet.cells(self.label)
            if sheet.guessed_encoding:
                text_files.warn_of_guess(sheet.shown, sheet.encoding, [*cells, *self.paths])
            return cells
        if likely := [at for at in self.free if sheet.repeats(at) and len(sheet.counts(at)) > 1]:
            log.warning(
                "All marks in %s count as one class. If %s has their labels, give %s.",
                *(sheet.shown, sheet.listed(likely), option("label_column")),
            )
        return [classes[0] if len(classes) == 1 else _ONLY_CLASS] * len(self.paths)

    def _marks(self) -> tuple[list[Mark | None], dict[int, str]]:
        """Each row's mark, if it has one, and by row what is wrong with it."""
        sheet, (columns, make_mark, _) = self.sheet, self.coordinates
        if make_mark is None:
            raise CapskitError(
                f"In {sheet.shown}, {sheet.listed(columns)} may give a box by its corner or by its "
                "centre. Name four columns left, top, width, height for the corner, or cx, cy, "
                "width, height for the centre."
            )
        labels, (values, unreadable) = self._label_cells(), self._numbers(columns)
        problems = {int(row): f"{cell[:40]!r} is no number" for row, cell in unreadable.items()}
        for row in np.flatnonzero(sheet.present[:, len(sheet.names) :].any(1)).tolist():
            problems[row] = f"it has over {len(sheet.names)} cells"
        marks: list[Mark | None] = []
        for row, (label, given) in enumerate(zip(labels, np.isfinite(values), strict=True)):
            marks.append(make_mark(label, *values[row].tolist()) if given.all() else None)
            if given.any() and not given.all():
                problems.setdefault(row, f"it lacks its {sheet.names[columns[given.argmin()]]!r}")
            elif given.any() and not label:
                problems.setdefault(row, "it has no label")
        return marks, problems

    def _numbers(self, columns: Sequence[int]) -> tuple[NDArray[Any], dict[int, str]]:
        mark = self.sheet.find_decimal_mark(columns, self.reading.table)
        return self.sheet.numbers(columns, mark or ".")

    def _splits(self, of_file: str | None, problems: dict[int, str]) -> list[str | None]:
        if self.split is None:
            return [of_file] * len(self.paths)
        cells = self.sheet.cells(self.split)
        splits = {cell: named_split(cell) for cell in set(cells)}
        for row in (row for row, cell in enumerate(cells) if splits[cell] is None):
            problems.setdefault(row, f"{cells[row]!r} is no split")
        return [splits[cell] for cell in cells]

    def _stated_sizes(self, marks: list[Mark | None]) -> list[tuple[float, float] | None]:
        """A width and a height that repeat those of every box are not the image's."""
        if not self.coordinates.image_sides:
            return [None] * len(marks)
        sizes = self._numbers(self.coordinates.image_sides)[0]
        if all(abs(sizes[row] - mark[3:]).max() <= 1 for row, mark in enumerate(marks) if mark):
            return [None] * len(marks)
        return [(width, height) if width > 0 < height else None for width, height in sizes.tolist()]


def _as_table(tree: Tree, name: str, reading: Reading) -> _MarkTable | None:
    """Only a table whose top shows both coordinates and images is read to its end."""
    if text_files.format_of(name) not in FORMATS.keys() - {".txt"}:
        return None
    words = top_words(tree, name)
    shows_images = any(
        is_image_name(word.strip()) or re.fullmatch(_IMAGE_NAMES, name_key(word)) for word in words
    )
    if not ((shows_images or reading.asked.input_column) and coordinates.find(words)):
        return None
    sheet, finder = FORMATS[text_files.format_of(name)](tree, name, reading), Finder(tree, name)
    found = coordinates.find(sheet.names)
    if found is None or (image := _image_column(sheet, finder, reading)) is None:
        return None
    return _MarkTable(finder, sheet, image, found, reading)


def _image_column(sheet: Sheet, finder: Finder, reading: Reading) -> int | None:
    """Its cells are the names of images, perhaps without their suffixes."""
    asked = reading.asked.input_column
    columns = range(len(sheet.names)) if asked is None else sheet.find(asked)
    named = [at for at in columns if at in sheet.named(_IMAGE_NAMES) or len(columns) == 1]
    paths = [at for at in columns if not sheet.parsed[at] and sheet.mostly(at, is_image_name)]
    if paths:
        return next((at for at in paths if at in named), paths[0])
    for at in named:
        found = (name for cell in sheet.cells(at)[:20] for name in finder.find(cell[:200]))
        if any(map(is_image_name, found)):
            return at
    return None
