"""From labels as people write them to classes."""

import collections
import dataclasses
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, first_few, option
from capskit.data import limits
from capskit.data.examples import Examples

log = logging.getLogger(__name__)

_MANY_CLASSES = 20
HIDDEN = {
    "-1.0",
    "?",
    "",
    "-",
    "na",
    "n/a",
    "nan",
    "none",
    "null",
    "unknown",
    "hidden",
    "unlabeled",
    "unlabelled",
}
_SEPARATOR_NAMES = {"none": "", "space": " "}
_LIST = re.compile(r"\[\s*((['\"].*['\"]|[\d\s,]*))\s*\]")


def with_names(
    examples: Examples, names: Sequence[str], source: object, from_folders: bool = False
) -> Examples:
    """One label for each example."""
    if not from_folders and _are_measurements(set(names), len(names)):
        raise _measurements(source, names)
    classes = classes_of(names, source)
    index = {name: position for position, name in enumerate(classes)}
    labels = torch.from_numpy(np.array([index[name] for name in names], np.int64))
    return examples.labelled(labels, classes)


def _measurements(source: object, labels: Iterable[str]) -> CapskitError:
    return CapskitError(
        f"The labels in {source} look like measurements ({first_few(labels, 3)}). To predict them, "
        f"give {option('task', 'regression')}. To classify by them, group them into a few named "
        "classes."
    )


def _are_measurements(distinct: set[str], count: int) -> bool:
    """Many numbers that rarely repeat. Class numbers are whole, and leave few gaps between them."""
    try:
        values = np.array([name.replace(",", ".") for name in distinct - HIDDEN], float)
    except ValueError:
        return False
    values = values[np.isfinite(values)]
    if (values % 1).any():
        return len(values) > _MANY_CLASSES or len(values) > max(4, count / 2)
    return len(values) > max(_MANY_CLASSES, count / 4) and np.ptp(values) > 1.2 * len(values)


def as_known(examples: Examples, classes: Sequence[str], split: str) -> Examples:
    """Held-out examples with the training data's spellings, or with no labels if all are hidden."""
    spellings, exact = {likeness(name): name for name in classes}, set(classes)
    names = [
        name if name in exact else spellings.get(likeness(name), name) for name in examples.classes
    ]
    if classes and names and all(name not in exact and likeness(name) in HIDDEN for name in names):
        log.warning(
            "Every label in the %s data is %r, so it counts as unlabelled.", split, names[0]
        )
        return examples.unlabelled()
    return (
        dataclasses.replace(examples, classes=tuple(names))
        if len({*names}) == len(names)
        else examples
    )


def with_cells(
    examples: Examples, cells: Sequence[str], separator: str, source: object
) -> Examples:
    """Several labels for each example, if there is a `separator`."""
    if not separator:
        return with_names(examples, cells, source)
    parts = {cell: split_cell(cell, separator) for cell in set(cells)}
    classes = classes_of([name for names in parts.values() for name in names], source)
    index = {name: position for position, name in enumerate(classes)}
    flags = np.zeros((len(cells), len(classes)), bool)
    for row, cell in zip(flags, cells, strict=True):
        row[[index[name] for name in parts[cell]]] = True
    return examples.labelled(torch.from_numpy(flags), classes, "multi_label")


def split_cell(cell: str, separator: str) -> list[str]:
    if separator == "," and (listed := _LIST.fullmatch(cell)):
        return [name for part in listed[1].split(",") if (name := part.strip().strip("'\""))]
    return [name for part in cell.split(separator) if (name := part.strip())]


