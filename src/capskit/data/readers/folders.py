"""A folder or archive of files, with a folder per class, per split, both or neither."""

import collections
import logging
from collections.abc import Iterable
from pathlib import Path

import torch

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Splits
from capskit.data.readers import data_files, labels, split_lists
from capskit.data.readers.file_kinds import DOCUMENTS, FileKind, commonest_kind
from capskit.data.readers.names import SPLIT_WORDS, is_unread_photo, named_split
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

Place = tuple[str, ...]  # the folders above a file
Role = tuple[str, str | None]  # a split, and a class


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    kind, listings = commonest_kind(tree.names, reading), data_files.among(tree.names)
    names = list(filter(kind.has, tree.names))
    roles = _roles({_place(name) for name in names}, set(reading.classes), tree.root)
    has_classes = any(label is not None for _, label in roles.values())
    only_describe = not has_classes or len(names) < 5 * len(listings)
    if kind is DOCUMENTS and not reading.classes and only_describe:
        names, has_classes = [], False
    asked = reading.asked.label_column or reading.asked.input_column
    if listings and (asked or not names or not (has_classes or reading.labels == "unneeded")):
        return data_files.read_folder(tree, listings, reading)
    if (photo := next(filter(is_unread_photo, tree.names), None)) and not reading.asked.skip_bad:
        raise CapskitError(
            f"Convert the photos in {tree.root}, such as {photo}, to JPEG first, or leave them out "
            f"with {option('ignore')}."
        )
    placed = {name: roles[_place(name)] for name in names if _place(name) in roles}
    if listed := split_lists.splits_of(tree, placed, reading):
        placed = {
            name: (listed[name], label) for name, (_, label) in placed.items() if name in listed
        }
    if not (names := list(placed)):
        return None
    examples, splits = kind.read(tree, names, reading), {}
    assert examples.rows is not None
    found = [placed[names[row]] for row in examples.rows.tolist()]
    for split in SPLIT_WORDS:
        if members := [index for index, role in enumerate(found) if role[0] == split]:
            splits[split] = examples.take(torch.tensor(members))
            if classes := [name for index in members if (name := found[index][1]) is not None]:
                splits[split] = labels.with_names(
                    splits[split], classes, tree.root, from_folders=True
                )
    sizes = [
        f"{len(it):,} {split if len(splits) > 1 else ''}".strip() for split, it in splits.items()
    ]
    log.info("Read %s %s from %s.", " and ".join(sizes) or "no", kind.noun, tree.root)
    return splits


def classes_of(names: Iterable[str], source: Path) -> list[str]:
    """Those that the folders of these files stand for."""
    roles = _roles(set(map(_place, names)), set(), source)
    return sorted({label for _, label in roles.values() if label is not None})


def warn_of_others(tree: Tree, kind: FileKind) -> None:
    if others := [name for name in tree.names if not kind.has(name)]:
        log.warning(
            "Skipped files that are no %s (%d): %s", kind.noun, len(others), first_few(others, 3)
        )


def _place(name: str) -> Place:
    return tuple(name.split("/")[:-1])


def _roles(places: set[Place], known: set[str], source: Path) -> dict[Place, Role]:
    """The split and class of each folder that has any."""
    below = {place: place for place in places}
    # Archives wrap their content in a folder, and a stray picture may lie beside it.
    while len(tops := _tops(below)) == 1 and max(map(len, below.values())) > 1:
        if () in below.values() and named_split(*tops):
            break
        below = {place: rest[1:] for place, rest in below.items() if rest}
    seconds = {rest[1] for rest in below.values() if len(rest) > 1}
    if len(seconds) > 1 and all(map(named_split, seconds)) and not all(map(named_split, tops)):
        below = {place: (rest[1], rest[0]) for place, rest in below.items() if len(rest) > 1}
        tops = seconds
    # A class may be called "train" too; but then its sisters are no splits, and it has no classes.
    pairs = {rest[:2] for rest in below.values() if len(rest) > 1}
    branches = collections.Counter(top for top, _ in pairs)
    several_splits = len(set(map(named_split, tops)) - {None}) > 1
    nested = {top for top, count in branches.items() if count > 1 or several_splits}
    if not (tops and all(map(named_split, tops))) and "train" not in map(named_split, nested):
        if len(seconds) > 1 and len(tops) > 1 and len(pairs) == len(tops) * len(seconds):
            log.warning(
                "Taking %s as the classes, though each has the same folders: %s.",
                *(first_few(sorted(tops), 3), first_few(sorted(seconds), 3)),
            )
        return {place: ("train", label) for place, label in _classes(below, known).items()}
    roles: dict[Place, Role] = {}
    for split in SPLIT_WORDS:
        folders = sorted(top for top in tops if named_split(top) == split)
        if len(folders) > 1:
            raise CapskitError(
                f"{source} has several {split} folders: {first_few(folders)}. Keep one."
            )
        inside = {
            place: rest[1:] for place, rest in below.items() if list(rest[:1]) == folders != []
        }
        known = known | {label for _, label in roles.values() if label is not None}
        split = split if len(tops) > 1 else "train"
        roles |= {place: (split, label) for place, label in _classes(inside, known).items()}
    return roles


def _classes(below: dict[Place, Place], known: set[str]) -> dict[Place, str | None]:
    while len(tops := _tops(below)) == 1 and not tops & known and max(map(len, below.values())) > 1:
        below = {place: rest[1:] for place, rest in below.items()}
    nested = {rest[:2] for rest in below.values() if len(rest) > 1 and rest[1] in tops}
    for top, count in collections.Counter(top for top, _ in nested).items():
        if count == len(tops) - 1 > 1:
            log.warning("The folder %r counts as a class, but seems to hold the others again.", top)
    if len(tops) > 1 or tops & known:
        return {place: rest[0] for place, rest in below.items() if rest}
    return dict.fromkeys(below)


def _tops(below: dict[Place, Place]) -> set[str]:
    return {rest[0] for rest in below.values() if rest}
