"""A table's columns: as the user asks, as the training table had them, or else judged anew."""

import collections
import logging
from collections.abc import Sequence
from typing import NamedTuple

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.readers.labels import HIDDEN, likeness, split_cell
from capskit.data.readers.names import name_key, named_split
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import columns
from capskit.data.readers.tables.headers import LABEL_NAMES
from capskit.data.readers.tables.sheets import Sheet

log = logging.getLogger(__name__)


class Roles(NamedTuple):
    inputs: list[int]
    labels: list[int]  # none, one, or a column of zeros and ones for each class
    split: int | None
    unused: list[int]
    group: int | None


def assign_roles(sheet: Sheet, reading: Reading, has_labels: bool = True) -> Roles:
    before = reading.table
    splits = (at for at in sheet.named("split|set|subset|usage") if sheet.mostly(at, named_split))
    split = next(splits, None)
    group = _group_column(sheet, reading)
    free = [at for at in range(len(sheet.names)) if at not in (split, group) and sheet.filled[at]]
    inputs, labels = None, None if has_labels else list[int]()
    if reading.asked.input_column is not None:
        inputs = sheet.find(reading.asked.input_column)
    if reading.asked.label_column is not None:
        labels = sheet.find(reading.asked.label_column)
    if sheet.has_header and before.columns:
        inputs = inputs or _inputs_by_name(sheet, reading)
        names = before.flag_columns or [before.label_column]
        if labels is None and any(names) and None not in (found := _places(sheet, names)):
            labels = [at for at in found if at is not None]
    elif before.input_positions and inputs is None:
        inputs, labels = _by_position(sheet, reading, labels)
    if labels is None:
        taken = set(inputs or ())
        labels = columns.find_labels(sheet, [at for at in free if at not in taken], reading)
    if inputs and set(inputs) <= set(labels):
        raise CapskitError(f"The column {sheet.listed(inputs)} cannot be both input and label.")
    if inputs is None:
        inputs = columns.find_inputs(sheet, _without(free, labels), bool(labels), reading)
        if sheet.has_header and before.columns and before.content != "paths":
            if len(before.columns) > 1 or len(inputs) > 1:
                raise _lacking(sheet, before.columns)
            log.warning(
                "%s has no column %r, so %s is read in its place.",
                *(sheet.shown, before.columns[0], sheet.listed(inputs)),
            )
    inputs = [at for at in _without(inputs, labels) if at != group]
    if group is None and reading.labels == "needed" and reading.asked.group_pattern is None:
        columns.warn_of_groups(sheet, _without(free, labels))
    return Roles(inputs, labels, split, _without(free, [*inputs, *labels]), group)


def _group_column(sheet: Sheet, reading: Reading) -> int | None:
    """Only the training table needs to have it."""
    if reading.asked.group_column is None:
        return None
    if reading.table.width:
        return _places(sheet, [reading.asked.group_column])[0]
    return sheet.find(reading.asked.group_column)[0]


def _without(places: Sequence[int], others: Sequence[int]) -> list[int]:
    excluded = set(others)
    return [at for at in places if at not in excluded]


def _places(sheet: Sheet, names: Sequence[str]) -> list[int | None]:
    """By the exact name or else its key. Columns of one name are taken in turn."""
    exact: dict[str, collections.deque[int]] = collections.defaultdict(collections.deque)
    alike: dict[str, collections.deque[int]] = collections.defaultdict(collections.deque)
    for at, (name, key) in enumerate(zip(sheet.names, sheet.keys, strict=True)):
        exact[name].append(at)
        alike[key].append(at)
    found = (exact[name] if name in exact else alike[name_key(name)] for name in names)
    return [each.popleft() if each else None for each in found]


def _inputs_by_name(sheet: Sheet, reading: Reading) -> list[int] | None:
    names = reading.table.columns
    places = _places(sheet, names)
    found = [at for at in places if at is not None]
    if len(names) == 1:
        return found or None
    # Steps that are only numbered, such as t1 to t12, may end earlier or go on.
    stems = set(map(columns.stem_of, names))
    steps = reading.expected_kind == "signal" and not (reading.schema and reading.schema.features)
    if (
        steps
        and len(stems) == 1 != len(stems | {"#"})
        and found
        and None not in places[: len(found)]
    ):
        later = range(max(found) + 1, len(sheet.names))
        return found + [at for at in later if columns.stem_of(sheet.names[at]) in stems]
    if None in places:
        raise _lacking(sheet, [name for name, at in zip(names, places, strict=True) if at is None])
    return found


def _by_position(
    sheet: Sheet, reading: Reading, asked: list[int] | None
) -> tuple[list[int], list[int]]:
    """The inputs and the labels, where this table or the training table has no header."""
    before, width = reading.table, len(sheet.names)
    while width > before.width and not sheet.filled[width - 1]:
        width -= 1
    inputs, labels = list(before.input_positions), list(before.label_positions)
    everything_else = len(inputs) + len(labels) == before.width
    if asked is None and sheet.has_header:
        asked = sheet.named(LABEL_NAMES[0])[:1] or None
    if asked is not None and asked != labels:
        labels, inputs = asked, _without(range(width), asked)
        if len(inputs) == len(before.input_positions):
            return inputs, labels
    elif width == before.width:
        if before.content == "text" and not (asked or _could_be_labels(sheet, labels, reading)):
            raise columns.texts_or_columns(sheet)
        return inputs, labels
    # Signals may have any length, if nothing stands after them.
    steps = before.content == "numbers" and reading.expected_kind == "signal" and everything_else
    steps = steps and labels in ([], [0]) and not (reading.schema and reading.schema.features)
    known = set(map(likeness, reading.classes))
    begins_with_label = labels == [0] and sheet.mostly(0, lambda cell: likeness(cell) in known)
    if steps and (
        asked
        or (labels and not sheet.numeric(0))
        or (begins_with_label and (before.ragged or width != len(inputs)))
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
