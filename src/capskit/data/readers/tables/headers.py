"""Where a table's data begins, and whether the row above names its columns."""

import itertools
import re

from capskit.data.readers.image_files import is_image_name
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import numbers
from capskit.data.readers.tables.sheets import Row

# A name of the first kind wins over one of the second.
LABEL_NAMES = "labels?|class(es|name)?|targets?", "y|categor(y|ies)|tags?|sentiment|intent|topic"
TEXT_NAMES = "texts?|sentences?|reviews?|messages?|comments?|content|body|question|tweet|document"
_LONGEST_TITLE, _LONGEST_NAME = 5, 4  # in rows, and in words


def plain(name: str) -> str:
    return re.sub(r"[\W_]", "", name.lower())


def split_header(sample: list[Row], reading: Reading) -> tuple[Row | None, list[Row]]:
    """The header, if there is one, and the rows of data."""
    if reading.header is False:
        return None, sample
    for index, row in enumerate(sample[:_LONGEST_TITLE]):
        if _has_known_name(row.cells, sample[index + 1 :], reading, strictly=index > 0):
            return row, sample[index + 1 :]
    if reading.header or _looks_like_names(sample[0].cells, sample[1:], reading):
        return sample[0], sample[1:]
    return None, sample


def _below(at: int, body: list[Row]) -> list[str]:
    return [row.cell(at) for row in body if row.cell(at)]


def _is_prose(cells: list[str]) -> bool:
    return any(len(cell.split()) > _LONGEST_NAME for cell in cells)


def _has_known_name(cells: list[str], body: list[Row], reading: Reading, strictly: bool) -> bool:
    before = reading.table
    asked = [reading.label_column, reading.input_column, before.label_column, *before.columns[:1]]
    asked_names = {name.casefold() for name in asked if name and not numbers.is_number(name)}
    known = "|".join([*LABEL_NAMES, TEXT_NAMES] if not strictly else LABEL_NAMES[:1])
    others = [row for row in body if row.cells != cells]  # joined tables repeat their header
    return any(
        cell.casefold() in asked_names
        or (
            re.fullmatch(known, plain(cell))
            and cell not in (*_below(at, others), *reading.classes)
            and not _is_prose(cells)
        )
        for at, cell in enumerate(cells)
    )


def _looks_like_names(top: list[str], body: list[Row], reading: Reading) -> bool:
    worded = {at: cell for at, cell in enumerate(top) if cell and not numbers.is_number(cell)}
    below = {at: _below(at, body) for at in worded}
    if any(cell in (*below[at], *reading.classes) for at, cell in worded.items()):
        return False
    if len(top) > 3 and top[1:] in ([str(n) for n in range(s, s + len(top) - 1)] for s in (0, 1)):
        return True  # as pandas numbers columns that have no names
    for at, cell in worded.items():
        if below[at] and all(map(numbers.is_number, below[at][:20])):
            return cell.lower() not in numbers.MISSING
    if worded and _is_axis(top):
        return True
    if len(top) == 1:
        return len(top[0].split()) == 1 and all(len(cell.split()) > 1 for cell in below.get(0, []))
    return not (any(map(is_image_name, top)) or any(map(numbers.is_number, top)) or _is_prose(top))


def _is_axis(cells: list[str]) -> bool:
    """Such as the wavelengths of spectra, or the times of signals."""
    try:
        values = [float(cell.replace(",", ".")) for cell in cells if numbers.is_number(cell)]
    except ValueError:
        return False
    rising = {later > earlier for earlier, later in itertools.pairwise(values)}
    return len(set(values)) == len(values) > 3 and len(rising) == 1
