"""From labels as people write them to classes."""

import itertools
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
from capskit.data.readers.tables.numbers import MISSING

log = logging.getLogger(__name__)

_MANY_CLASSES = 20
HIDDEN = {*MISSING, "-1.0", "unknown", "hidden", "unlabeled", "unlabelled"}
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
    exact = set(classes)
    spellings = {likeness(name): name for name in classes}
    names = [it if it in exact else spellings.get(likeness(it), it) for it in examples.classes]
    if classes and names and exact.isdisjoint(names) and HIDDEN.issuperset(map(likeness, names)):
        log.warning("The %s data counts as unlabelled, as every label is %r.", split, names[0])
        return examples.unlabelled()
    return renamed(examples, names)


def renamed(examples: Examples, names: Sequence[str]) -> Examples:
    """With other names for its classes, unless two would then be one."""
    if len(set(names)) < len(names):
        return examples
    return examples.labelled(examples.labels, names, examples.objective)


def with_lists(examples: Examples, lists: Sequence[Sequence[str]], source: object) -> Examples:
    """Any number of labels for each example."""
    classes = classes_of(itertools.chain.from_iterable(lists), source)
    index = {name: position for position, name in enumerate(classes)}
    flags = np.zeros((len(lists), len(classes)), bool)
    for row, names in zip(flags, lists, strict=True):
        row[[index[name] for name in names]] = True
    return examples.labelled(torch.from_numpy(flags), classes, "multi_label")


def split_cell(cell: str, separator: str) -> list[str]:
    if separator == "," and (listed := _LIST.fullmatch(cell)):
        return [name for part in listed[1].split(",") if (name := part.strip().strip("'\""))]
    return [name for part in cell.split(separator) if (name := part.strip())]


def separator_in(cells: Iterable[str], source: object, decimal_commas: bool) -> str:
    """The delimiter between the labels in a cell; "" if each is one label."""
    distinct = set(cells) - {""}
    if distinct and all(map(_LIST.fullmatch, distinct)):
        return ","
    for separator in "|;,":
        if not (joined := [cell for cell in distinct if separator in cell]):
            continue
        parts = [name for cell in joined for name in set(split_cell(cell, separator))]
        decimal = decimal_commas and all(re.fullmatch(r"-?\d+,\d+", cell) for cell in joined)
        stands_alone = not distinct.isdisjoint(parts)
        if separator == "|" or (stands_alone and not decimal):
            return separator
        if separator == ";" or stands_alone or len(set(parts)) < len(parts):
            raise CapskitError(
                f"In {source}, {min(joined)!r} may be one label or several. Give "
                f"{option('label_separator', separator)} or {option('label_separator', 'none')}."
            )
    tags = [cell for cell in distinct if " " in cell and not distinct.isdisjoint(cell.split())]
    if len(tags) > 2:
        advice = f"If it is several, give {option('label_separator', 'space')}."
        log.warning("In %s, %r counts as one label. %s", source, min(tags), advice)
    return ""


def with_array(examples: Examples, labels: NDArray[Any], inputs_name: str, name: str) -> Examples:
    """Whole numbers or text, one per example; or a row of zeros and ones for each."""
    kind = labels.dtype.kind
    has_rows = labels.ndim == 2 and labels.shape[1] > 1
    flags = has_rows and kind in "biuf" and np.isin(labels, (0, 1)).all()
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
    if kind not in "biufSU" or (kind == "f" and not np.isfinite(labels).all()):
        raise CapskitError(f"{name} should hold whole numbers or text as labels.")
    if kind == "f" and (labels % 1).any():
        raise _measurements(name, map(str, labels.ravel()[:4]))
    if flags and (labels.sum(1) != 1).any():
        classes = classes_of(map(str, range(labels.shape[1])), name)
        return examples.labelled(torch.from_numpy(labels > 0), classes, "multi_label")
    values = labels.argmax(1) if flags else labels.ravel()
    return with_names(examples, list(map(spelling, values.tolist())), name)


def spelling(value: object) -> str:
    """A typed value as text. A whole number has no decimals, and a list is written as in Python."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    if isinstance(value, np.ndarray | tuple):
        return str(np.asarray(value, object).tolist())
    return value.decode(errors="backslashreplace") if isinstance(value, bytes) else str(value)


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
    return tuple(sorted(distinct, key=_order))


def _order(name: str) -> tuple[float, str]:
    return (float(name) if re.fullmatch(r"-?[0-9]{1,15}(\.[0-9]+)?", name) else np.inf), name
