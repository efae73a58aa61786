"""Arrays by name. The user or their names give their roles: `x`, `y_test`, `train_lengths`."""

import dataclasses
import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, option
from capskit.data.examples import Examples, Splits, unlabelled
from capskit.data.readers import arrays, labels, targets
from capskit.data.readers.account import matching
from capskit.data.readers.names import SPLIT_WORDS, is_identifier_name, split_of
from capskit.data.readers.reading import Reading

log = logging.getLogger(__name__)

_ROLES = {
    "inputs": "x|images?|imgs?|data|inputs?|signals?|volumes?|texts?",
    "labels": "y|labels?|targets?",
    "lengths": "lengths?|lens",
    "azimuth": "angles?|azimuths?",
    "elevation": "elevations?",
    "fold": "folds?",
}
_VIEWS = ("azimuth", "elevation")
_SPLIT = "|".join(word for words in SPLIT_WORDS.values() for word in words)


def read(given: arrays.Arrays, source: object, reading: Reading) -> Splits:
    found = _arrange(
        {key: each for key, each in given.items() if not reading.ignores(key)}, source, reading
    )
    roles = {key: role for each in found.values() for role, key in each.items()}
    unread = {
        key: each.shape
        for key, each in given.items()
        if key not in roles and not reading.ignores(key)
    }
    if list(given) not in (["x"], ["x", "y"]) and not reading.account.columns:
        reading.account.columns |= {
            key: roles.get(key, "not read" if key in unread else "ignored") for key in given
        }
    names, first = {key: f"{key!r} in {source}" for key in given}, next(iter(found.values()))
    examples_last = reading.schema.examples_last if reading.schema else _counts_last(first, given)
    inputs = {names[each["inputs"]]: given[each["inputs"]] for each in found.values()}
    inputs = {
        name: np.moveaxis(each, -1, 0) if examples_last else each for name, each in inputs.items()
    }
    lengths = {names[r["inputs"]]: given[r["lengths"]] for r in found.values() if "lengths" in r}
    splits = {}
    for (split, keys), readable in zip(
        found.items(), arrays.as_examples(inputs, lengths, reading), strict=True
    ):
        everything = dataclasses.replace(
            readable, rows=None, labels=unlabelled(readable.store).labels
        )
        if reading.labels in ("needed", "optional"):
            reading.account.settle_arrays(unread, len(everything), str(source))
        if "labels" in keys and reading.labels != "ignored":
            values, sources = given[keys["labels"]], (names[keys["inputs"]], names[keys["labels"]])
            try:
                everything = with_labels(
                    everything,
                    values if values.shape[:1] == (len(everything),) else values.T,
                    *sources,
                    reading,
                )
            except CapskitError as error:
                if reading.labels != "unneeded":
                    raise
                log.warning("%s Going on without labels.", error)
        marks = {
            role: given[keys[role]].ravel()
            for role in sorted(keys.keys() - {"inputs", "labels", "lengths"})
        }
        for role, each in marks.items():
            if len(each) != len(everything) or (role in _VIEWS and each.dtype.kind not in "iuf"):
                raise CapskitError(
                    f"{names[keys[role]]} needs one {role} for each example. To go on without, "
                    f"give {option('ignore', keys[role])}."
                )
        named = tuple(first.get(role, "") for role in ("inputs", "labels"))
        everything = dataclasses.replace(
            everything,
            schema=reading.schema
            or dataclasses.replace(readable.schema, arrays=named, examples_last=examples_last),
            views={
                axis: torch.from_numpy(marks[axis].astype(np.float32))
                for axis in _VIEWS
                if axis in marks
            },
            groups=marks["group"].astype(str).astype(object) if "group" in marks else None,
            folds=marks["fold"].astype(str).astype(object) if "fold" in marks else None,
            # `predict` calls the examples of an array by their indices.
            names=None if reading.labels == "ignored" else readable.names,
        )
        splits[split] = everything if readable.rows is None else everything.take(readable.rows)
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


def _counts_last(keys: Mapping[str, str], given: arrays.Arrays) -> bool:
    """MATLAB often has the examples along the last axis, as their labels then show."""
    shape = given[keys["inputs"]].shape
    counts = given[keys["labels"]].shape if "labels" in keys else shape[:1]
    return len(shape) > 1 and shape[0] not in counts and shape[-1] in counts


def role_by_name(key: str) -> str:
    word = re.sub(f"^({_SPLIT})|({_SPLIT})$", "", re.sub(r"[-_. ]", "", key.lower()))
    usual = "group" if is_identifier_name(word) or is_identifier_name(key) else ""
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, word)), usual)


def _arrange(given: arrays.Arrays, source: object, reading: Reading) -> dict[str, dict[str, str]]:
    """By split, the key of each role. A key is a role and perhaps a split, in either order."""
    asked, keys = reading.asked, list(given)
    told = {"inputs": asked.input_column, "labels": asked.label_column, "group": asked.group_column}
    roles: dict[str, str] = {}
    for role, names in told.items():
        for name in np.ravel(names or []).tolist():
            parts = [name] if name in given else name.split(",")
            roles |= {keys[at]: role for part in parts for at in matching(part.strip(), keys)}
        if names and role not in roles.values() and (role != "group" or not reading.schema):
            raise _unclear(f"{source} has no array {names!r}", given)
    saved = (
        dict(zip(reading.schema.arrays, ("inputs", "labels"), strict=False))
        if reading.schema
        else {}
    )
    for key in (key for key in keys if key not in roles):
        role = saved.get(key) or role_by_name(key)
        roles |= {key: role} if role and not told.get(role) else {}
    # Other names do no harm where only one array can be meant.
    others = [key for key in keys if key not in roles and given[key].size > 1]
    if (
        "inputs" not in roles.values()
        and len(wide := [it for it in others if given[it].squeeze().ndim > 1]) == 1
    ):
        roles[wide[0]] = "inputs"
        others.remove(wide[0])
    sides = {side for key in roles if roles[key] == "inputs" for side in given[key].shape}
    if "labels" not in roles.values() and len(others) == 1 and given[others[0]].size in sides:
        roles[others[0]] = "labels"
    found: dict[str, dict[str, str]] = {}
    for key, role in roles.items():
        named = re.search(f"^({_SPLIT})|({_SPLIT})$", key.lower())
        if (
            first := found.setdefault(split_of(named[0] if named else ""), {}).setdefault(role, key)
        ) != key:
            raise _unclear(f"Both {first!r} and {key!r} in {source} seem to be {role}", given)
    for split in (
        split for split, each in (found or {"train": {}}).items() if "inputs" not in each
    ):
        raise _unclear(f"Cannot tell the {split} inputs in {source}", given)
    return dict(sorted(found.items(), key=lambda item: item[0] != "train"))


def _unclear(problem: str, given: arrays.Arrays) -> CapskitError:
    listed = ", ".join(f"{key!r} {each.shape}" for key, each in given.items()) or "nothing"
    return CapskitError(
        f"{problem}. It holds {listed}. Name the arrays with {option('input_column')} and "
        f"{option('label_column')}, or call them x and y, or x_train, y_train, x_test and y_test."
    )
