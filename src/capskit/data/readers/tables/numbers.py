"""Numbers in cells, with a decimal point or a decimal comma."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.data import store

MANY = 8
MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "?", "-"}
TRUTHS = {"true": 1.0, "false": 0.0}

_SPACES = str.maketrans("\u2212", "-", " '\u00a0\u202f\u2019")
_BY_MARK = {
    mark: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?|\d+([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def is_number(cell: str) -> bool:
    return len(cell) < 40 and bool(marks_of([cell]))


def is_value(cell: str) -> bool:
    """Whether `parse` makes a number of it."""
    return cell.lower() in TRUTHS or is_number(cell)


def marks_of(cells: Iterable[str]) -> set[str]:
    """The decimal marks under which the most cells are numbers. 1,234 alone fits both."""
    plain = [cell.translate(_SPACES) for cell in cells]
    fitting = {mark: sum(map(bool, map(_BY_MARK[mark].fullmatch, plain))) for mark in ".,"}
    return {mark for mark, count in fitting.items() if count == max(fitting.values()) > 0}


def unpack(cell: str, most: int = -1) -> list[str]:
    """The numbers in one cell: separated by spaces, or a list in brackets."""
    return (cell.strip("[]").replace(",", " ") if cell.startswith("[") else cell).split(None, most)


def is_packed(cell: str) -> bool:
    first = unpack(cell, MANY)[:MANY]
    return len(first) == MANY and all(is_number(each) or each.lower() in MISSING for each in first)


def is_list(cell: str) -> bool:
    """Whether it is a list of numbers in brackets, however short."""
    return cell.startswith("[") and all(map(is_number, unpack(cell, MANY)[:MANY] or [""]))


def parse(cell: Any, mark: str) -> float:
    """NaN if it is missing, and infinite if it is no number."""
    if isinstance(cell, int | float):
        return cell
    if _BY_MARK[mark].fullmatch(plain := str(cell).translate(_SPACES)):
        return float(plain.replace("," if mark == "." else ".", "").replace(",", "."))
    return math.nan if plain.lower() in MISSING else TRUTHS.get(plain.lower(), math.inf)


def unpack_all(cells: list[str]) -> tuple[NDArray[np.float32], dict[int, str]]:
    """A row for each cell, padded with NaN; and by row, a part of it that is no number."""
    rows, unreadable = [], dict[int, str]()
    for row, parts in enumerate(map(unpack, cells)):
        with np.errstate(over="ignore"):
            try:
                rows.append(np.array(parts, np.float32))
            except ValueError:  # the slow way knows decimal commas, and more words for "missing"
                mark = max(marks_of(parts), default=".")
                rows.append(np.array([parse(each, mark) for each in parts], np.float32))
        if np.isinf(rows[-1]).any():
            unreadable[row] = parts[np.isinf(rows[-1]).argmax()]
    values = (
        store.allocate((len(rows), max(1, *map(len, rows))), torch.float32).fill_(math.nan).numpy()
    )
    for padded, found in zip(values, rows, strict=True):
        padded[: len(found)] = found
    return values, unreadable
