"""The `.ts` and `.arff` files of the UCR and UEA archives of time series."""

import io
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
            rows[number] = line.split(":")
    if not rows or tags.get("@timestamps") == ["true"]:
        problem = (
            "has time stamps. Resample it to even steps" if rows else "has no rows after @data"
        )
        raise CapskitError(f"{shown} {problem}.")
    if not tags.keys() & {"@classlabel", "@targetlabel"}:
        raise CapskitError(
            f"{shown} does not say whether its rows end in labels. Add the line "
            "'@classLabel true' or '@classLabel false' above @data."
        )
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


def read_arff(tree: Tree, name: str, reading: Reading) -> Splits:
    """A flat file is a table. A relational attribute holds an example's channels."""
    import pandas
    from scipy.io import arff

    text, shown = text_files.read_text(tree, name, reading), tree.shown(name)
    with formats.explained(shown, "ARFF file of numbers and classes"):
        records, attributes = arff.loadarff(io.StringIO(text))
        first, last = attributes.names()[0], attributes.names()[-1]
        if attributes.types()[0] == "relational":
            values = np.array([channels.tolist() for channels in records[first]], np.float32)
            names = None if first == last else records[last].astype(str).tolist()
            return _as_splits(values, names, shown, reading)
    if (
        reading.asked.label_column is None
        and reading.schema is None
        and (attributes.types()[-1] == "nominal" or reading.regression)
    ):
        reading = reading.told(label_column=last)
    return Table(formats.of_frame(pandas.DataFrame(records), shown), reading, tree, name).read()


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
