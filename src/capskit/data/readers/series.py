"""The `.ts` and `.arff` files of the UCR and UEA archives of time series."""

import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data.examples import Splits
from capskit.data.readers import labels, signals, targets, text_files
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import formats, numbers
from capskit.data.readers.tables.tables import Table
from capskit.data.readers.tree import Tree


def read_ts(tree: Tree, name: str, reading: Reading) -> Splits:
    """A line has an example's channels and then its label, with colons between them."""
    shown, tags, rows = tree.shown(name), dict[str, list[str]](), dict[int, list[str]]()
    for number, line in enumerate(text_files.read_text(tree, name, reading).split("\n"), 1):
        if (line := line.strip()).startswith("@"):
            tag, *words = line.lower().split()
            tags[tag] = words[:1]
        elif "@data" in tags and line and not line.startswith(("#", "%")):
            stamped = tags.get("@timestamps") == ["true"]
            rows[number] = (
                _without_stamps(line, f"{shown} line {number}") if stamped else line
            ).split(":")
    if not rows:
        raise CapskitError(f"{shown} has no rows after @data.")
    if not tags.keys() & {"@classlabel", "@targetlabel"}:
        raise CapskitError(
            f"{shown} does not say whether its rows end in labels. Add the line "
            "'@classLabel true' or '@classLabel false' above @data."
        )
    if tags.get("@targetlabel") == ["true"] and not (reading.asked.task or reading.like):
        reading = reading.told(task="regression")
    labelled = ["true"] in (tags.get("@classlabel"), tags.get("@targetlabel"))
    names = [row.pop().strip() for row in rows.values()] if labelled else None
    width = max(1, len(next(iter(rows.values()))))
    for number, row in rows.items():
        if len(row) != width:
            raise CapskitError(f"{shown} line {number} has {len(row)} channels, and not {width}.")
    cells = [channel.replace(",", " ") for row in rows.values() for channel in row]
    values, unreadable = numbers.unpack_all(cells)
    values, lines = values.reshape(len(rows), width, -1), list(rows)
    if faults := {at // width: cell for at, cell in unreadable.items()}:
        reading.faults.extend(
            f"{shown} line {lines[at]}: {cell[:40]!r} is no number, or is too large."
            for at, cell in faults.items()
        )
        values = np.delete(values, list(faults), 0)
        names = names and [name for at, name in enumerate(names) if at not in faults]
    return _as_splits(values, names, shown, reading) if len(values) else {}


def _without_stamps(line: str, place: str) -> str:
    """From `(time,value),(time,value)`, if the times are evenly spaced."""
    import pandas

    for channel in re.split(r"\)\s*:", line):
        stamps = re.findall(r"\(([^()]*),[^(),]*(?:\)|$)", channel)
        with formats.explained(place, "series with time stamps"):
            numbered = all(map(numbers.is_number, stamps))
            steps = np.diff(
                np.array(stamps, float) if numbered else pandas.to_datetime(stamps).asi8
            )
        if not np.allclose(steps, steps[:1], rtol=0.01, atol=0):
            raise CapskitError(f"{place} has uneven time stamps. Resample it to even steps.")
    return re.sub(r"\([^()]*,([^(),]*)\)", r"\1", line)


def read_arff(tree: Tree, name: str, reading: Reading) -> Splits:
    """A flat file is a table. A relational attribute holds an example's channels."""
    from scipy.io import arff  # which alone reads that

    if re.search(rb"(?im)^\s*@attribute\s.*\srelational\b", tree.peek(name, 2**16)):
        with formats.explained(tree.shown(name), "ARFF file of numbers and classes"):
            records, attributes = arff.loadarff(
                io.StringIO(text_files.read_text(tree, name, reading))
            )
            first, last = attributes.names()[0], attributes.names()[-1]
            values = np.array([channels.tolist() for channels in records[first]], np.float32)
        names = None if first == last else records[last].astype(str).tolist()
        return _as_splits(values, names, tree.shown(name), reading)
    sheet = formats.FORMATS[".arff"](tree, name, reading)
    if not (reading.asked.label_column or reading.schema) and (
        sheet.categorical[-1] or reading.regression
    ):
        reading = reading.told(label_column=sheet.names[-1])  # as Weka takes it
    return Table(sheet, reading, tree, name).read()


def _as_splits(
    values: NDArray[Any], names: list[str] | None, shown: str, reading: Reading
) -> Splits:
    """`values` is `(count, channels, steps)`."""
    examples = signals.as_signals(
        values.transpose(0, 2, 1), None, shown, reading, channels_last=True
    )
    if names is not None and reading.labels != "ignored":
        kept = np.array(names)[np.asarray(examples.rows)]
        if reading.regression:
            return {"train": targets.with_values(examples, kept, shown)}
        examples = labels.with_names(examples, kept.tolist(), shown)
    return {"train": examples}
