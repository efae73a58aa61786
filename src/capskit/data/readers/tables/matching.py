"""A table's columns: as the user asks, as the training table had them, or else judged anew."""

import collections
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.readers.labels import HIDDEN, likeness, split_cell
from capskit.data.readers.names import name_key
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import roles as rules
from capskit.data.readers.tables.headers import LABEL_NAMES
from capskit.data.readers.tables.sheets import Sheet


class Columns(NamedTuple):
    roles: rules.Roles
    inputs: list[int]  # in the order of the training table
    labels: list[int]  # none, one, or a column of zeros and ones for each class

    def place_of(self, role: str) -> int | None:
        return next((at for at, each in self.roles.items() if each == role), None)


def columns_of(
    sheet: Sheet, reading: Reading, has_labels: bool, names_files: Callable[[int, bool], bool]
) -> Columns:
    asked, before = reading.asked, reading.table
    roles = _told_and_named(sheet, reading, has_labels)
    inputs = None if asked.input_column is None else sheet.find(asked.input_column)
    labels = None if asked.label_column is None else sheet.find(asked.label_column)
    labels = labels if has_labels else []
    if sheet.has_header and before.columns:
        inputs = inputs or _inputs_by_name(sheet, reading)
        names = before.flag_columns or [before.label_column]
        if labels is None and any(names) and None not in (found := _places(sheet, names)):
            labels = [at for at in found if at is not None]
    elif before.input_positions and inputs is None:
        inputs, labels = _by_position(sheet, reading, labels)
    if labels is None:
        # A range or a pattern of inputs may take in the labels too.
        taken = {*roles, *(inputs or ())} - set(
            sheet.named(LABEL_NAMES[0]) if asked.input_column and len(inputs or ()) > 1 else ()
        )
        free = [at for at in range(len(sheet.names)) if at not in taken and sheet.filled[at]]
        labels = _find_labels(sheet, free, reading)
    if inputs is not None:
        spared = {*labels, *(at for at in roles if roles[at] in ("group", "ignored"))}
        if not (inputs := [at for at in inputs if at not in spared]):
            raise CapskitError(
                f"In {sheet.shown}, the inputs that were named are labels, groups or ignored."
            )
        roles |= dict(zip(inputs, _roles_of_inputs(sheet, inputs, reading), strict=True))
    roles |= dict.fromkeys(labels, "label")
    for at in (at for at in range(len(sheet.names)) if at not in roles):
        judged = (
            rules.role_of(sheet, at, [] if reading.regression else labels)
            if sheet.filled[at]
            else "empty"
        )
        roles[at] = "note" if inputs and judged in rules.INPUTS else judged
    if inputs is None:
        kind = "text" if reading.tokeniser else reading.expected_kind
        roles = rules.choose_inputs(sheet, roles, kind, names_files)
        inputs = sorted(at for at in roles if roles[at] in rules.INPUTS)
    if len(inputs) == 1 and roles[inputs[0]] == "category":  # so that `predict` takes sentences
        roles[inputs[0]] = "text"
    is_new = reading.labels in ("needed", "unneeded") and not before.width
    if is_new and not (asked.group_column or asked.group_pattern):
        group = rules.find_group(sheet, roles)
        roles |= {} if group is None else {group: "group"}
    return Columns(dict(sorted(roles.items())), inputs, labels)


def _told_and_named(sheet: Sheet, reading: Reading, has_labels: bool) -> rules.Roles:
    """Only the training table needs to have its groups and its folds."""
    before, roles = reading.table, dict[int | None, str]()
    if has_labels:
        roles[sheet.split_column()] = "split"
    if has_labels and (before.has_folds or not before.width):
        roles[next(iter(sheet.named("fold")), None)] = "fold"
    roles |= {at: "ignored" for at, name in enumerate(sheet.names) if reading.ignores(name)}
    if group := before.group_column or reading.asked.group_column:
        roles[_places(sheet, [group])[0] if before.width else sheet.find(group)[0]] = "group"
    return {at: role for at, role in roles.items() if at is not None}


def _find_labels(sheet: Sheet, free: list[int], reading: Reading) -> list[int]:
    """Where the classes are known, so is what their column holds."""
    if not reading.classes or reading.regression or sheet.named(LABEL_NAMES[0]):
        return rules.find_labels(sheet, free, reading)
    flags = [at for at in free if sheet.has_header and sheet.names[at] in reading.classes]
    if len(flags) == len(reading.classes):
        return flags
    known = set(map(likeness, reading.classes))
    found = [
        at
        for at in {*free[:1], *free[-1:]}
        if sheet.mostly(at, lambda cell: likeness(cell) in known)
    ]
    # The first or the last pixel of images is often 0 throughout.
    found = [at for at in found if not sheet.numeric(at) or len(sheet.counts(at)) > 1]
    return sorted(found, key=lambda at: -len(sheet.counts(at)))[:1]


