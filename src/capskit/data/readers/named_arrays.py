"""Arrays by name. The user or their names give their roles: `x`, `y_test`, `train_lengths`."""

import dataclasses
import logging
import re

import numpy as np
import torch

from capskit.core.errors import CapskitError, option
from capskit.data.examples import Examples, Splits, unlabelled
from capskit.data.readers import arrays, labels, steps, targets
from capskit.data.readers.account import matching
from capskit.data.readers.names import SPLIT_WORDS, is_identifier_name, split_of
from capskit.data.readers.reading import Reading
from capskit.data.recordings import Recordings

log = logging.getLogger(__name__)

_ROLES = {
    "inputs": "x|images?|imgs?|data|inputs?|signals?|volumes?|texts?",
    "labels": "y|labels?|targets?|masks?",
    "lengths": "lengths?|lens",
    "azimuth": "angles?|azimuths?",
    "elevation": "elevations?",
    "fold": "folds?",
}
_VIEWS = ("azimuth", "elevation")
_SPLIT_WORD = "|".join(sorted(set().union(*SPLIT_WORDS.values()), reverse=True))  # longest first
_SPLIT = f"^({_SPLIT_WORD})|({_SPLIT_WORD})$"

Arrays = dict[str, np.ndarray]
Keys = dict[str, str]  # of one split's arrays, by their roles


def read(given: Arrays, source: object, reading: Reading) -> Splits:
    used = {key: array for key, array in given.items() if not reading.ignores(key)}
    roles = _roles(used, source, reading)
    unread = {key: array.shape for key, array in used.items() if key not in roles}
    if not (reading.account.columns or list(given) in (["x"], ["x", "y"])):
        reading.account.columns |= dict.fromkeys(given, "ignored")
        reading.account.columns |= dict.fromkeys(unread, "not read") | roles
    splits: Splits = {}
    for split, keys in _by_split(roles, used, source).items():
        examples = splits[split] = _read_split(keys, used, source, reading)
        if reading.labels in ("needed", "optional"):
            shape = used[keys["inputs"]].shape
            count = max(shape) if isinstance(examples, Recordings) else len(examples.store)
            reading.account.settle_arrays(unread, shape, count, str(source))
        if examples.kind == "raster":
            reading = reading.after(examples)
        else:
            reading = dataclasses.replace(reading.told(kind=examples.kind), schema=examples.schema)
    if any(each.multi_label for each in splits.values()):  # a small split may have one label apiece
        labelled = {split: each for split, each in splits.items() if each.classes}
        splits |= {split: each.relabelled(each.classes, True) for split, each in labelled.items()}
    return splits


def _read_split(keys: Keys, given: Arrays, source: object, reading: Reading) -> Examples:
    found = {role: given[key] for role, key in keys.items()}
    shown = {role: f"{key!r} in {source}" for role, key in keys.items()}
    inputs, name = found["inputs"], shown["inputs"]
    if "labels" in found and reading.labels != "ignored":
        from capskit.data.readers.masks import assembly  # which reads files of arrays in its turn

        if assembly.are_masks(inputs, found["labels"], reading):
            return assembly.read_arrays(inputs, found["labels"], name, reading)
    # MATLAB often has the examples along the last axis, as their labels then show.
    counts = set(found.get("labels", inputs).shape)
    last = counts.isdisjoint(inputs.shape[:1]) and not counts.isdisjoint(inputs.shape[-1:])
    last = reading.schema.examples_last if reading.schema else last
    inputs = np.moveaxis(inputs, -1, 0) if last else inputs
    if steps.is_one_recording(inputs, reading):
        recordings = steps.of_arrays(
            inputs, found.get("labels"), found.get("group"), str(source), reading
        )
        examples = steps.as_splits(recordings, source, reading)["train"]
        schema = dataclasses.replace(
            examples.schema, arrays=(keys["inputs"], keys.get("labels", ""))
        )
        return dataclasses.replace(examples, schema=reading.schema or schema)
    examples = arrays.as_examples(inputs, name, reading, found.get("lengths"))
    count = len(examples.store)
    if "labels" in found:
        values = found["labels"] if found["labels"].shape[:1] == (count,) else found["labels"].T
        examples = with_labels(examples, values, name, shown["labels"], reading)
    rows = np.arange(count) if examples.rows is None else examples.rows.numpy()
    marks = {}
    for role in sorted(keys.keys() - {"inputs", "labels", "lengths"}):
        if found[role].size != count or (role in _VIEWS and found[role].dtype.kind not in "iuf"):
            raise CapskitError(
                f"{shown[role]} needs one {role} for each example. To go on without, give "
                f"{option('ignore', keys[role])}."
            )
        marks[role] = found[role].ravel()[rows]
    names = keys["inputs"], keys.get("labels", "")
    schema = dataclasses.replace(examples.schema, arrays=names, examples_last=last)
    return dataclasses.replace(
        examples,
        schema=reading.schema or schema,
        views={it: torch.from_numpy(marks[it].astype(np.float32)) for it in _VIEWS if it in marks},
        groups=marks["group"].astype(str).astype(object) if "group" in marks else None,
        folds=marks["fold"].astype(str).astype(object) if "fold" in marks else None,
    )


