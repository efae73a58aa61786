"""Which columns of a table hold its labels."""

import logging

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.readers.labels import likeness
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.column_sample import MOST_FEATURES, ColumnSample
from capskit.data.readers.tables.headers import LABEL_NAMES, plain

log = logging.getLogger(__name__)

FLAGS = dict.fromkeys(("1", "1.0", "true", "yes"), True)
FLAGS |= dict.fromkeys(("0", "0.0", "false", "no"), False)


def find_flags(table: ColumnSample, free: list[int], reading: Reading) -> list[int]:
    """A column of zeros and ones for each class, if that is how the labels are given."""
    if reading.label_column is not None:
        found = table.find_range(reading.label_column)
        return found if len(found) > 1 else []
    if not table.has_header or reading.table.label_column or table.named("|".join(LABEL_NAMES)):
        return []
    if reading.classes:
        found = [at for at in free if table.names[at] in reading.classes]
        return found if len(found) == len(reading.classes) else []
    found = [at for at in free if table.all(at, lambda cell: cell.lower() in FLAGS)]
    # Among other numbers, they might as well be features.
    others = [at for at in free if at not in found and at not in table.ids]
    return (
        found if 1 < len(found) < len(table.names) and not any(map(table.numeric, others)) else []
    )


def find_label(table: ColumnSample, free: list[int], reading: Reading) -> int | None:
    before = reading.table
    if reading.label_column is not None:
        return table.find(reading.label_column)
    if before.label_column and table.has_header and before.label_column in table.names:
        return table.names.index(before.label_column)
    for pattern in LABEL_NAMES:
        found = [at for at in table.named(pattern) if at in free]
        found = [at for at in found if plain(table.names[at]) != "y" or table.repeats(at)]
        if len(found) > 1 and reading.labels != "ignored":
            raise CapskitError(
                f"Any of {table.listed(found)} in {table.shown} may be the labels. Name one with "
                f"{option('label_column')}."
            )
        if found:
            return found[0]
    wide = len(free) > MOST_FEATURES
    choices = [at for at in free if not wide or at in (free[0], free[-1]) or not table.numeric(at)]
    if reading.classes:  # a column of numbers that is all zeros says little
        as_wide = len(table.names) == before.width
        known = set(map(likeness, reading.classes))
        found = [at for at in choices if table.all(at, lambda cell: likeness(cell) in known)]
        found = [
            at for at in found if as_wide or not table.numeric(at) or len({*table.values[at]}) > 1
        ]
        return max(found, key=lambda at: len(set(table.values[at])), default=None)
    if len(found := list(filter(table.repeats, choices))) == 1 and len(table.names) > 1:
        return found[0]
    if reading.labels == "needed":
        likely = f"It may be {table.listed(found)}." if found else ""
        raise CapskitError(
            f"Cannot tell which column of {table.shown} has the labels. Give its name or number, "
            f"with -1 for the last, as {option('label_column')}. The columns are "
            f"{first_few(map(repr, table.names))}. {likely}".rstrip()
        )
    return None


def warn_of_leaks(table: ColumnSample, inputs: list[int], label: int) -> None:
    def follows(at: int) -> bool:
        pairs = {(row.cell(label), row.cell(at)) for row in table.rows}
        return table.repeats(at) and len(pairs) == len({name for name, _ in pairs})

    if table.repeats(label) and (leaking := list(filter(follows, inputs))):
        log.warning(
            "These inputs of %s follow from the label, and give it away: %s. Choose others with "
            f"{option('input_column')} FIRST:LAST.",
            *(table.shown, table.listed(leaking)),
        )
