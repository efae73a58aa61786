"""The rows of a spreadsheet that sum up other rows, and so are no examples."""

import re
from typing import Any

import numpy as np

from capskit.data.readers.tables import numbers

_WORD = r"(?i)(\w+ )?((sub)?totals?|sum|mean|average):?\s*$"
_LONGEST_FOOTER, _LONGEST_SECTION, _FEWEST_SUMMED, _MOST_COLUMNS = 6, 1000, 5, 20


def summary_rows(frame: Any) -> list[int]:
    """The places of any subtotals, and of a last row of totals or means with all that follows."""
    worded = frame.select_dtypes(exclude="number").iloc[:, :_MOST_COLUMNS].astype(str)
    named = np.any([cells.str.match(_WORD, na=False) for _, cells in worded.items()], 0)
    places = [at for at, kind in enumerate(frame.dtypes) if kind.kind in "iuf" or named.any()]
    cells = frame.iloc[:, places[:_MOST_COLUMNS]]
    cells = cells.map(lambda cell: numbers.parse(cell, ".")) if named.any() else cells
    values = np.nan_to_num(cells.to_numpy(float), posinf=0, neginf=0)
    found: list[int] = []
    for row in sorted({*np.flatnonzero(named).tolist(), len(frame) - 1}):
        has_word = bool(named.any() and named[row])
        start = max(found[-1] + 1 if found else 0, row - _LONGEST_SECTION)
        if has_word and _adds_up(values[start:row], values[row], with_means=False, fewest=1):
            found.append(row)
        if row < len(frame) - _LONGEST_FOOTER:
            continue
        above = np.delete(values[:row], [each for each in found if each < row], 0)
        says_total = has_word and any(
            re.match("(?i)(grand )?total:?$", it) for it in worded.iloc[row].dropna()
        )
        is_last_word = says_total and named.sum() == len({*found, row}) and values[row].any()
        if is_last_word or (
            len(above) >= _FEWEST_SUMMED and _adds_up(above, values[row], has_word, 2 - has_word)
        ):
            return sorted({*found, *range(row, len(frame))})
    return found


def _adds_up(above: Any, row: Any, with_means: bool, fewest: int) -> bool:
    """Whether half of a row's numbers, and no fewer than `fewest`, are the sums of those above."""
    if len(above) < 2:
        return False
    fits = np.isclose(row, above.sum(0), 1e-3) & (np.abs(row) > np.abs(above).max(0))
    if with_means:
        fits |= np.isclose(row, above.mean(0), 2e-3) & (above.std(0) > 0)
    return bool(fits.sum() >= max(fewest, np.count_nonzero(row) / 2))
