"""The role of each column of a training table. A column gets the first that fits."""

import math
import re
from collections.abc import Callable

import numpy as np

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.readers.labels import likeness
from capskit.data.readers.names import (
    is_audio_name,
    is_identifier_name,
    is_media_name,
    is_recording_name,
)
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.headers import LABEL_NAMES
from capskit.data.readers.tables.sheets import Sheet

Roles = dict[int, str]  # by the column's place
INPUTS = ("number", "category", "text", "file")
FLAGS = dict.fromkeys(("1", "1.0", "1,0", "true", "yes"), True)
FLAGS |= dict.fromkeys(("0", "0.0", "0,0", "false", "no", ""), False)

_WIDE = 64  # in a table of more columns, labels that are numbers stand first or last
_MOST_CATEGORIES, _LONGEST_CATEGORY, _LONGEST_CODE = 300, 4, 2  # the last two in words
_FEWEST_ROWS = 10  # in fewer, a column may pair with the labels or count the rows by chance
_FEWEST_GROUPS = 4


def find_labels(sheet: Sheet, free: list[int], reading: Reading) -> list[int]:
    """One column, or one of zeros and ones for each class; none, if the table has no labels."""
    known = () if reading.regression else reading.classes
    is_label = sheet.numeric if reading.regression else sheet.repeats
    has_axes = {"x", "z"} <= set(sheet.keys)
    for pattern in LABEL_NAMES[: 1 if known else None]:
        found = [at for at in sheet.named(pattern) if at in free]
        found = [at for at in found if sheet.keys[at] != "y" or (is_label(at) and not has_axes)]
        if len(found) > 1 and reading.labels != "ignored":
            raise CapskitError(
                f"Any of {sheet.listed(found)} in {sheet.shown} may be the labels. Name one with "
                f"{option('label_column')}."
            )
        if found:
            return found[:1]
    if known:
        return _holding_classes(sheet, free, known)
    may_guess = not reading.regression and len(sheet.names) > 1
    if may_guess and len(flags := _flags(sheet, free)) > 1:
        return flags
    if len(free) > _WIDE:
        free = [at for at in free if at in (free[0], free[-1]) or not sheet.parsed[at]]
    found = [at for at in free if may_guess and sheet.repeats(at)]
    if len(found) == 1:
        return found
    if reading.labels != "needed":
        return []
    likely = f" The likely ones are {sheet.listed(found)}." if found else ""
    raise CapskitError(
        f"Cannot tell which column of {sheet.shown} has the labels. Give its name, or its number "
        f"with -1 for the last, as {option('label_column')}. The columns are "
        f"{first_few(map(repr, sheet.names), 30)}.{likely} To predict a number, also give "
        f"{option('task', 'regression')}."
    )


def _holding_classes(sheet: Sheet, free: list[int], classes: tuple[str, ...]) -> list[int]:
    """The columns that are named after the classes, or else the first or last if it holds them."""
    flags = [at for at in free if sheet.has_header and sheet.names[at] in classes]
    if len(flags) == len(classes):
        return flags
    found = [at for at in {*free[:1], *free[-1:]} if holds_classes(sheet, at, classes)]
    # The first or the last pixel of images is often 0 throughout.
    found = [at for at in found if not sheet.numeric(at) or len(sheet.counts(at)) > 1]
    return sorted(found, key=lambda at: -len(sheet.counts(at)))[:1]


def holds_classes(sheet: Sheet, at: int, classes: tuple[str, ...]) -> bool:
    known = set(map(likeness, classes))
    return sheet.mostly(at, lambda cell: likeness(cell) in known)


def _flags(sheet: Sheet, free: list[int]) -> list[int]:
    """Beside other numbers or categories, they may as well be features."""
    flags = []
    for at in free if sheet.has_header else ():
        if sheet.mostly(at, lambda cell: cell.lower() in FLAGS):
            flags.append(at)
        elif role_of(sheet, at, []) in ("number", "category"):
            return []
    return flags if len(flags) < len(sheet.names) else []


def role_of(sheet: Sheet, at: int, labels: list[int]) -> str:
    """`labels` is the column of the classes, if there is one."""
    if not sheet.filled[at]:
        return "empty"
    if len(labels) == 1 and pairs_with(sheet, at, labels[0]):
        return "copy of the label"
    role = role_of_cells(sheet, at)
    has_codes = is_identifier_name(sheet.names[at]) and _holds_codes(sheet, at)
    return "identifier" if role != "file" and (has_codes or _counts_the_rows(sheet, at)) else role


def role_of_cells(sheet: Sheet, at: int) -> str:
    if not sheet.categorical[at] and (sheet.numeric(at) or sheet.packed(at)):
        return "number"
    if sheet.mostly(at, lambda cell: is_media_name(cell) and "://" not in cell):
        return "file"
    counts = sheet.counts(at)
    few = len(counts) <= min(_MOST_CATEGORIES, counts.total() / 2)
    is_category = sheet.categorical[at] or (few and _has_few_words(sheet, at, _LONGEST_CATEGORY))
    return "category" if is_category else "text"


