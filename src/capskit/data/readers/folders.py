"""A folder or archive of files, with a folder per class, per split, both or neither."""

import collections
import logging
from pathlib import Path

import torch

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Splits
from capskit.data.readers import data_files, image_files, labels
from capskit.data.readers.file_kinds import DOCUMENTS, FileKind, commonest_kind
from capskit.data.readers.names import SPLIT_WORDS, named_split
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
    if (
        kind is DOCUMENTS
        and not reading.classes
        and (not has_classes or len(names) < 5 * len(listings))
    ):
        names, has_classes = [], False  # they only describe the data
    asked = reading.asked.label_column or reading.asked.input_column
    if listings and (asked or not names or not (has_classes or reading.labels == "unneeded")):
        return data_files.read_folder(tree, listings, reading)
    if listings and has_classes:
        log.warning(
            "The folders give the classes. To use %s, give %s.", listings[0], option("label_column")
        )
    if not names and (photo := next(filter(image_files.is_unread_photo, tree.names), None)):
        raise CapskitError(f"Convert the photos in {tree.root}, such as {photo}, to JPEG first.")
    return _read_files(tree, kind, names, roles, reading) if names else None


def warn_of_others(tree: Tree, kind: FileKind) -> None:
    others = [name for name in tree.names if not kind.has(name)]
    if photos := list(filter(image_files.is_unread_photo, others)):
        log.warning(
            "Skipped photos in formats that capskit does not read (%d): %s. Convert them to JPEG.",
            *(len(photos), first_few(photos, 3)),
        )
    if others := [name for name in others if not image_files.is_unread_photo(name)]:
        log.warning(
            "Skipped files that are not named as %s (%d): %s",
            kind.noun,
            len(others),
            first_few(others, 3),
        )


def _read_files(
    tree: Tree, kind: FileKind, names: list[str], roles: dict[Place, Role], reading: Reading
) -> Splits:
    warn_of_others(tree, kind)
    if outside := [name for name in names if _place(name) not in roles]:
        log.warning(
            "Skipped %s in no split or class (%d): %s",
            kind.noun,
            len(outside),
            first_few(outside, 3),
        )
    names = [name for name in names if _place(name) in roles]
    examples = kind.read(tree, names, reading)
    assert examples.rows is not None
    found = [roles[_place(names[row])] for row in examples.rows.tolist()]
    splits = {}
    for split in SPLIT_WORDS:
        if members := [index for index, role in enumerate(found) if role[0] == split]:
            splits[split] = examples.take(torch.tensor(members))
            if classes := [name for index in members if (name := found[index][1]) is not None]:
                splits[split] = labels.with_names(
                    splits[split], classes, tree.root, from_folders=True
                )
    sizes = [
        f"{len(each):,} {split}" if len(splits) > 1 else f"{len(each):,}"
        for split, each in splits.items()
    ]
    log.info("Read %s %s from %s.", " and ".join(sizes) or "no", kind.noun, tree.root)
    return splits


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