def separator_in(
    cells: Iterable[str], asked: str | None, source: object, decimal_commas: bool
) -> str:
    """The delimiter between the labels in a cell; "" if each is one label."""
    if asked is not None:
        return _SEPARATOR_NAMES.get(asked.lower(), asked)
    distinct = sorted(set(cells) - {""})
    if distinct and all(map(_LIST.fullmatch, distinct)):
        return ","
    for separator in "|;,":
        joined = [cell for cell in distinct if separator in cell]
        uses = collections.Counter(
            name for cell in distinct for name in set(split_cell(cell, separator))
        )
        shared = {name for name, count in uses.items() if count > 1}
        decimal = decimal_commas and all(re.fullmatch(r"-?\d+,\d+", cell) for cell in joined)
        if joined and not decimal and (separator == "|" or shared & set(distinct)):
            return separator
        if joined and (shared or separator == ";"):
            raise CapskitError(
                f"In {source}, {joined[0]!r} may be one label or several. Give "
                f"{option('label_separator', separator)} or {option('label_separator', 'none')}."
            )
    words = {cell for cell in distinct if " " not in cell}
    tags = [cell for cell in distinct if " " in cell and words & set(cell.split())]
    if len(tags) > 2:
        log.warning(
            "In %s, %r counts as one label. If it is several, give "
            f"{option('label_separator', 'space')}.",
            *(source, tags[0]),
        )
    return ""


def with_array(examples: Examples, labels: NDArray[Any], inputs_name: str, name: str) -> Examples:
    """Whole numbers or text, one per example; or a row of zeros and ones for each."""
    kind = labels.dtype.kind
    flags = labels.ndim == 2 and labels.shape[1] > 1 and kind in "biuf"
    flags = flags and bool(np.isin(labels, (0, 1)).all())
    if labels.ndim == 0 or not (flags or labels.size == len(labels)):
        raise CapskitError(
            f"{name} should hold one label per example, or a row of zeros and ones for each; not "
            f"{labels.shape}."
        )
    if len(labels) != len(examples):
        raise CapskitError(
            f"{inputs_name} has {len(examples):,} examples, but {name} has {len(labels):,} labels."
        )
    if kind == "f" and np.isnan(labels).all():
        return examples
    if kind == "f" and np.isfinite(labels).all() and (labels % 1).any():
        raise _measurements(name, map(str, labels.ravel()[:4]))
    if kind not in "biufSU" or (kind == "f" and not np.isfinite(labels).all()):
        raise CapskitError(f"{name} should hold whole numbers or text as labels.")
    if flags and (labels.sum(1) != 1).any():
        limits.require_few_classes(name, labels.shape[1])
        classes = tuple(map(str, range(labels.shape[1])))
        return examples.labelled(torch.from_numpy(labels > 0), classes, "multi_label")
    values = labels.argmax(1) if flags else labels.ravel()
    return with_names(examples, list(map(_spelling, values.tolist())), name)


def _spelling(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return str(int(label) if isinstance(label, float) else label)


def likeness(name: str) -> str:
    """Alike for 1 and 1.0, and for Cat and cat. A single letter's case is often the point."""
    if re.fullmatch(r"[-+]?\d+(\.\d*)?([eE][-+]?\d+)?", name) and len(name) < 30:
        return repr(float(name)) if set(name) & set(".eE") or len(name) < 16 else name
    name = unicodedata.normalize("NFC", name)
    return name.casefold() if len(name) > 1 else name


def classes_of(names: Iterable[str], source: object) -> tuple[str, ...]:
    """In order, with numbers by their value."""
    distinct = set(names)
    limits.require_few_classes(source, len(distinct))
    classes, spellings = tuple(sorted(distinct, key=_order)), dict[str, str]()
    for name in classes:
        if (first := spellings.setdefault(likeness(name), name)) != name:
            log.warning(
                "%s has the labels %r and %r, which count as two; respell one to join them.",
                *(source, first, name),
            )
    for name in distinct & {"NA", "N/A", "NaN", "nan", "NULL", "null", "#N/A", "?"}:
        log.warning("%s has the label %r, which counts as a class like any other.", source, name)
    return classes


def _order(name: str) -> tuple[float, str]:
    return (float(name) if re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", name) else np.inf), name
