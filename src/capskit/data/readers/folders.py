"""A folder or archive of files, with a folder per class, per split, both or neither."""

import collections
import logging
import posixpath
import re
from collections.abc import Iterable
from pathlib import Path

import torch

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Splits
from capskit.data.readers import array_files, data_files, labels, recording_files, split_lists
from capskit.data.readers.file_kinds import DOCUMENTS, FileKind, commonest_kind
from capskit.data.readers.named_arrays import role_by_name
from capskit.data.readers.names import (
    MASK,
    SPLIT_WORDS,
    is_recording_name,
    is_unread_photo,
    named_split,
    stem_of,
    uppermost,
)
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

Below = dict[str, tuple[str, ...]]  # by file, the folders above it that have no meaning yet
Role = tuple[str, str | None]  # a split, and a class


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    kind, listings = commonest_kind(tree.names, reading), data_files.among(tree.names)
    stems = {posixpath.splitext(name)[0] for name in tree.names}
    # Masks are no examples. They are left over, for the account to find.
    masks = {name for name in tree.names if (mask := MASK.fullmatch(name)) and mask[1] in stems}
    roles = _roles(
        (it for it in tree.names if kind.has(it) and it not in masks),
        set(reading.classes),
        tree.root,
    )
    has_classes = any(label is not None for _, label in roles.values())
    only_describe = not has_classes or len(roles) < 5 * len(listings)
    if kind is DOCUMENTS and not reading.classes and only_describe:
        roles = {}
    suffice = roles and (has_classes or reading.labels == "unneeded")
    if listings and (reading.asked.names_columns or not suffice):
        return _read_data_files(tree, listings, reading, lists_files=bool(roles))
    if (photo := next(filter(is_unread_photo, tree.names), None)) and not reading.asked.skip_bad:
        raise CapskitError(
            f"Convert the photos in {tree.root}, such as {photo}, to JPEG first, or leave them out "
            f"with {option('ignore')}."
        )
    if listed := split_lists.splits_of(tree, roles, reading):
        roles = {name: (listed[name], roles[name][1]) for name in roles if name in listed}
    return _read(tree, kind, roles, reading) if roles else None


def _read_data_files(tree: Tree, names: list[str], reading: Reading, lists_files: bool) -> Splits:
    """To be cut into windows, they are one recording each, unless they hold or list many."""
    roles = _roles(filter(is_recording_name, names), set(reading.classes), tree.root)
    has_classes = any(label is not None for _, label in roles.values())
    if not lists_files and (
        listings := [it for it in uppermost(names)[:3] if _lists_recordings(tree, it)]
    ):
        return data_files.read_folder(tree, listings, reading)
    if reading.cuts_windows and not lists_files:
        are_split_files = all(named_split(stem_of(name)) for name in names) and len(names) <= 3
        has_label_file = any(role_by_name(stem_of(name)) == "labels" for name in names)
        if roles and (has_classes or not (len(names) == 1 or are_split_files or has_label_file)):
            return recording_files.read_with_roles(tree, roles, reading)
    try:
        return data_files.read_folder(tree, names, reading)
    except CapskitError as error:
        if not has_classes or reading.cuts_windows or reading.schema:
            raise
        raise CapskitError(
            f"{error} If each file is a recording of its folder's class, give the steps to learn "
            f"from at a time, as in {option('window', 1024)}."
        ) from error


def _lists_recordings(tree: Tree, name: str) -> bool:
    cells = re.split(r"[\r\n,;\t\"]", tree.peek(name).decode(errors="replace"))
    return not name.lower().endswith(array_files.SUFFIXES) and any(map(is_recording_name, cells))


def _read(tree: Tree, kind: FileKind, roles: dict[str, Role], reading: Reading) -> Splits:
    names = sorted(roles)
    examples = kind.read(tree, names, reading)
    assert examples.rows is not None
    found = [roles[names[row]] for row in examples.rows.tolist()]
    splits = {}
    for split in SPLIT_WORDS:
        if members := [index for index, role in enumerate(found) if role[0] == split]:
            some = examples.take(torch.tensor(members))
            if classes := [name for index in members if (name := found[index][1]) is not None]:
                some = labels.with_names(some, classes, tree.root, from_folders=True)
            splits[split] = some
    sizes = " and ".join(f"{len(each):,} {split}" for split, each in splits.items())
    count = sizes if len(splits) > 1 else f"{len(found):,}"
    log.info("Read %s %s from %s.", count, kind.noun, tree.root)
    return splits


def classes_of(names: Iterable[str], source: Path) -> list[str]:
    """Those that the folders of these files stand for."""
    return sorted({label for _, label in _roles(names, set(), source).values() if label})


def _roles(names: Iterable[str], known: set[str], source: Path) -> dict[str, Role]:
    """The split and class of each file that has any."""
    below = {name: tuple(name.split("/")[:-1]) for name in names}
    # Archives wrap their content in a folder, and a stray picture may lie beside it.
    while _is_wrapped(below) and not (() in below.values() and named_split(*_tops(below))):
        below = {name: rest[1:] for name, rest in below.items() if rest}
    seconds = {rest[1] for rest in below.values() if len(rest) > 1}
    if len(seconds) > 1 and _are_splits(seconds) and not _are_splits(_tops(below)):
        below = {name: (rest[1], rest[0]) for name, rest in below.items() if len(rest) > 1}
    if not _starts_with_splits(below):
        return {name: ("train", label) for name, label in _classes(below, known).items()}
    roles: dict[str, Role] = {}
    tops = _tops(below)
    for split in SPLIT_WORDS:
        if len(folders := sorted(top for top in tops if named_split(top) == split)) > 1:
            raise CapskitError(f"{source} has several {split} folders: {first_few(folders)}.")
        inside = {name: rest[1:] for name, rest in below.items() if rest and rest[0] in folders}
        classes = _classes(inside, known)
        known = known | set(filter(None, classes.values()))
        roles |= {name: (split if len(tops) > 1 else "train", it) for name, it in classes.items()}
    return roles


def _starts_with_splits(below: Below) -> bool:
    """A class may be called "train" too, but its sisters are no splits, and it has no classes."""
    tops = _tops(below)
    pairs = {rest[:2] for rest in below.values() if len(rest) > 1}
    in_train = sum(named_split(top) == "train" for top, _ in pairs)
    several_splits = len(set(map(named_split, tops)) - {None}) > 1
    return _are_splits(tops) or in_train > (0 if several_splits else 1)


def _classes(below: Below, known: set[str]) -> dict[str, str | None]:
    while _is_wrapped(below) and not _tops(below) & known:
        below = {name: rest[1:] for name, rest in below.items()}
    tops = _tops(below)
    nested = {rest[:2] for rest in below.values() if len(rest) > 1 and rest[1] in tops}
    for top, count in collections.Counter(top for top, _ in nested).items():
        if count == len(tops) - 1 > 1:
            log.warning("The folder %r counts as a class, but seems to hold the others again.", top)
    if len(tops) > 1 or tops & known:
        return {name: rest[0] for name, rest in below.items() if rest}
    return dict.fromkeys(below)


def _tops(below: Below) -> set[str]:
    return {rest[0] for rest in below.values() if rest}


def _is_wrapped(below: Below) -> bool:
    return len(_tops(below)) == 1 and max(map(len, below.values())) > 1


def _are_splits(folders: set[str]) -> bool:
    return bool(folders) and all(map(named_split, folders))
