"""A table with a row for each point or box."""

import collections
import re
from collections.abc import Sequence

import numpy as np

from capskit.core.errors import CapskitError, option
from capskit.data.readers import data_files, text_files
from capskit.data.readers.annotations import coordinates
from capskit.data.readers.annotations.coordinates import Coordinates
from capskit.data.readers.annotations.marks import Annotations, Mark, MarkedImage
from capskit.data.readers.file_kinds import Finder
from capskit.data.readers.names import is_image_name, name_key, splits_of_listings
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.formats import FORMATS
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.readers.tree import Tree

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
    has_images = any(map(is_image_name, tree.names))
    return read_files(tree, data_files.among(tree.names), reading) if has_images else None


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Annotations | None:
    """Those of `names` that are tables of marks."""
    tables = {name: table for name in names if (table := _as_table(tree, name, reading))}
    if all(each.classifies() and reading.marks != "always" for each in tables.values()):
        return None
    if len({len(each.coordinates.columns) for each in tables.values()} - {1}) > 1:
        raise CapskitError(f"{tree.root} has tables of points and tables of boxes. Give one.")
    splits = splits_of_listings(list(tables))
    images = [image for name, table in tables.items() for image in table.images(splits[name])]
    first = next(iter(tables.values()))
    column = first.sheet.names[first.labels[0]] if first.labels else ""
    described = f"a table with labels in {column!r}" if column else "a table without labels"
    return Annotations(described, images, len(first.coordinates.columns) == 2, label_column=column)


class _MarkTable:
    def __init__(
        self, finder: Finder, sheet: Sheet, image: int, found: Coordinates, reading: Reading
    ) -> None:
        self.finder, self.sheet, self.coordinates, self.reading = finder, sheet, found, reading
        self.paths = sheet.cells(image)
        self.split = sheet.split_column()
        taken = {image, self.split, *found.columns, *found.image_sides}
        taken |= {at for at, name in enumerate(sheet.names) if reading.ignores(name)}
        self.free = [at for at in range(len(sheet.names)) if at not in taken and sheet.filled[at]]
        self.labels = self._label_columns()

    def classifies(self) -> bool:
        """Whether it has one row for each image, and a column that may be their classes."""
        labelled = self.labels or any(map(self.sheet.repeats, self.free))
        return bool(labelled) and len(set(self.paths)) == len(self.paths)

    def images(self, split: str | None) -> list[MarkedImage]:
        """`split` is that of the file. An image with a bad row is left out whole."""
        sheet, marks = self.sheet, self._marks()
        sizes = self._stated_sizes(marks)
        splits = sheet.splits(self.split, split)
        rows_of = collections.defaultdict(list)
        for row, path in enumerate(self.paths):
            rows_of[path].append(row)
        images: dict[tuple[str, str | None], MarkedImage] = {}
        for path, rows in rows_of.items():
            first = next((row for row in rows if row in sheet.problems), rows[0])
            with self.reading.noting_faults(f"{sheet.shown} line {sheet.frame.index[first]}"):
                if first in sheet.problems:
                    raise CapskitError(sheet.problems[first])
                if len(set(splits[rows])) > 1:
                    raise CapskitError(f"the rows of {path!r} are in several splits")
                name = self.finder.image(path)
                image = MarkedImage(name, sheet.shown, [], splits[first], sizes[first])
                image = images.setdefault((name, image.split), image)
                image.marks += filter(None, (marks[row] for row in rows))
        return list(images.values())

    def _label_columns(self) -> list[int]:
        sheet, saved = self.sheet, self.reading.table.label_column
        if self.reading.asked.label_column is not None:
            return sheet.find(self.reading.asked.label_column)
        patterns = [re.escape(name_key(saved)), *_LABEL_NAMES] if saved else _LABEL_NAMES
        found = ([at for at in sheet.named(each) if at in self.free] for each in patterns)
        return next(filter(None, found), [])

    def _label_cells(self) -> list[str]:
        sheet, classes = self.sheet, self.reading.classes
        if len(self.labels) == 1:
            return sheet.cells(self.labels[0])
        repeating = [at for at in self.free if sheet.repeats(at) and len(sheet.counts(at)) > 1]
        if self.labels or (repeating and not classes):
            raise CapskitError(
                f"In {sheet.shown}, the labels may be in {sheet.listed(self.labels or repeating)}. "
                f"Name their column with {option('label_column')}, or give {option('ignore')}."
            )
        return [classes[0] if len(classes) == 1 else "object"] * len(self.paths)

    def _marks(self) -> list[Mark | None]:
        """Each row's mark, if it has one."""
        sheet, (columns, make_mark, _) = self.sheet, self.coordinates
        if make_mark is None:
            raise CapskitError(
                f"In {sheet.shown}, {sheet.listed(columns)} may give a box by its corner or by its "
                "centre. Name four columns left, top, width, height for the corner, or cx, cy, "
                "width, height for the centre."
            )
        for at in sheet.named("angle|rotation|theta"):
            if at in self.free and at not in self.labels and set(sheet.counts(at)) != {"0"}:
                raise CapskitError(
                    f"Only upright boxes are read, and {sheet.shown} has angles. To do without "
                    f"them, give {option('ignore', sheet.names[at])}."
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

    def _stated_sizes(self, marks: list[Mark | None]) -> list[tuple[float, float]]:
        """A width and a height that repeat those of every box are not the image's."""
        if sides := self.coordinates.image_sides:
            sizes = self.sheet.numbers(sides, self.reading.table)
            if any(abs(sizes[row] - mark[3:]).max() > 1 for row, mark in enumerate(marks) if mark):
                return list(map(tuple, np.nan_to_num(sizes).tolist()))
        return [(0, 0)] * len(marks)


def _as_table(tree: Tree, name: str, reading: Reading) -> _MarkTable | None:
    suffix = text_files.format_of(name)
    if suffix not in FORMATS.keys() - {".txt", ".arff"}:
        return None
    is_binary = suffix in (".parquet", ".pq", ".xlsx", ".xlsm")
    if not is_binary and not _starts_like_marks(tree.peek(name, 2**15), reading):
        return None
    sheet, finder = FORMATS[suffix](tree, name, reading), Finder(tree, name)
    found = coordinates.find(sheet.names)
    if found is None or (image := _image_column(sheet, finder, reading)) is None:
        tree.used.discard(name)
        return None
    return _MarkTable(finder, sheet, image, found, reading)


def _starts_like_marks(start: bytes, reading: Reading) -> bool:
    """A glance, so that an ordinary table is not read twice."""
    words = list(set(re.findall(r"[A-Za-z][^,;|\t\r\n\"']*", start.decode("ascii", "ignore"))))
    images = (is_image_name(it.strip()) or re.fullmatch(_IMAGE_NAMES, name_key(it)) for it in words)
    return bool((reading.asked.input_column or any(images)) and coordinates.find(words))


def _image_column(sheet: Sheet, finder: Finder, reading: Reading) -> int | None:
    """Its cells are the names of images, perhaps without their suffixes."""
    asked = reading.asked.input_column
    columns = range(len(sheet.names)) if asked is None else sheet.find(asked)
    named = [at for at in columns if at in sheet.named(_IMAGE_NAMES) or len(columns) == 1]
    for at in (*named, *columns):
        if not sheet.parsed[at] and sheet.mostly(at, is_image_name):
            return at
    for at in named:
        found = (name for cell in sheet.cells(at)[:20] for name in finder.find(cell[:200]))
        if any(map(is_image_name, found)):
            return at
    return None
