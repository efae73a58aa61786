"""Arrays whose names say their role and split: `x`, `y_test`, `train_lengths`."""

import dataclasses
import itertools
import logging
import re
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, first_few
from capskit.data.examples import Examples, Splits, unlabelled
from capskit.data.readers import arrays, labels, targets
from capskit.data.readers.names import SPLIT_WORDS, split_of
from capskit.data.readers.reading import Reading

log = logging.getLogger(__name__)

HOW = "Name the arrays x and y, or x_train, y_train, x_test and y_test."
_ROLES = {
    "inputs": "x|images?|imgs?|data|inputs?|signals?|volumes?|texts?",
    "labels": "y|labels?|targets?",
    "lengths": "lengths?|lens",
    "azimuth": "angles?|azimuths?",
    "elevation": "elevations?",
}
_SPLIT = "|".join(word for words in SPLIT_WORDS.values() for word in words)


def read(
    keys: Sequence[str], load: Callable[[str], NDArray[Any]], source: object, reading: Reading
) -> Splits:
    found = _arrange([key for key in keys if key != reading.asked.group_column], source)
    names = {key: f"{key!r} in {source}" for key in keys}
    inputs = {names[roles["inputs"]]: load(roles["inputs"]) for roles in found.values()}
    lengths = {names[r["inputs"]]: load(r["lengths"]) for r in found.values() if "lengths" in r}
    splits = {}
    for (split, roles), readable in zip(
        found.items(), arrays.as_examples(inputs, lengths, reading), strict=True
    ):
        everything, views = unlabelled(readable.store), {}
        if "labels" in roles and reading.labels != "ignored":
            sources = names[roles["inputs"]], names[roles["labels"]]
            try:
                everything = with_labels(everything, load(roles["labels"]), *sources, reading)
            except CapskitError as error:
                if reading.labels != "unneeded":
                    raise
                log.warning("%s Going on without labels.", error)
        for axis in roles.keys() & {"azimuth", "elevation"}:
            degrees = load(roles[axis])
            if degrees.size == len(everything) and degrees.dtype.kind in "iuf":
                views[axis] = torch.from_numpy(degrees.astype(np.float32).ravel())
            else:
                log.warning(
                    "Skipped %s: it does not hold one number per image.", names[roles[axis]]
                )
        if split == "train" and reading.asked.group_column in keys:
            groups = load(str(reading.asked.group_column)).astype(str).astype(object).ravel()
            if len(groups) != len(everything):
                raise CapskitError(
                    f"{names[str(reading.asked.group_column)]} needs a group for each example."
                )
            everything = dataclasses.replace(everything, groups=groups)
        everything = dataclasses.replace(
            everything,
            kind=readable.kind,
            words=readable.words,
            schema=readable.schema,
            views=dict(sorted(views.items())),
        )
        usable = everything if readable.rows is None else everything.take(readable.rows)
        # `predict` calls the examples of an array by their indices.
        shown = None if reading.labels == "ignored" else readable.names
        splits[split] = dataclasses.replace(usable, names=shown)
    if any(each.multi_label for each in splits.values()):  # a small split may have one label apiece
        splits = {
            split: each.relabelled(each.classes, multi_label=True) if each.classes else each
            for split, each in splits.items()
        }
    return splits


def with_labels(
    examples: Examples, given: NDArray[Any], inputs_name: str, name: str, reading: Reading
) -> Examples:
    if reading.regression:
        return targets.with_values(examples, given, name)
    return labels.with_array(examples, given, inputs_name, name)


def _arrange(keys: Sequence[str], source: object) -> dict[str, dict[str, str]]:
    """The key of each role in each split. A key is a role and perhaps a split, in either order."""
    found: dict[str, dict[str, str]] = {}
    for key, (role, spellings) in itertools.product(keys, _ROLES.items()):
        pattern = f"({_SPLIT})?(?:{spellings})({_SPLIT})?"
        if match := re.fullmatch(pattern, re.sub(r"[-_. ]", "", key.lower())):
            split = split_of(match[1] or match[2] or "")
            if (first := found.setdefault(split, {}).setdefault(role, key)) != key:
                raise CapskitError(
                    f"Both {first!r} and {key!r} in {source} seem to be {role}. {HOW}"
                )
    for split, roles in (found or {"train": {}}).items():
        if "inputs" not in roles:
            holds = first_few(map(repr, keys)) or "nothing"
            raise CapskitError(f"{source} has no {split} inputs; it holds {holds}. {HOW}")
    used = {key for roles in found.values() for key in roles.values()}
    if others := [repr(key) for key in keys if key not in used]:
        log.info("Not used from %s: %s.", source, first_few(others))
    return dict(sorted(found.items(), key=lambda item: item[0] != "train"))