def names_recordings(sheet: Sheet, at: int) -> bool:
    return sheet.mostly(at, lambda cell: is_audio_name(cell) or is_recording_name(cell))


def _has_few_words(sheet: Sheet, at: int, most: int) -> bool:
    return sheet.mostly(at, lambda cell: len(cell.split(None, most)) <= most)


def _holds_codes(sheet: Sheet, at: int) -> bool:
    if sheet.parsed[at]:
        return not (sheet.column(at) % 1 > 0).any()
    return _has_few_words(sheet, at, _LONGEST_CODE)


def pairs_with(sheet: Sheet, at: int, label: int) -> bool:
    """Whether their values pair one to one. Empty cells may be a value, or gaps in the copy."""
    if len(sheet.frame) < _FEWEST_ROWS or not sheet.repeats(label):
        return False
    if sheet.parsed[at]:  # a few rows rule out nearly all columns of numbers
        top = set(zip(sheet.column(at)[:100].tolist(), sheet.words(label), strict=False))
        top = {(value, name) for value, name in top if name and not math.isnan(value)}
        if not len(top) == len(dict(top)) == len(set(dict(top).values())):
            return False
    pairs = {pair for pair in zip(sheet.words(at), sheet.words(label), strict=True) if pair[1]}
    choices = [pairs]
    if 2 * sheet.filled[at] > sheet.filled[label]:
        choices.append({pair for pair in pairs if pair[0]})
    return any(
        1 < len(each) == len(dict(each)) == len(set(dict(each).values())) for each in choices
    )


def _counts_the_rows(sheet: Sheet, at: int) -> bool:
    """In any order, and perhaps after a prefix, as in S001. Some rows may have been deleted."""
    if sheet.filled[at] < len(sheet.frame):
        return False
    values = sheet.column(at)
    if sheet.has_header and re.fullmatch(r"(unnamed\d+|indexlevel\d+)?", sheet.keys[at]):
        return len(set(values)) == len(values) and _holds_codes(sheet, at)  # a saved index
    if not sheet.parsed[at]:
        prefix = str(values[0]).rstrip("0123456789")
        codes = [str(cell).removeprefix(prefix) for cell in values if str(cell).startswith(prefix)]
        if len(codes) < len(values) or " " in prefix[:-1] or not all(map(str.isdecimal, codes)):
            return False
        values = np.array(codes, float)
    room = 2 * len(values) if len(values) >= 2 * _FEWEST_ROWS else len(values)
    dense = len(values) >= _FEWEST_ROWS / 2 and len(values) - 1 <= np.ptp(values) < room
    return bool(dense and not (values % 1).any() and len(np.unique(values)) == len(values))


def choose_inputs(
    sheet: Sheet, roles: Roles, kind: str | None, names_files: Callable[[int, bool], bool]
) -> Roles:
    """With files as the inputs, or those of the `kind` that was asked for, the rest are notes."""

    def having(*wanted: str) -> list[int]:
        return [at for at, role in roles.items() if role in wanted]

    usable, identifiers = having(*INPUTS), having("identifier")
    if kind == "text":
        chosen = dict.fromkeys(having("text") or usable or identifiers[:1], "text")
    elif files := having("file") or [at for at in identifiers if names_files(at, not usable)][:1]:
        chosen = dict.fromkeys(files, "file")
    elif kind == "image" and len(usable) == 1 and not sheet.packed(usable[0]):
        chosen = {usable[0]: "file"}
    else:
        numbers = [] if kind in (None, "table") else having("number")
        chosen = {at: roles[at] for at in numbers or usable}
    if not chosen:
        left = ", ".join(f"{sheet.names[at]!r} ({role})" for at, role in roles.items())
        raise CapskitError(
            f"{sheet.shown} has no column to learn from, only: {left}. To use one anyway, name it "
            f"with {option('input_column')}."
        )
    return roles | dict.fromkeys(usable, "note") | chosen


def find_group(sheet: Sheet, roles: Roles) -> list[int]:
    """Any identifier whose values repeat. Of several, that which holds the others' groups whole."""
    found = [at for at, role in roles.items() if role == "identifier"]
    found = [at for at in found if 1 < len(sheet.counts(at)) < sheet.filled[at]]
    if not found:
        return []
    widest = min(found, key=lambda at: len(sheet.counts(at)))
    name, count = sheet.names[widest], len(sheet.counts(widest))
    pairs = {at: sheet.frame.iloc[:, [at, widest]].dropna().drop_duplicates() for at in found}
    crossing = [at for at in found if len(pairs[at]) > len(sheet.counts(at))]
    if count >= _FEWEST_GROUPS and not crossing:
        return [widest]
    why = f"cut across those of {sheet.listed(crossing)}" if crossing else "are too few to split"
    raise CapskitError(
        f"In {sheet.shown}, the {count:,} values of {name!r} make groups that {why}. Give "
        f"{option('group_column', name)} to hold out whole groups anyway, {option('ignore', name)} "
        f"to split the rows at random, or name it with the other inputs in "
        f"{option('input_column')}."
    )
