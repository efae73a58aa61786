"""A table with a row for each point or box."""

import collections
import logging
import re
from collections.abc import Sequence

import numpy as np

from capskit.core.errors import CapskitError, option
from capskit.data.readers import data_files, text_files
from capskit.data.readers.annotations import coordinates, places
from capskit.data.readers.annotations.coordinates import Coordinates
from capskit.data.readers.annotations.marks import Annotations, Mark, MarkedImage
from capskit.data.readers.file_kinds import Finder
from capskit.data.readers.names import is_image_name, name_key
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
        raise CapskitError(
            f"Only upright boxes are read, and {table.sheet.shown} has angles in "
            f"{table.sheet.listed(table.angles)}. To do without them, give {option('ignore')}."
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
        self.split = sheet.split_column()
        taken = {image, self.split, *found.columns, *found.image_sides}
        taken |= {at for at, name in enumerate(sheet.names) if reading.ignores(name)}
        self.free = [at for at in range(len(sheet.names)) if at not in taken and sheet.filled[at]]
        self.labels = self._label_columns()
        self.label = next(iter(self.labels), None)
        self.angles = [
            at
            for at in sheet.named("angle|rotation|theta")
            if at in self.free and at not in self.labels and set(sheet.counts(at)) != {"0"}
        ]

    def classifies(self) -> bool:
        """Whether it has one row for each image, and a column that may be their classes."""
        labelled = self.labels or any(map(self.sheet.repeats, self.free))
        return bool(labelled) and len(set(self.paths)) == len(self.paths)

    def images(self, split: str | None) -> list[MarkedImage]:
        """`split` is that of the file. An image with a bad row is left out whole."""
        sheet, reading, lines = self.sheet, self.reading, self.sheet.frame.index
        marks, splits, problems = self._marks(), sheet.splits(self.split, split), sheet.problems
        sizes = self._stated_sizes(marks)
        rows_of = collections.defaultdict(list)
        for row, path in enumerate(self.paths):
            rows_of[path].append(row)
        for row in rows_of.pop("", []):
            reading.faults.append(f"{sheet.shown} line {lines[row]}: it names no image.")
        images: dict[tuple[str, str | None], MarkedImage] = {}
        for path, rows in rows_of.items():
            first = next((row for row in rows if row in problems), rows[0])
            with reading.noting_faults(f"{sheet.shown} line {lines[first]}"):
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
            return sheet.cells(self.label)
        if likely := [at for at in self.free if sheet.repeats(at) and len(sheet.counts(at)) > 1]:
            log.warning(
                "All marks in %s count as one class. If %s has their labels, give %s.",
                *(sheet.shown, sheet.listed(likely), option("label_column")),
            )
        return [classes[0] if len(classes) == 1 else _ONLY_CLASS] * len(self.paths)

    def _marks(self) -> list[Mark | None]:
        """Each row's mark, if it has one."""
        sheet, (columns, make_mark, _) = self.sheet, self.coordinates
        if make_mark is None:
            raise CapskitError(
                f"In {sheet.shown}, {sheet.listed(columns)} may give a box by its corner or by its "
                "centre. Name four columns left, top, width, height for the corner, or cx, cy, "
                "width, height for the centre."
            )
        labels, values = self._label_cells(), sheet.numbers(columns, self.reading.table)
        marks: list[Mark | None] = []
        for row, (label, given) in enumerate(zip(labels, np.isfinite(values), strict=True)):
            marks.append(make_mark(label, *values[row].tolist()) if given.all() else None)
            if given.any() and not given.all():
                sheet.refuse([row], f"it lacks its {sheet.names[columns[given.argmin()]]!r}")
            elif given.any() and not label:
                sheet.refuse([row], "it has no label")
        return marks

    def _stated_sizes(self, marks: list[Mark | None]) -> list[tuple[float, float] | None]:
        """A width and a height that repeat those of every box are not the image's."""
        if not self.coordinates.image_sides:
            return [None] * len(marks)
        sizes = self.sheet.numbers(self.coordinates.image_sides, self.reading.table)
        if all(abs(sizes[row] - mark[3:]).max() <= 1 for row, mark in enumerate(marks) if mark):
            return [None] * len(marks)
        return [(width, height) if width > 0 < height else None for width, height in sizes.tolist()]


def _as_table(tree: Tree, name: str, reading: Reading) -> _MarkTable | None:
    """A table of text is read to its end only if its top has the names of coordinates."""
    if (suffix := text_files.format_of(name)) not in FORMATS.keys() - {".txt", ".arff"}:
        return None
    top = tree.peek(name, 2**15).decode("ascii", "ignore")
    words = set(re.findall(r"[A-Za-z][^,;|\t\r\n\"']*", top))
    shows_images = any(
        is_image_name(it.strip()) or re.fullmatch(_IMAGE_NAMES, name_key(it)) for it in words
    )
    is_likely = (shows_images or reading.asked.input_column) and coordinates.find([*words])
    if suffix not in (".parquet", ".pq", ".xlsx", ".xlsm") and not is_likely:
        return None
    sheet, finder = FORMATS[suffix](tree, name, reading), Finder(tree, name)
    found = coordinates.find(sheet.names)
    if found is None or (image := _image_column(sheet, finder, reading)) is None:
        tree.used.discard(name)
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
