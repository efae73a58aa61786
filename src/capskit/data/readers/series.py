"""The `.ts` and `.arff` files of the UCR and UEA archives of time series."""

import io
import re
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data.examples import Splits
from capskit.data.readers import named_arrays, signals, targets, text_files
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import formats, numbers
from capskit.data.readers.tables.tables import Table
from capskit.data.readers.tree import Tree


def read_ts(tree: Tree, name: str, reading: Reading) -> Splits:
    """A line has an example's channels and then its label, with colons between them."""
    shown = tree.shown(name)
    text = text_files.read_text(tree, name, reading)
    tags = dict(re.findall(r"(?m)^\s*@(\w+)[ \t]*(\w*)", text.lower()))
    if not tags.keys() & {"classlabel", "targetlabel"}:
        raise CapskitError(
            f"{shown} does not say whether its rows end in labels. Add the line "
            "'@classLabel true' or '@classLabel false' above @data."
        )
    if tags.get("targetlabel") == "true" and not (reading.asked.task or reading.schema):
        reading = reading.told(task="regression")
    labelled = "true" in (tags.get("classlabel"), tags.get("targetlabel"))
    rows = _rows_of(text, shown, stamped=tags.get("timestamps") == "true")
    names = np.array([cells.pop().strip() for cells in rows.values()]) if labelled else None
    width = max(1, len(next(iter(rows.values()))))
    for place, cells in rows.items():
        if len(cells) != width:
            raise CapskitError(f"{place} has {len(cells)} channels, and not {width}.")
    channels = [cell.replace(",", " ") for cells in rows.values() for cell in cells]
    values, problems = numbers.unpack_all(channels)
    places = list(rows)
    faults = {at // width: f"{places[at // width]}: {why}." for at, why in problems.items()}
    reading.faults.extend(faults.values())
    values = np.delete(values.reshape(len(rows), width, -1), list(faults), 0)
    names = None if names is None else np.delete(names, list(faults))
    return _as_splits(values, names, shown, reading) if len(values) else {}


def _rows_of(text: str, shown: str, stamped: bool) -> dict[str, list[str]]:
    """The cells of each line of data, by its place."""
    rows = {}
    for number, line in enumerate(map(str.strip, text.split("\n")), 1):
        if line and not line.startswith(("@", "#", "%")):
            place = f"{shown} line {number}"
            rows[place] = (_without_stamps(line, place) if stamped else line).split(":")
    if not rows:
        raise CapskitError(f"{shown} has no rows after @data.")
    return rows


def _without_stamps(line: str, place: str) -> str:
    """From `(time,value),(time,value)`, if the times are evenly spaced."""
    import pandas

    for channel in re.split(r"\)\s*:", line):
        stamps = re.findall(r"\(([^()]*),[^(),]*(?:\)|$)", channel)
        with formats.explained(place, "series with time stamps"):
            numbered = all(map(numbers.is_number, stamps))
            times = np.array(stamps, float) if numbered else pandas.to_datetime(stamps).asi8
        steps = np.diff(times)
        if not np.allclose(steps, steps[:1], rtol=0.01, atol=0):
            raise CapskitError(f"{place} has uneven time stamps. Resample it to even steps.")
    return re.sub(r"\([^()]*,([^(),]*)\)", r"\1", line)


def read_arff(tree: Tree, name: str, reading: Reading) -> Splits:
    """A flat file is a table. A relational attribute holds an example's channels."""
    from scipy.io import arff  # which alone reads that

    shown = tree.shown(name)
    if re.search(rb"(?im)^\s*@attribute\s.*\srelational\b", tree.peek(name, 2**16)):
        text = text_files.read_text(tree, name, reading)
        with formats.explained(shown, "ARFF file of numbers and classes"):
            records, attributes = arff.loadarff(io.StringIO(text))
            first, *others = attributes.names()
            values = np.array([channels.tolist() for channels in records[first]], np.float32)
        names = records[others[-1]].astype(str) if others else None
        return _as_splits(values, names, shown, reading)
    sheet = formats.FORMATS[".arff"](tree, name, reading)
    may_be_labels = sheet.categorical[-1] or reading.regression
    if may_be_labels and not (reading.asked.label_column or reading.schema):
        reading = reading.told(label_column=sheet.names[-1])  # as Weka takes it
    return Table(sheet, reading, tree, name).read()


def _as_splits(values: NDArray[Any], names: object, shown: str, reading: Reading) -> Splits:
    """`values` is `(count, channels, steps)`."""
    values = values.transpose(0, 2, 1)
    features = reading.schema.features if reading.schema else reading.asked.kind == "table"
    values = values.reshape(len(values), 1, -1) if features else values
    examples = signals.of_steps(values, shown, reading, features)
    examples = named_arrays.with_labels(examples, names, shown, shown, reading)
    return {"train": targets.for_regression(examples) if reading.regression else examples}
