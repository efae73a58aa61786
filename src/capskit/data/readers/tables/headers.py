"""Where a table's data begins, and whether the row above names its columns."""

import itertools
import re

import numpy as np

from capskit.data.readers.names import is_media_name, name_key
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import numbers

Rows = dict[int, list[str]]

# A name of the first kind wins over one of the second.
LABEL_NAMES = "labels?|class(es|name)?|targets?", "y|categor(y|ies)|tags?|sentiment|intent|topic"
TEXT_NAMES = (
    r"(texts?|sentences?|reviews?|messages?|comments?|content|body|question|tweet|document|title"
    r"|headline|summary|abstract|premise|hypothesis|sequence|seq)\d?"
)
_LONGEST_TITLE, _LONGEST_NAME = 5, 4  # in rows, and in words
_UNEVEN = 1.5  # the ratio of the longest step of an axis to its shortest


def split_header(top: Rows, reading: Reading) -> tuple[list[str] | None, Rows]:
    """The header, if there is one, and the rows of data. Any title is left out."""
    rows = list(top.values())
    start = _end_of_title(rows)
    candidates = range(start, min(start + _LONGEST_TITLE, len(rows)))
    at = next((at for at in candidates if _has_known_name(rows[at:], reading, at > start)), None)
    if at is None and (
        reading.asked.header or _looks_like_names(rows[start], rows[start + 1 :], reading)
    ):
        at = start
    if at is None or reading.asked.header is False:
        return None, dict(list(top.items())[start:])
    return rows[at], dict(list(top.items())[at + 1 :])


def _end_of_title(rows: list[list[str]]) -> int:
    """A title or a remark fills few of the columns. A header may lack the name of an index."""
    filled = [sum(map(bool, row)) for row in rows]
    usual = sorted(filled)[len(filled) // 2]
    for index, (row, count) in enumerate(zip(rows, filled, strict=True)):
        remark = row[0].startswith("# ") and count != usual
        enough = count >= min(usual, 2 if usual < 4 else 3) or any(map(numbers.is_number, row[1:]))
        if enough and not remark:
            return index
    return 0


def _below(at: int, body: list[list[str]]) -> list[str]:
    return [row[at] for row in body if at < len(row) and row[at].lower() not in numbers.MISSING]


def _is_prose(cells: list[str]) -> bool:
    return any(len(cell.split()) > _LONGEST_NAME for cell in cells)


def _has_known_name(rows: list[list[str]], reading: Reading, strictly: bool) -> bool:
    cells, before = rows[0], reading.table
    told = np.hstack([reading.asked.label_column or "", reading.asked.input_column or ""])
    asked = [
        *told,
        *(part for each in told for part in each.split(",")),
        before.label_column,
        *before.columns[:1],
    ]
    names = {name_key(name) for name in asked if name and not numbers.is_number(name)}
    if names & set(map(name_key, cells)):
        return True
    known = re.compile(LABEL_NAMES[0] if strictly else "|".join([*LABEL_NAMES, TEXT_NAMES]))
    others = [row for row in rows if row != cells]  # joined tables repeat their header
    return not _is_prose(cells) and any(
        known.fullmatch(name_key(cell)) and cell not in (*_below(at, others), *reading.classes)
        for at, cell in enumerate(cells)
    )


def _looks_like_names(top: list[str], body: list[list[str]], reading: Reading) -> bool:
    words = {at: cell for at, cell in enumerate(top) if cell.lower() not in numbers.MISSING}
    words = {at: cell for at, cell in words.items() if not numbers.is_number(cell)}
    below = {at: _below(at, body) for at in words}
    if any(cell in below[at] or cell in reading.classes for at, cell in words.items()):
        return False
    if len(top) > 3 and top[1:] in ([str(n) for n in range(s, s + len(top) - 1)] for s in (0, 1)):
        return True  # as pandas numbers columns that have no names
    values = _values_in(top)
    # A few words among numbers in no order are bad cells, unless one stands above the labels.
    edges = (below[at] for at in (0, len(top) - 1) if at in words)
    above_labels = any(2 * len(set(cells)) <= len(cells) for cells in edges)
    if len(values) > 2 * len(words) and not (_is_ordered(values) or above_labels):
        return False
    for test in (numbers.is_number, is_media_name):
        if any(
            below[at] and all(map(test, below[at][:20])) and not test(words[at]) for at in words
        ):
            return True
    if words and len(values) > 3 and _is_axis(values, body, reading):
        return True
    if len(top) == 1 or (reading.table.width and not reading.table.columns):
        return False
    # A later table of texts has none of the known names here, so only labels below set it apart.
    if reading.table.content == "text" and not any(
        cell in reading.classes for cells in below.values() for cell in cells
    ):
        return False
    return not (any(map(is_media_name, top)) or any(map(numbers.is_number, top)) or _is_prose(top))


def _values_in(row: list[str]) -> list[float]:
    return [numbers.parse(cell.replace(",", "."), ".") for cell in row if numbers.is_number(cell)]


def _is_axis(values: list[float], body: list[list[str]], reading: Reading) -> bool:
    """Such as the wavelengths of spectra. Where the data is ordered too, its steps must be even."""
    if not _is_ordered(values) or (reading.table.width and not reading.table.columns):
        return False
    steps = [abs(later - earlier) for earlier, later in itertools.pairwise(values)]
    even = max(steps) <= _UNEVEN * min(steps)
    return even or not all(_is_ordered(_values_in(row), strictly=False) for row in body[:3])


def _is_ordered(values: list[float], strictly: bool = True) -> bool:
    rising = sorted(set(values) if strictly else values)
    return values in (rising, rising[::-1])
