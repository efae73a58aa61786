"""Which column of a table holds what."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from capskit.core.errors import CapskitError, some, unknown_name
from capskit.data import numbers
from capskit.data.image_files import is_image_name
from capskit.data.names import named_split
from capskit.data.reading import Reading
from capskit.data.sheets import Sheet

log = logging.getLogger(__name__)

Content = Literal["paths", "text", "numbers"]

# A name of the first kind wins over one of the second.
_LABEL_NAMES = "labels?|class(es|name)?|targets?|y", "categor(y|ies)|tags?|sentiment|intent|topic"
_TEXT_NAMES = "texts?|sentences?|reviews?|messages?|comments?|content|body|question|tweet|document"
_ID_NAMES = r"|ids?|idx|index|no|nr|row|unnamed\d+|(row|sample|image)id"
_MANY_NUMBERS = 8


@dataclass(frozen=True)
class Columns:
    names: tuple[str, ...]  # "1", "2", ... where there is no header
    first_line: int  # of the data
    content: Content
    inputs: tuple[int, ...]
    label: int | None
    split: int | None


def find_columns(sheet: Sheet, reading: Reading) -> Columns:
    header = _has_header(sheet, reading)
    top, body = sheet.sample[0], [row.cells for row in sheet.sample[header:]]
    if not body:
        raise CapskitError(f"{sheet.shown} has a header, but no rows.")
    width = len(top.cells) if header else max(len(row.cells) for row in sheet.rows())
    names = tuple(top.cells) if header else tuple(str(index + 1) for index in range(width))
    values = [[row[at] for row in body if at < len(row) and row[at]] for at in range(width)]
    table = _Table(sheet.shown, names, values)
    split = next(
        (at for at in table.named("split|set|subset|usage") if table.all(at, named_split)), None
    )
    # The last columns of signals may be empty in every row that was sampled.
    free = [at for at in range(width) if at != split and (values[at] or names[at])]
    free = [at for at in free if at not in table.ids or table.all(at, is_image_name)]
    inputs = _known_inputs(table, reading)
    label = _label(table, [at for at in free if at not in inputs], bool(inputs), reading)
    inputs = inputs or _inputs(table, [at for at in free if at != label], reading)
    if label in inputs:
        raise CapskitError(f"The column {names[inputs[0]]!r} cannot be both input and label.")
    if unused := [repr(names[at]) for at in free if at not in {*inputs, label} and values[at]]:
        log.info("Not used from %s: %s.", sheet.shown, some(unused))
    content = table.content(inputs, reading.expected_kind)
    return Columns(names, top.line + header, content, tuple(inputs), label, split)


class _Table:
    """The names of the columns, and a sample of each one's cells that are not empty."""

    def __init__(self, shown: str, names: tuple[str, ...], values: list[list[str]]) -> None:
        self.shown, self.names, self.values = shown, names, values
        self.ids = set(self.named(_ID_NAMES))

    def named(self, pattern: str) -> list[int]:
        return [at for at, name in enumerate(self.names) if re.fullmatch(pattern, _plain(name))]

    def find(self, name: str) -> int:
        """By name, or else by number from 1, or from -1 at the end."""
        folded = [each.casefold() for each in self.names]
        if name in self.names or name.casefold() in folded:
            return self.names.index(name) if name in self.names else folded.index(name.casefold())
        if re.fullmatch("-?[1-9][0-9]{0,8}", name) and abs(number := int(name)) <= len(folded):
            return number - 1 if number > 0 else len(folded) + number
        raise unknown_name(f"column in {self.shown} named", name, self.names[:30])

    def all(self, at: int, test: Callable[[str], object]) -> bool:
        """Nearly all, since a few bad cells must not change what a column is."""
        cells = [cell for cell in self.values[at][:50] if cell.lower() not in numbers.MISSING]
        return bool(cells) and sum(bool(test(cell)) for cell in cells) >= 0.7 * len(cells)

    def numeric(self, at: int) -> bool:
        return (
            self.all(at, numbers.is_number) or {*map(str.lower, self.values[at])} <= numbers.MISSING
        )

    def content(self, inputs: list[int], kind: str | None) -> Content:
        if kind == "text":
            return "text"
        if len(inputs) > 1 or kind == "signal":
            return "numbers"
        return "paths" if kind == "image" or self.all(inputs[0], is_image_name) else "text"

    def listed(self, columns: list[int]) -> str:
        return some(repr(self.names[at]) for at in columns)


