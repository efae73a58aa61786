"""Which column of a table holds what."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from capskit.core.errors import CapskitError, some, unknown_name
from capskit.data import numbers
from capskit.data.headers import LABEL_NAMES, TEXT_NAMES, plain, split_header
from capskit.data.image_files import is_image_name
from capskit.data.names import named_split, words_of
from capskit.data.reading import Reading
from capskit.data.sheets import Row, Sheet

log = logging.getLogger(__name__)

Content = Literal["paths", "text", "numbers"]

_ID_NAMES = r"|no|nr|row|unnamed\d+|level\d|(row|sample|image)id"
_NO_INPUT_WORDS = {"id", "ids", "idx", "index", "label", "class", "target"}
_MANY_NUMBERS, _MOST_FEATURES = 8, 64  # beyond the latter, columns are steps or pixels


@dataclass(frozen=True)
class Columns:
    names: tuple[str, ...]  # "1", "2", ... where there is no header
    has_header: bool
    first_line: int  # of the data
    content: Content
    inputs: tuple[int, ...]
    label: int | None
    split: int | None


def find_columns(sheet: Sheet, reading: Reading) -> Columns:
    header, body = split_header(sheet.sample, reading)
    if not body:
        raise CapskitError(f"{sheet.shown} has a header, but no rows.")
    width = len(header.cells) if header else max(len(row.cells) for row in sheet.rows())
    names = tuple(header.cells) if header else tuple(str(index + 1) for index in range(width))
    table = _Table(sheet.shown, names, header is not None, body)
    splits = (at for at in table.named("split|set|subset|usage") if table.all(at, named_split))
    split = next(splits, None)
    # The last columns of signals may be empty in every row that was sampled.
    free = [at for at in range(width) if at != split and (table.values[at] or names[at])]
    inputs = _known_inputs(table, reading)
    label = _label(table, [at for at in free if at not in inputs], reading)
    if inputs == [label]:
        raise CapskitError(f"The column {names[inputs[0]]!r} cannot be both input and label.")
    inputs = [at for at in inputs if at != label]
    inputs = inputs or _inputs(table, [at for at in free if at != label], label, reading)
    unused = [at for at in free if at not in {*inputs, label} and table.values[at] and names[at]]
    if unused:
        log.info("Not used from %s: %s.", sheet.shown, table.listed(unused))
    if label is not None and reading.labels == "needed" and 1 < len(inputs) <= _MOST_FEATURES:
        _warn_of_leaks(table, inputs, label)
    content = table.content(inputs, reading.expected_kind)
    return Columns(names, table.has_header, body[0].line, content, tuple(inputs), label, split)


class _Table:
    """The names of the columns, and a sample of each one's cells that are not empty."""

    def __init__(
        self, shown: str, names: tuple[str, ...], has_header: bool, rows: list[Row]
    ) -> None:
        self.shown, self.names, self.has_header, self.rows = shown, names, has_header, rows
        self.values = [[row.cell(at) for row in rows if row.cell(at)] for at in range(len(names))]
        self.ids = {at for at, name in enumerate(names) if words_of(name) & _NO_INPUT_WORDS}
        self.ids |= set(self.named(_ID_NAMES))
        counted = [[str(start + n) for n in range(len(rows))] for start in (0, 1)]
        self.ids |= {0} if len(rows) >= _MANY_NUMBERS and self.values[0] in counted else set()

    def repeats(self, at: int) -> bool:
        distinct = len(set(self.values[at]))
        return self.numeric(at) < distinct <= len(self.values[at]) / 2

    def named(self, pattern: str) -> list[int]:
        return [at for at, name in enumerate(self.names) if re.fullmatch(pattern, plain(name))]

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
        [at] = inputs
        if kind == "image" or at in self.ids or self.all(at, is_image_name):
            return "paths"
        if self.all(at, re.compile(r"\S+\.[a-zA-Z][a-zA-Z0-9]{1,3}").fullmatch):
            raise CapskitError(
                f"The column {self.names[at]!r} of {self.shown} seems to name files that are no "
                f"images, such as {self.values[at][0]!r}. To read the names as text, give "
                "--kind text."
            )
        return "text"

    def listed(self, columns: list[int]) -> str:
        return some(repr(self.names[at]) for at in columns)


