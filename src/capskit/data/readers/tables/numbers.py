"""Numbers in cells, as people write them: with either decimal mark, and with units of money."""

import math
import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data import store

_MANY = 8
MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "?", "-", "."}
TRUTHS = {"true": 1.0, "false": 0.0}

_CURRENCIES = "$\u00a2\u00a3\u00a5" + "".join(map(chr, range(0x20A0, 0x20C1)))
_SPACES = str.maketrans("\u2212", "-", f" '\u00a0\u202f\u2019%{_CURRENCIES}")
_GROUPED = {mark: re.compile(rf"-?[1-9]\d{{0,2}}[{mark}]\d{{3}}") for mark in ".,"}
_BY_MARK = {
    mark: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?|\d+([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}


def is_number(cell: str) -> bool:
    return len(cell) < 40 and any(each.fullmatch(_plain(cell)) for each in _BY_MARK.values())


def is_value(cell: str) -> bool:
    """Whether `parse` makes a number of it."""
    return cell.lower() in TRUTHS or is_number(cell)


def marks_of(cells: Iterable[str]) -> set[str]:
    """The decimal marks under which the most cells are numbers. 1,234 alone fits both."""
    plain = [_plain(cell) for cell in cells if "," in cell or "." in cell]
    fitting = {mark: sum(map(bool, map(_BY_MARK[mark].fullmatch, plain))) for mark in ".,"}
    return {mark for mark, count in fitting.items() if count == max(fitting.values()) > 0}


def _plain(cell: str) -> str:
    """Accountants put a negative amount in parentheses."""
    plain = cell.translate(_SPACES)
    return f"-{plain[1:-1]}" if plain.startswith("(") and plain.endswith(")") else plain


def decimal_mark(
    columns: Sequence[list[str]], top: Sequence[list[str]], delimiter: str, usual: str, shown: str
) -> str:
    """From the cells of these `columns`, and of the `top` rows. It is "" if no number shows one."""
    cells = set().union(*top, *columns)
    marks = marks_of(cells)
    if len(marks) == 1:
        return marks.pop()
    if usual or not marks:
        return usual
    # What is left is such as 1,250 and 1.250.
    marked = [_plain(cell) for cell in cells if marks_of([cell])]
    if all(map(_GROUPED[","].fullmatch, marked)):
        if delimiter == ";":
            return ","
        if delimiter in ",\x1f" and len(marked) >= _MANY:
            return "."
    for column in columns:
        plain = list(map(_plain, filter(is_number, column)))
        doubtful = [each for each in plain if "," in each]
        dotted = list(filter(_GROUPED["."].fullmatch, plain))
        # With a fixed number of decimals, 950 would be written 950.000.
        has_hundreds = any(each.isdigit() and len(each) == 3 for each in plain)
        if delimiter == ";" or (has_hundreds and any(each.endswith("0") for each in dotted)):
            doubtful += dotted
        if doubtful:
            raise CapskitError(
                f"In {shown}, the mark in {min(doubtful)!r} may stand for decimals or thousands. "
                "Save the numbers with no mark for thousands, and with two or four decimals."
            )
    return "."


def unpack(cell: str, most: int = -1) -> list[str]:
    """The numbers in one cell: separated by spaces, or a list in brackets."""
    return (cell.strip("[]").replace(",", " ") if cell.startswith("[") else cell).split(None, most)


def is_packed(cell: str) -> bool:
    """Whether it has many numbers, or a list of them in brackets, however short."""
    first = unpack(cell, _MANY)[:_MANY]
    enough = len(first) == _MANY or (cell.startswith("[") and bool(first))
    return enough and all(is_number(each) or each.lower() in MISSING for each in first)


def parse(cell: Any, mark: str) -> float:
    """NaN if it is missing, and infinite if it is no number."""
    if isinstance(cell, int | float):
        return cell
    if _BY_MARK[mark].fullmatch(plain := _plain(str(cell))):
        value = float(plain.replace("," if mark == "." else ".", "").replace(",", "."))
        return value / 100 if "%" in str(cell) else value  # as a workbook stores it
    return math.nan if plain.lower() in MISSING else TRUTHS.get(plain.lower(), math.inf)


def complaint(cell: object) -> str:
    return f"{str(cell)[:40]!r} is no number, or is too large"


@np.errstate(over="ignore")
def unpack_all(cells: list[str]) -> tuple[NDArray[np.float32], dict[int, str]]:
    """A row for each cell, padded with NaN; and by row, what is wrong with it."""
    longest = max(1, *(len(unpack(cell)) for cell in cells))
    values = store.allocate((len(cells), longest), torch.float32).fill_(math.nan).numpy()
    problems = {}
    for row, parts in enumerate(map(unpack, cells)):
        try:
            values[row, : len(parts)] = np.array(parts, np.float32)
        except ValueError:  # the slow way knows decimal commas, and more words for "missing"
            mark = max(marks_of(parts), default=".")
            values[row, : len(parts)] = [parse(each, mark) for each in parts]
        if np.isinf(values[row]).any():
            problems[row] = complaint(parts[np.isinf(values[row]).argmax()])
    return values, problems
