"""Which column of a table holds what."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.readers.image_files import is_image_name
from capskit.data.readers.names import named_split
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.column_sample import (
    MANY_NUMBERS,
    MOST_FEATURES,
    TIME_NAMES,
    ColumnSample,
    Content,
)
from capskit.data.readers.tables.headers import TEXT_NAMES, split_header
from capskit.data.readers.tables.label_columns import find_flags, find_label, warn_of_leaks
from capskit.data.readers.tables.sheets import Sheet

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Columns:
    names: tuple[str, ...]  # "1", "2", ... where there is no header
    has_header: bool
    first_line: int  # of the data
    content: Content
    inputs: tuple[int, ...]
    packed: bool  # whether the one input cell holds many numbers, parted by spaces
    label: int | None
    flags: tuple[int, ...]  # in place of that, a column for each class
    split: int | None


def find_columns(sheet: Sheet, reading: Reading) -> Columns:
    header, body = split_header(sheet.sample, reading)
    if not body:
        raise CapskitError(f"{sheet.shown} has a header, but no rows.")
    width = len(header.cells) if header else max(len(row.cells) for row in sheet.rows())
    names = tuple(header.cells) if header else tuple(str(index + 1) for index in range(width))
    table = ColumnSample(sheet.shown, names, header is not None, body)
    splits = (at for at in table.named("split|set|subset|usage") if table.all(at, named_split))
    split = next(splits, None)
    # The last columns of signals may be empty in every row that was sampled.
    free = [at for at in range(width) if at != split and (table.values[at] or names[at])]
    inputs = _known_inputs(table, reading)
    flags = find_flags(table, [at for at in free if at not in inputs], reading)
    free, inputs = ([at for at in each if at not in flags] for each in (free, inputs))
    label = None if flags else find_label(table, [at for at in free if at not in inputs], reading)
    if inputs == [label]:
        raise CapskitError(f"The column {names[inputs[0]]!r} cannot be both input and label.")
    inputs = [at for at in inputs if at != label]
    if not inputs:
        inputs = _inputs(
            table, [at for at in free if at != label], bool(flags) or label is not None, reading
        )
        if header and 1 < len(reading.table.columns) != len(inputs):
            raise _lacking(table, reading.table.columns)
    unused = [at for at in free if at not in {*inputs, label} and table.values[at] and names[at]]
    if unused:
        log.info("Not used from %s: %s.", sheet.shown, table.listed(unused))
    if label is not None and reading.labels == "needed" and 1 < len(inputs) <= MOST_FEATURES:
        warn_of_leaks(table, inputs, label)
    content = table.content(inputs, reading.expected_kind)
    packed = content == "numbers" and len(inputs) == 1 and table.packed(inputs[0])
    if content == "numbers" and len(inputs) < MANY_NUMBERS and table.named(TIME_NAMES):
        log.warning(
            "Each row of %s is one example. If it is one step of a recording, cut that into "
            "windows, and save them in an .npz file as x (count, steps, channels) and y.",
            sheet.shown,
        )
    roles = tuple(inputs), packed, label, tuple(flags), split
    return Columns(names, table.has_header, body[0].line, content, *roles)


def _known_inputs(table: ColumnSample, reading: Reading) -> list[int]:
    """Those that the user names, or that the run was trained on."""
    if reading.input_column is not None:
        return table.find_range(reading.input_column)
    columns, index = reading.table.columns, {name: at for at, name in enumerate(table.names)}
    missing = [name for name in columns if name not in index]
    if not table.has_header or len(missing) == len(columns) or len(set(columns)) < len(columns):
        return []
    found = [index[name] for name in columns if name in index]
    # Steps that are only numbered, such as t1 to t12, may end earlier or go on.
    stems = {re.sub(r"\d+$", "#", name) for name in columns}
    if len(stems) == 1 < len(columns) and missing == list(columns[len(found) :]):
        later = range(max(found) + 1, len(table.names))
        return found + [at for at in later if re.sub(r"\d+$", "#", table.names[at]) in stems]
    if missing:
        raise _lacking(table, missing)
    return found


def _lacking(table: ColumnSample, names: Sequence[str]) -> CapskitError:
    return CapskitError(
        f"{table.shown} lacks columns that the training data has: {first_few(map(repr, names))}. "
        f"To use others, give {option('input_column')}."
    )


def _inputs(table: ColumnSample, free: list[int], labelled: bool, reading: Reading) -> list[int]:
    kind = reading.expected_kind
    # An identifier is no input, unless it is all there is: then it names a picture.
    free = [at for at in free if at not in table.ids or table.all(at, is_image_name)] or free
    named = [at for at in table.named(TEXT_NAMES) if at in free]
    if kind == "text" and not labelled and not named and len(free) > 1:
        raise CapskitError(
            f"The rows of {table.shown} may be texts with commas, or several columns. Put the "
            f"texts in quotation marks or in a .txt file, or give {option('input_column')}."
        )
    paths = [at for at in free if table.all(at, is_image_name)]
    numeric = [at for at in free if table.numeric(at)]
    texts = sorted(set(free) - {*paths, *numeric})
    prose = [at for at in texts if table.all(at, lambda cell: len(cell.split()) > 2)]
    many = len(numeric) >= MANY_NUMBERS or (len(numeric) > 1 and not paths and not texts)
    if kind != "text" and len(packed := list(filter(table.packed, free))) == 1:
        return packed
    if kind == "signal" or (many and kind != "text" and not (kind is None and (named or prose))):
        if numeric:
            return numeric
        raise CapskitError(f"{table.shown} has no columns of numbers.")
    choices = {"image": [paths, texts, numeric], "text": [named, prose, texts]}.get(
        kind or "", [paths, named, prose, texts if len(numeric) < 2 else []]
    )
    found = next((each for each in choices if each), [])
    if len(found) == 1:
        return found
    if not free:
        raise CapskitError(f"{table.shown} has no column but the labels.")
    raise CapskitError(
        f"Any of {table.listed(found or free)} in {table.shown} may be the input. Name one with "
        f"{option('input_column')}, or give {option('kind', 'signal')} for a row of numbers."
    )
