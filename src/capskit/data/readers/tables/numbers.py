"""Numbers in cells, with a decimal point or a decimal comma."""

import contextlib
import re
from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError

_SPACES = str.maketrans("\u2212", "-", " '\u00a0\u202f\u2019")
_BY_MARK = {
    mark: re.compile(
        rf"[-+]?([1-9]\d{{0,2}}([{other}]\d{{3}})+([{mark}]\d*)?|\d+([{mark}]\d*)?|[{mark}]\d+)"
        r"([eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
MISSING = {"", "na", "n/a", "nan", "null", "none", "#n/a", "?", "-"}


def is_number(cell: str) -> bool:
    return any(pattern.fullmatch(cell.translate(_SPACES)) for pattern in _BY_MARK.values())


def decimal_mark(cells: Iterable[str], separator: str, source: object) -> str:
    """That under which most cells are numbers. 1,234 alone could be either."""
    marked = [cell.translate(_SPACES) for cell in cells if "," in cell or "." in cell]
    points, commas = (sum(bool(_BY_MARK[mark].fullmatch(cell)) for cell in marked) for mark in ".,")
    if points != commas:
        return "." if points > commas else ","
    doubtful = next((cell for cell in marked if "," in cell and is_number(cell)), None)
    if doubtful and separator != ";":
        raise CapskitError(
            f"In {source}, the comma of {doubtful!r} may mark decimals or thousands. Save the "
            "numbers with a decimal point, and no mark for thousands."
        )
    return "," if doubtful else "."


def parse(cells: Sequence[str], mark: str) -> NDArray[np.float32]:
    """Without what is missing at the end. A ValueError names a cell that is no number."""
    count = len(cells)
    while count and cells[count - 1].lower() in MISSING:
        count -= 1
    if not count:
        raise ValueError("it has no numbers")
    with np.errstate(over="ignore"):
        with contextlib.suppress(ValueError):
            if mark == "." and np.isfinite(values := np.array(cells[:count], np.float32)).all():
                return values
        return np.array([_number(cell, mark) for cell in cells[:count]], np.float32)


def _number(cell: str, mark: str) -> float:
    plain = cell.translate(_SPACES)
    if _BY_MARK[mark].fullmatch(plain):
        value = float(plain.replace("," if mark == "." else ".", "").replace(",", "."))
        if abs(value) <= float(np.finfo(np.float32).max):
            return value
    raise ValueError(f"{cell[:40]!r} is no number" if cell else "a number is missing")
