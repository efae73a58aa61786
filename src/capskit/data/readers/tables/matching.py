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
from capskit.data.readers.tables import segments
from capskit.data.readers.tables.headers import LABEL_NAMES
from capskit.data.readers.tables.sheets import Sheet


class Columns(NamedTuple):
    roles: rules.Roles
    inputs: list[int]  # in the order of the training table
    labels: list[int]  # none, one, or a column of zeros and ones for each class


def columns_of(
    sheet: Sheet, reading: Reading, has_labels: bool, names_files: Callable[[int, bool], bool]
) -> Columns:
    asked = reading.asked
    roles = segments.columns_of(sheet, reading) | _told_and_named(sheet, reading, has_labels)
    inputs, labels = _told_or_saved(sheet, reading, has_labels)
    if labels is None:
        taken = {*roles, *inputs}
        if asked.input_column and len(inputs) > 1:  # a range or a pattern may take in the labels
            taken -= set(sheet.named(LABEL_NAMES[0]))
        free = [at for at in range(len(sheet.names)) if at not in taken and sheet.filled[at]]
        labels = rules.find_labels(sheet, free, reading)
    roles |= dict.fromkeys(labels, "label")
    if inputs:
        inputs = [at for at in inputs if roles.get(at) not in ("label", "group", "ignored")]
        if not inputs:
            raise CapskitError(f"The inputs named in {sheet.shown} are labels, groups or ignored.")
        roles |= zip(inputs, _roles_of_inputs(sheet, inputs, reading), strict=True)
    for at in sorted(set(range(len(sheet.names))) - roles.keys()):
        role = rules.role_of(sheet, at, [] if reading.regression else labels)
        if (
            role in ("text", "category")
            and reading.keeps_whole
            and rules.names_recordings(sheet, at)
        ):
            role = "file"
        roles[at] = "note" if inputs and role in rules.INPUTS else role
    if not inputs:
        kind = "text" if reading.tokeniser else reading.expected_kind
        roles = rules.choose_inputs(sheet, roles, kind, names_files)
        inputs = sorted(at for at in roles if roles[at] in rules.INPUTS)
    if len(inputs) == 1 and roles[inputs[0]] == "category":  # so that `predict` takes sentences
        roles[inputs[0]] = "text"
    is_new = reading.labels in ("needed", "unneeded") and not reading.table.width
    if is_new and not (asked.group_column or asked.group_pattern):
        roles |= dict.fromkeys(rules.find_group(sheet, roles), "group")
    return Columns(dict(sorted(roles.items())), inputs, labels)


def _told_or_saved(
    sheet: Sheet, reading: Reading, has_labels: bool
) -> tuple[list[int], list[int] | None]:
    """The inputs, if they are settled; and the labels, or None if they are still to be found."""
    asked, before = reading.asked, reading.table
    inputs = [] if asked.input_column is None else sheet.find(asked.input_column)
    labels = None if asked.label_column is None else sheet.find(asked.label_column)
    labels = labels if has_labels else []
    if sheet.has_header and before.columns:
        names = before.flag_columns or [before.label_column]
        found, lacking = _places(sheet, names)
        if labels is None and any(names) and not lacking:
            labels = found
        return inputs or _inputs_by_name(sheet, reading), labels
    if before.input_positions and not inputs:
        return _by_position(sheet, reading, labels)
    return inputs, labels


def _told_and_named(sheet: Sheet, reading: Reading, has_labels: bool) -> rules.Roles:
    """Only the training table needs to have its groups and its folds."""
    before = reading.table
    roles: rules.Roles = {}
    if has_labels and (split := sheet.split_column()) is not None:
        roles[split] = "split"
    if has_labels and (before.has_folds or not before.width):
        roles |= dict.fromkeys(sheet.named("fold")[:1], "fold")
    roles |= {
        at: "ignored"
        for at, name in enumerate(sheet.names)
        if reading.ignores(name, name.replace(" ", "_"), str(at + 1))
    }
    if group := before.group_column or reading.asked.group_column:
        found = _places(sheet, [group])[0] if before.width else sheet.find(group)
        roles |= dict.fromkeys(found[:1], "group")
    return roles


def _roles_of_inputs(sheet: Sheet, inputs: list[int], reading: Reading) -> list[str]:
    before, kind = reading.table, reading.expected_kind
    if before.content == "mixed" and len(inputs) != len(before.roles):
        raise CapskitError(
            f"{option('input_column')} must name {len(before.roles)} columns, in the order of the "
            f"model's: {first_few(map(repr, before.columns), 30)}."
        )
    if before.content == "mixed":
        return list(before.roles)
    if before.content or kind == "text":
        return [before.content or "text"] * len(inputs)
    is_audio = reading.schema is not None and reading.schema.sample_rate
    if len(inputs) == 1 and (kind == "image" or is_audio) and not sheet.packed(inputs[0]):
        return ["file"]
    return [rules.role_of_cells(sheet, at) for at in inputs]


def _places(sheet: Sheet, names: Sequence[str]) -> tuple[list[int], list[str]]:
    """Those found, by the exact name or else its key, and the names that are lacking.

    Columns of one name are taken in turn.
    """
    exact, alike = collections.defaultdict(list), collections.defaultdict(list)
    for at in reversed(range(len(sheet.names))):
        exact[sheet.names[at]].append(at)
        alike[sheet.keys[at]].append(at)
    found, lacking = [], []
    for name in names:
        if places := exact.get(name, alike[name_key(name)]):
            found.append(places.pop())
        else:
            lacking.append(name)
    return found, lacking


def _inputs_by_name(sheet: Sheet, reading: Reading) -> list[int]:
    names = reading.table.columns
    found, lacking = _places(sheet, names)
    # Steps that are only numbered, such as t1 to t12, may end earlier or go on.
    stems = set(map(_without_numbers, names))
    are_numbered = _has_steps(reading) and len(stems) == 1 and "#" not in stems
    if are_numbered and found and tuple(lacking) == names[len(found) :]:
        later = range(max(found) + 1, len(sheet.names))
        return found + [at for at in later if _without_numbers(sheet.names[at]) in stems]
    if lacking:
        raise _lacking(sheet, lacking)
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
        has_fractions = any(sheet.parsed[at] and (sheet.column(at) % 1 > 0).any() for at in labels)
        is_odd = has_fractions and reading.classes and not (asked or reading.regression)
        if not is_odd or rules.holds_classes(sheet, labels[0], reading.classes):
            return inputs, labels
        raise CapskitError(
            f"The column {sheet.listed(labels)} of {sheet.shown} should hold labels, as in the "
            f"training table. If it is an input, name them all with {option('input_column')}."
        )
    # Signals may have any length, if nothing stands after them.
    if steps and labels == [0]:
        may_be_labels = before.ragged or width != len(inputs)
        has_classes = may_be_labels and rules.holds_classes(sheet, 0, reading.classes)
        if asked or has_classes or not sheet.numeric(0):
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
    known = {*map(likeness, reading.classes), *HIDDEN}
    cells = sheet.counts(places[0])
    separator = reading.table.label_separator or "\0"
    names = (name for cell in cells for name in split_cell(cell, separator))
    return not cells or any(likeness(name) in known for name in names)


def _lacking(sheet: Sheet, names: Sequence[str]) -> CapskitError:
    return CapskitError(
        f"{sheet.shown} lacks columns that the training data has: {first_few(map(repr, names))}. "
        f"Rename its columns, or name others with {option('input_column')}."
    )
