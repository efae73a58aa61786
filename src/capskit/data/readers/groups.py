"""Groups of examples, such as patients, which must not be split."""

import contextlib
import dataclasses
import logging
import posixpath
import re

import numpy as np

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Examples, Splits
from capskit.data.readers.reading import Reading

log = logging.getLogger(__name__)


def as_asked(splits: Splits, reading: Reading) -> Splits:
    """Finds groups by the pattern, or checks that the reader found their column."""
    if (pattern := reading.asked.group_pattern) is not None:
        splits = {name: _by_pattern(each, pattern) for name, each in splits.items()}
    elif reading.asked.group_column is None and splits["train"].groups is None:
        return splits
    if (groups := splits["train"].groups) is None:
        raise CapskitError(
            f"The training data has no column or array {reading.asked.group_column!r}. For groups "
            f"in the names of files, give {option('group_pattern')}."
        )
    log.info("The training examples are in %s groups.", f"{len(set(groups)):,}")
    for name in sorted(splits.keys() - {"train"}):
        warn_if_shared(splits["train"], splits[name], name, reading)
    return splits


def warn_if_shared(training: Examples, others: Examples, split: str, reading: Reading) -> None:
    if reading.asked.group_pattern is not None and others.groups is None:
        with contextlib.suppress(CapskitError):  # other data need not be named in that way
            others = _by_pattern(others, reading.asked.group_pattern)
    if training.groups is None or others.groups is None:
        return
    if shared := sorted(set(training.groups) & set(others.groups)):
        problem = f"{len(shared)} groups are in both the training and the {split} split"
        listed = first_few(map(repr, shared), 3)
        log.warning("%s, so that score may be too high: %s.", problem, listed)


def _by_pattern(examples: Examples, pattern: str) -> Examples:
    """A group is what the pattern's parentheses match, or else all that it matches."""
    try:
        search = re.compile(pattern).search
    except re.error as error:
        raise CapskitError(f"{option('group_pattern')} is no regular expression: {error}") from None
    if examples.names is None or examples.schema.table.content in ("number", "mixed"):
        raise CapskitError(
            f"These examples have no file names to search. Give {option('group_column')} instead."
        )
    groups = []
    for path in examples.names:
        name = path if "/" in pattern else posixpath.basename(path)
        if not (match := search(name)):
            raise CapskitError(
                f"{option('group_pattern')} finds no group in {name!r}. A pattern sees the folders "
                "too only if it has a slash."
            )
        groups.append("/".join(filter(None, match.groups())) or match[0])
    return dataclasses.replace(examples, groups=np.array(groups, object))