def _roles_of_inputs(sheet: Sheet, inputs: list[int], reading: Reading) -> list[str]:
    before, kind = reading.table, reading.expected_kind
    if before.content == "mixed" and len(inputs) != len(before.roles):
        raise _lacking(sheet, before.columns)
    if before.content == "mixed":
        return list(before.roles)
    if before.content or kind == "text":
        return [before.content or "text"] * len(inputs)
    roles = [rules.role_of_cells(sheet, at) for at in inputs]
    is_audio = reading.schema is not None and reading.schema.sample_rate
    if len(inputs) == 1 and (kind == "image" or is_audio) and not sheet.packed(inputs[0]):
        return ["file"]
    return roles


def _places(sheet: Sheet, names: Sequence[str]) -> list[int | None]:
    """By the exact name or else its key. Columns of one name are taken in turn."""
    exact: dict[str, collections.deque[int]] = collections.defaultdict(collections.deque)
    alike: dict[str, collections.deque[int]] = collections.defaultdict(collections.deque)
    for at, (name, key) in enumerate(zip(sheet.names, sheet.keys, strict=True)):
        exact[name].append(at)
        alike[key].append(at)
    found = (exact[name] if name in exact else alike[name_key(name)] for name in names)
    return [each.popleft() if each else None for each in found]


def _inputs_by_name(sheet: Sheet, reading: Reading) -> list[int]:
    names = reading.table.columns
    places = _places(sheet, names)
    found = [at for at in places if at is not None]
    # Steps that are only numbered, such as t1 to t12, may end earlier or go on.
    stems = set(map(_without_numbers, names))
    if (
        _has_steps(reading)
        and len(stems) == 1
        and "#" not in stems
        and found
        and None not in places[: len(found)]
    ):
        later = range(max(found) + 1, len(sheet.names))
        return found + [at for at in later if _without_numbers(sheet.names[at]) in stems]
    if None in places:
        raise _lacking(sheet, [name for name, at in zip(names, places, strict=True) if at is None])
    return found


def _without_numbers(name: str) -> str:
    return re.sub(r"[-+]?\d[\d.,]*(e[-+]?\d+)?", "#", name.casefold())


def _has_steps(reading: Reading) -> bool:
    is_signal = reading.expected_kind == "signal" and reading.table.content == "number"
    return is_signal and not (reading.schema and reading.schema.features)


def _by_position(
    sheet: Sheet, reading: Reading, asked: list[int] | None
) -> tuple[list[int], list[int]]:
    """The inputs and the labels, where this table or the training table has no header."""
    before, width = reading.table, len(sheet.names)
    while width > before.width and not sheet.filled[width - 1]:
        width -= 1
    inputs, labels = list(before.input_positions), list(before.label_positions)
    steps = _has_steps(reading) and labels in ([], [0]) and len(inputs + labels) == before.width
    if asked is None and sheet.has_header:
        asked = sheet.named(LABEL_NAMES[0])[:1] or None
    if asked is not None and asked != labels:
        labels, inputs = asked, sorted(set(range(width)) - set(asked))
        if len(inputs) == len(before.input_positions):
            return inputs, labels
    elif width == before.width:
        if before.content == "text" and not (asked or _could_be_labels(sheet, labels, reading)):
            raise CapskitError(
                f"The rows of {sheet.shown} may be texts with commas, or several columns. Put the "
                f"texts in quotation marks or in a .txt file, or give {option('input_column')}."
            )
        return inputs, labels
    # Signals may have any length, if nothing stands after them.
    if steps and labels == [0]:
        known = set(map(likeness, reading.classes))
        may_be_labels = before.ragged or width != len(inputs)
        if (
            asked
            or not sheet.numeric(0)
            or (may_be_labels and sheet.mostly(0, lambda cell: likeness(cell) in known))
        ):
            return list(range(1, width)), labels
    if steps or width == len(before.input_positions):
        return list(range(width)), []
    if width == before.width - len(labels) and not asked:
        return [at - sum(each < at for each in labels) for at in inputs], []
    raise CapskitError(
        f"{sheet.shown} has {width:,} columns, and the training table has {before.width:,} with "
        f"its labels. Give it the same columns, or name the inputs with {option('input_column')}."
    )


def _could_be_labels(sheet: Sheet, places: list[int], reading: Reading) -> bool:
    """Unless the column has only unknown words, as the second halves of sentences would be."""
    if len(places) != 1 or not reading.classes or sheet.numeric(places[0]):
        return True
    known, separator = {*map(likeness, reading.classes), *HIDDEN}, reading.table.label_separator
    cells = sheet.counts(places[0])
    names = (name for cell in cells for name in split_cell(cell, separator or "\0"))
    return not cells or any(likeness(name) in known for name in names)


def _lacking(sheet: Sheet, names: Sequence[str]) -> CapskitError:
    return CapskitError(
        f"{sheet.shown} lacks columns that the training data has: {first_few(map(repr, names))}. "
        f"Rename its columns, or name others with {option('input_column')}."
    )
