"""What the names and the first cells of a table's columns say about each."""

import re
from collections.abc import Callable
from typing import Literal

from capskit.core.errors import CapskitError, first_few, option, unknown_name
from capskit.data.readers.image_files import is_image_name
from capskit.data.readers.names import words_of
from capskit.data.readers.tables import numbers
from capskit.data.readers.tables.headers import plain
from capskit.data.readers.tables.sheets import Row

Content = Literal["paths", "text", "numbers"]

MANY_NUMBERS, MOST_FEATURES = 8, 64  # beyond the latter, columns are steps or pixels
TIME_NAMES = "time|timestamp|date|datetime"
_ID_NAMES = r"|no|nr|row|unnamed\d+|level\d|(row|sample|image)id"
_NUMBERED_NAMES = f"{TIME_NAMES}|subject|user|patient|participant"  # no input, if they are numbers
_NO_INPUT_WORDS = {"id", "ids", "idx", "index", "label", "class", "target"}


class ColumnSample:
    """The names of the columns, and a sample of each one's cells that are not empty."""

    def __init__(
        self, shown: str, names: tuple[str, ...], has_header: bool, rows: list[Row]
    ) -> None:
        self.shown, self.names, self.has_header, self.rows = shown, names, has_header, rows
        self.values = [[row.cell(at) for row in rows if row.cell(at)] for at in range(len(names))]
        self.ids = {at for at, name in enumerate(names) if words_of(name) & _NO_INPUT_WORDS}
        self.ids |= set(self.named(_ID_NAMES))
        self.ids |= set(filter(self.numeric, self.named(_NUMBERED_NAMES)))
        counted = [[str(start + n) for n in range(len(rows))] for start in (0, 1)]
        self.ids |= {0} if len(rows) >= MANY_NUMBERS and self.values[0] in counted else set()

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

    def find_range(self, asked: str) -> list[int]:
        """One column, or FIRST:LAST."""
        if ":" not in asked or asked in self.names:
            return [self.find(asked)]
        first, last = sorted(map(self.find, asked.split(":", 1)))
        return list(range(first, last + 1))

    def all(self, at: int, test: Callable[[str], object]) -> bool:
        """Nearly all, since a few bad cells must not change what a column is."""
        cells = [cell for cell in self.values[at][:50] if cell.lower() not in numbers.MISSING]
        return bool(cells) and sum(bool(test(cell)) for cell in cells) >= 0.7 * len(cells)

    def numeric(self, at: int) -> bool:
        return (
            self.all(at, numbers.is_number) or {*map(str.lower, self.values[at])} <= numbers.MISSING
        )

    def packed(self, at: int) -> bool:
        """Whether each cell holds many numbers."""

        def many(cell: str) -> bool:
            first = cell.split(maxsplit=MANY_NUMBERS)[:MANY_NUMBERS]
            return len(first) == MANY_NUMBERS and all(map(numbers.is_number, first))

        return self.all(at, many)

    def content(self, inputs: list[int], kind: str | None) -> Content:
        if kind == "text":
            return "text"
        if len(inputs) > 1 or kind == "signal" or self.packed(inputs[0]):
            return "numbers"
        [at] = inputs
        if kind == "image" or at in self.ids or self.all(at, is_image_name):
            return "paths"
        if self.all(at, re.compile(r"\S+\.[a-zA-Z][a-zA-Z0-9]{1,3}").fullmatch):
            raise CapskitError(
                f"The column {self.names[at]!r} of {self.shown} seems to name files that are no "
                f"images, such as {self.values[at][0]!r}. To read the names as text, give "
                f"{option('kind', 'text')}."
            )
        return "text"

    def listed(self, columns: list[int]) -> str:
        return first_few(repr(self.names[at]) for at in columns)