def _plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def _has_header(sheet: Sheet, reading: Reading) -> bool:
    top, body = sheet.sample[0].cells, [row.cells for row in sheet.sample[1:]]
    asked = {(name or "").casefold() for name in (reading.label_column, reading.input_column)}
    known = "|".join([*_LABEL_NAMES, _TEXT_NAMES]).replace("|y|", "|")
    worded = [at for at, cell in enumerate(top) if cell and not numbers.is_number(cell)]
    if any(top[at].casefold() in asked or re.fullmatch(known, _plain(top[at])) for at in worded):
        return True
    if len(top) > 3 and top[1:] in ([str(n) for n in range(s, s + len(top) - 1)] for s in (0, 1)):
        return True  # as pandas numbers columns that have no names
    below = [[row[at] for row in body if at < len(row) and row[at]] for at in worded]
    if any(cells and all(map(numbers.is_number, cells[:20])) for cells in below):
        return not all(
            top[at].lower() in numbers.MISSING or top[at] in cells
            for at, cells in zip(worded, below, strict=True)
        )
    is_data = any(map(is_image_name, top)) or any(map(numbers.is_number, top))
    recurs = any(top[at] in cells for at, cells in zip(worded, below, strict=True))
    lone = len(top) == 1 and not (reading.like and top[0] in reading.like.table.columns)
    return not (is_data or recurs or lone)


def _known_inputs(table: _Table, reading: Reading) -> list[int]:
    if reading.input_column is not None:
        return [table.find(reading.input_column)]
    columns = reading.like.table.columns if reading.like else ()
    index = {name: at for at, name in enumerate(table.names)}
    known = len(set(columns)) == len(columns) and set(columns) <= index.keys()
    return [index[name] for name in columns] if known else []


def _label(table: _Table, free: list[int], as_before: bool, reading: Reading) -> int | None:
    if reading.label_column is not None:
        return table.find(reading.label_column)
    before = reading.like.table.label_column if reading.like else ""
    if before and before in table.names and (as_before or not before.isdigit()):
        return table.names.index(before)
    for pattern in _LABEL_NAMES:
        if found := [at for at in table.named(pattern) if at in free]:
            if len(found) > 1 and reading.labels != "ignored":
                raise CapskitError(
                    f"Any of {table.listed(found)} in {table.shown} may be the labels. Name one "
                    "with --label-column."
                )
            return found[0]
    # With no name to go by: the only column that repeats a few values, unless all are numbers.
    words = [at for at in free if not table.numeric(at)]
    few = [
        at
        for at in (words if len(free) - len(words) > 2 else free)
        if table.values[at] and 2 * len(set(table.values[at])) <= len(table.values[at])
    ]
    if len(few) == 1 and (len(free) > 1 or as_before):
        return few[0]
    if reading.labels == "needed":
        raise CapskitError(
            f"Cannot tell which column of {table.shown} has the labels. Give its name or number, "
            f"with -1 for the last, as --label-column. The columns are "
            f"{some(map(repr, table.names))}."
        )
    return None


def _inputs(table: _Table, free: list[int], reading: Reading) -> list[int]:
    kind = reading.expected_kind
    paths = [at for at in free if table.all(at, is_image_name)]
    numeric = [at for at in free if table.numeric(at)]
    texts = sorted(set(free) - {*paths, *numeric})
    named = [at for at in table.named(_TEXT_NAMES) if at in free]
    prose = [at for at in texts if table.all(at, lambda cell: len(cell.split()) > 2)]
    many = len(numeric) >= _MANY_NUMBERS or (len(numeric) > 1 and not paths and not texts)
    if kind == "signal" or (many and kind != "text" and not (kind is None and (named or prose))):
        if numeric:
            return numeric
        raise CapskitError(f"{table.shown} has no columns of numbers.")
    choices = {"image": [paths, texts], "text": [named, prose, texts]}.get(
        kind or "", [paths, named, prose, texts if len(numeric) < 2 else []]
    )
    found = next((each for each in choices if each), [])
    if len(found) == 1:
        return found
    if not free:
        raise CapskitError(f"{table.shown} has no column but the labels.")
    raise CapskitError(
        f"Any of {table.listed(found or free)} in {table.shown} may be the input. Name one with "
        "--input-column, or give --kind signal for the numbers."
    )