def with_labels(
    examples: Examples, given: object, inputs_name: str, name: str, reading: Reading
) -> Examples:
    """`given` has an entry for each row of the store, readable or not; or is None."""
    if given is None or reading.labels == "ignored":
        return examples
    whole = unlabelled(examples.store)
    try:
        if reading.regression:
            whole = targets.with_values(whole, arrays.as_array(given), name)
        else:
            whole = labels.with_array(whole, arrays.as_array(given), inputs_name, name)
    except CapskitError as error:
        if reading.labels != "unneeded":
            raise
        log.warning("%s Going on without labels.", error)
    own = whole if examples.rows is None else whole.take(examples.rows)
    return examples.labelled(own.labels, own.classes, own.objective)


def role_by_name(key: str) -> str:
    word = re.sub(_SPLIT, "", re.sub(r"[-_. ]", "", key.lower()))
    usual = "group" if is_identifier_name(word) or is_identifier_name(key) else ""
    return next((role for role, names in _ROLES.items() if re.fullmatch(names, word)), usual)


def _roles(given: Arrays, source: object, reading: Reading) -> dict[str, str]:
    """By key: as told, as in the training data, or by its name."""
    asked, keys = reading.asked, list(given)
    told = {"inputs": asked.input_column, "labels": asked.label_column, "group": asked.group_column}
    roles = {key: role for key in keys if (role := role_by_name(key))}
    unmasked = {key: role for key, role in roles.items() if "mask" not in key.lower()}
    if "labels" in unmasked.values() and not reading.needs_masks:  # a mask may mark padding
        roles = unmasked
    for key in (key for key in roles if roles[key] == "group"):
        roles[key] = "group" if len(np.unique(given[key])) < given[key].size else "identifier"
    saved = zip(reading.schema.arrays if reading.schema else (), ("inputs", "labels"), strict=False)
    roles |= {key: role for key, role in saved if key in given}
    roles = {key: role for key, role in roles.items() if not told.get(role)}
    for role, names in told.items():
        for name in np.ravel(names or []).tolist():
            parts = [name] if name in given else name.split(",")
            roles |= {keys[at]: role for part in parts for at in matching(part.strip(), keys)}
        if names and role not in roles.values() and (role != "group" or not reading.schema):
            raise _unclear(f"{source} has no array {names!r}", given)
    # Other names do no harm where only one array can be meant.
    wide = [key for key in keys if key not in roles and given[key].squeeze().ndim > 1]
    if "inputs" not in roles.values() and len(wide) == 1:
        roles[wide[0]] = "inputs"
    others = [key for key in keys if key not in roles and given[key].size > 1]
    sides = {side for key in roles if roles[key] == "inputs" for side in given[key].shape}
    if "labels" not in roles.values() and len(others) == 1 and given[others[0]].size in sides:
        roles[others[0]] = "labels"
    return roles


def _by_split(roles: dict[str, str], given: Arrays, source: object) -> dict[str, Keys]:
    """The training split comes first. A split's name may stand before or after the role's."""
    found: dict[str, Keys] = {} if roles else {"train": {}}
    for key, role in (each for each in roles.items() if each[1] != "identifier"):
        named = re.search(_SPLIT, key.lower())
        keys = found.setdefault(split_of(named[0] if named else ""), {})
        if keys.setdefault(role, key) != key:
            raise _unclear(f"Both {keys[role]!r} and {key!r} in {source} seem to be {role}", given)
    for split, keys in found.items():
        if "inputs" not in keys:
            raise _unclear(f"Cannot tell the {split} inputs in {source}", given)
    return dict(sorted(found.items(), key=lambda item: item[0] != "train"))


def _unclear(problem: str, given: Arrays) -> CapskitError:
    listed = ", ".join(f"{key!r} {each.shape}" for key, each in given.items()) or "nothing"
    return CapskitError(
        f"{problem}. It holds {listed}. Name the arrays with {option('input_column')} and "
        f"{option('label_column')}, or call them x and y, or x_train, y_train, x_test and y_test."
    )
