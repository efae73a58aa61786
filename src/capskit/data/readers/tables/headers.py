"""Where a table's data begins, and whether the row above names its columns."""

import re

import numpy as np

from capskit.data.readers.names import is_media_name, name_key
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import numbers

Rows = list[list[str]]

# A name of the first kind wins over one of the second.
LABEL_NAMES = "labels?|class(es|name)?|targets?", "y|categor(y|ies)|tags?|sentiment|intent|topic"
TEXT_NAMES = (
    r"(texts?|sentences?|reviews?|messages?|comments?|content|body|question|tweet|document|title"
    r"|headline|summary|abstract|premise|hypothesis|sequence|seq)\d?"
)
_LONGEST_TITLE, _LONGEST_NAME = 5, 4  # in rows, and in words
_UNEVEN = 1.5  # the ratio of the longest step of an axis to its shortest


def find_header(rows: Rows, reading: Reading) -> tuple[list[str] | None, int]:
    """The header, if there is one, and the number of rows above the data, with any title."""
    start = _end_of_title(rows)
    if reading.asked.header is False:
        return None, start
    for at in range(start, min(start + _LONGEST_TITLE, len(rows))):
        if _has_known_name(rows[at:], reading, strictly=at > start):
            return rows[at], at + 1
    if reading.asked.header or _looks_like_names(rows[start], rows[start + 1 :], reading):
        return rows[start], start + 1
    return None, start


def _end_of_title(rows: Rows) -> int:
    """A title or a remark fills few of the columns. A header may lack the name of an index."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    for index, (row, count) in enumerate(zip(rows, filled, strict=True)):
        remark = row[0].startswith("# ") and count != usual
        enough = count >= min(usual, 2 if usual < 4 else 3) or any(map(numbers.is_number, row[1:]))
        if enough and not remark:
            return index
    return 0


def _below(at: int, body: Rows) -> list[str]:
    return [row[at] for row in body if at < len(row) and row[at].lower() not in numbers.MISSING]


def _is_prose(cells: list[str]) -> bool:
    return any(len(cell.split()) > _LONGEST_NAME for cell in cells)


def _has_known_name(rows: Rows, reading: Reading, strictly: bool) -> bool:
    """Whether the first row has a name that was given, was saved, or is usual."""
    top, before = rows[0], reading.table
    told = np.hstack([reading.asked.label_column or "", reading.asked.input_column or ""])
    expected = {*told, *",".join(told).split(","), before.label_column, *before.columns[:1]}
    keys = {name_key(name) for name in expected if name and not numbers.is_number(name)}
    if not keys.isdisjoint(map(name_key, top)):
        return True
    usual = re.compile(LABEL_NAMES[0] if strictly else "|".join([*LABEL_NAMES, TEXT_NAMES]))
    body = [row for row in rows if row != top]  # joined tables repeat their header
    named = [at for at, cell in enumerate(top) if usual.fullmatch(name_key(cell))]
    is_new = any(top[at] not in (*_below(at, body), *reading.classes) for at in named)
    return is_new and not _is_prose(top)


def _looks_like_names(top: list[str], body: Rows, reading: Reading) -> bool:
    filled = [at for at, cell in enumerate(top) if cell.lower() not in numbers.MISSING]
    below = {at: _below(at, body) for at in filled if not numbers.is_number(top[at])}  # each word
    if any(top[at] in (*cells, *reading.classes) for at, cells in below.items()):
        return False
    counted = list(map(str, range(len(top))))
    if len(top) > 3 and top[1:] in (counted[1:], counted[:-1]):
        return True  # as pandas numbers columns that have no names
    values = _values_in(top)
    # A few words among numbers in no order are bad cells, unless one stands above the labels.
    edges = [below[at] for at in (0, len(top) - 1) if at in below]
    above_labels = any(2 * len(set(cells)) <= len(cells) for cells in edges)
    if len(values) > 2 * len(below) and not (_is_ordered(values) or above_labels):
        return False
    if any(_is_unlike(top[at], cells[:20]) for at, cells in below.items() if cells):
        return True
    if len(top) == 1 or (reading.table.width and not reading.table.columns):
        return False
    if values:
        return bool(below) and _is_axis(values, body)
    # A later table of texts has none of the known names here, so only labels below set it apart.
    has_labels = any(set(reading.classes) & set(cells) for cells in below.values())
    may_be_texts = reading.table.content == "text" and not has_labels
    return not (may_be_texts or _is_prose(top) or any(map(is_media_name, top)))


def _is_unlike(word: str, cells: list[str]) -> bool:
    above_files = all(map(is_media_name, cells)) and not is_media_name(word)
    return above_files or all(map(numbers.is_number, cells))


def _values_in(row: list[str]) -> list[float]:
    return [numbers.parse(cell.replace(",", "."), ".") for cell in row if numbers.is_number(cell)]


def _is_axis(values: list[float], body: Rows) -> bool:
    """Such as the wavelengths of spectra. Where the data is ordered too, its steps must be even."""
    steps = np.abs(np.diff(values))
    if len(values) < 4 or not (_is_ordered(values) and steps.all()):
        return False
    is_even = steps.max() <= _UNEVEN * steps.min()
    return is_even or not all(_is_ordered(_values_in(row)) for row in body[:3])


def _is_ordered(values: list[float]) -> bool:
    return sorted(values) in (values, values[::-1])