def _known_inputs(table: _Table, reading: Reading) -> list[int]:
    """Those that the user names, or that the run was trained on."""
    if (asked := reading.input_column) is not None:
        if ":" not in asked or asked in table.names:
            return [table.find(asked)]
        first, last = sorted(map(table.find, asked.split(":", 1)))
        return list(range(first, last + 1))
    columns, index = reading.table.columns, {name: at for at, name in enumerate(table.names)}
    missing = [name for name in columns if name not in index]
    if not table.has_header or len(missing) == len(columns) or len(set(columns)) < len(columns):
        return []
    found = [index[name] for name in columns if name in index]
    # Steps that are only numbered, such as t1 to t12, may end earlier or go on.
    stems = {re.sub(r"\d+$", "#", name) for name in columns}
    if len(stems) == 1 < len(columns) and missing == list(columns[len(found) :]):
        later = range(max(found) + 1, len(table.names))
        return found + [at for at in later if re.sub(r"\d+$", "#", table.names[at]) in stems]
    if missing:
        raise CapskitError(
            f"{table.shown} lacks columns that the training data has: {some(map(repr, missing))}."
        )
    return found


def _label(table: _Table, free: list[int], reading: Reading) -> int | None:
    before = reading.table
    if reading.label_column is not None:
        return table.find(reading.label_column)
    if before.label_column and table.has_header and before.label_column in table.names:
        return table.names.index(before.label_column)
    for pattern in LABEL_NAMES:
        found = [at for at in table.named(pattern) if at in free]
        found = [at for at in found if plain(table.names[at]) != "y" or table.repeats(at)]
        if len(found) > 1 and reading.labels != "ignored":
            raise CapskitError(
                f"Any of {table.listed(found)} in {table.shown} may be the labels. Name one with "
                "--label-column."
            )
        if found:
            return found[0]
    wide = len(free) > _MOST_FEATURES
    choices = [at for at in free if not wide or at in (free[0], free[-1]) or not table.numeric(at)]
    if reading.classes:  # a column of numbers that is all zeros says little
        as_wide = len(table.names) == before.width
        found = [at for at in choices if table.all(at, set(reading.classes).__contains__)]
        found = [
            at for at in found if as_wide or not table.numeric(at) or len({*table.values[at]}) > 1
        ]
        return max(found, key=lambda at: len(set(table.values[at])), default=None)
    if len(found := list(filter(table.repeats, choices))) == 1 and len(table.names) > 1:
        return found[0]
    if reading.labels == "needed":
        raise CapskitError(
            f"Cannot tell which column of {table.shown} has the labels. Give its name or number, "
            f"with -1 for the last, as --label-column. The columns are "
            f"{some(map(repr, table.names))}."
        )
    return None


def _warn_of_leaks(table: _Table, inputs: list[int], label: int) -> None:
    def follows(at: int) -> bool:
        pairs = {(row.cell(label), row.cell(at)) for row in table.rows}
        return table.repeats(at) and len(pairs) == len({name for name, _ in pairs})

    if table.repeats(label) and (leaking := list(filter(follows, inputs))):
        log.warning(
            "These inputs of %s follow from the label, and give it away: %s. Choose others with "
            "--input-column FIRST:LAST.",
            *(table.shown, table.listed(leaking)),
        )


def _inputs(table: _Table, free: list[int], label: int | None, reading: Reading) -> list[int]:
    kind = reading.expected_kind
    # An identifier is no input, unless it is all there is: then it names a picture.
    free = [at for at in free if at not in table.ids or table.all(at, is_image_name)] or free
    named = [at for at in table.named(TEXT_NAMES) if at in free]
    if kind == "text" and label is None and not named and len(free) > 1:
        raise CapskitError(
            f"The rows of {table.shown} may be texts with commas, or several columns. Put the "
            "texts in quotation marks or in a .txt file, or give --input-column."
        )
    paths = [at for at in free if table.all(at, is_image_name)]
    numeric = [at for at in free if table.numeric(at)]
    texts = sorted(set(free) - {*paths, *numeric})
    prose = [at for at in texts if table.all(at, lambda cell: len(cell.split()) > 2)]
    many = len(numeric) >= _MANY_NUMBERS or (len(numeric) > 1 and not paths and not texts)
    if kind == "signal" or (many and kind != "text" and not (kind is None and (named or prose))):
        if numeric:
            return numeric
        raise CapskitError(f"{table.shown} has no columns of numbers.")
    choices = {"image": [paths, texts, numeric], "text": [named, prose, texts]}.get(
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
