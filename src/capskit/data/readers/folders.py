"""A folder or zip of pictures, with a folder per class, per split, both or neither."""

import collections
import logging
from pathlib import Path, PurePosixPath

import torch

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Splits
from capskit.data.readers import image_files, labels
from capskit.data.readers.names import SPLIT_WORDS, named_split
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import sheets, tables
from capskit.data.readers.tree import Tree, is_tree, open_tree

log = logging.getLogger(__name__)

Place = tuple[str, ...]  # the folders above a picture
Role = tuple[str, str | None]  # a split, and a class


def read_tree(path: Path, reading: Reading) -> Splits | None:
    if not is_tree(path):
        return None
    with open_tree(path) as tree:
        pictures = list(filter(image_files.is_image_name, tree.names))
        roles = _roles({_place(name) for name in pictures}, set(reading.classes), path)
        has_classes = any(label is not None for _, label in roles.values())
        listings = [name for name in tree.names if sheets.is_table_name(name)]
        asked = reading.label_column or reading.input_column
        if listings and (
            asked or not pictures or not (has_classes or reading.labels == "unneeded")
        ):
            return _read_listings(tree, listings, reading)
        if listings and has_classes:
            log.warning(
                f"The folders give the classes. To use %s, give {option('label_column')}.",
                listings[0],
            )
        if not pictures and (photo := next(filter(image_files.is_unread_photo, tree.names), None)):
            raise CapskitError(f"Convert the photos in {path}, such as {photo}, to JPEG first.")
        return _read_pictures(tree, pictures, roles, reading) if pictures else None


def warn_of_others(tree: Tree) -> None:
    others = [name for name in tree.names if not image_files.is_image_name(name)]
    if photos := list(filter(image_files.is_unread_photo, others)):
        log.warning(
            "Skipped photos in formats that capskit does not read (%d): %s. Convert them to JPEG.",
            *(len(photos), first_few(photos, 3)),
        )
    if others := [name for name in others if not image_files.is_unread_photo(name)]:
        log.warning(
            "Skipped what is not named as an image (%d): %s", len(others), first_few(others, 3)
        )


def _read_pictures(
    tree: Tree, pictures: list[str], roles: dict[Place, Role], reading: Reading
) -> Splits:
    warn_of_others(tree)
    if outside := [name for name in pictures if _place(name) not in roles]:
        log.warning(
            "Skipped images in no split or class (%d): %s", len(outside), first_few(outside, 3)
        )
    pictures = [name for name in pictures if _place(name) in roles]
    examples = image_files.read_files(tree, pictures, reading)
    assert examples.rows is not None
    found = [roles[_place(pictures[row])] for row in examples.rows.tolist()]
    splits = {}
    for split in SPLIT_WORDS:
        if members := [index for index, role in enumerate(found) if role[0] == split]:
            splits[split] = examples.take(torch.tensor(members))
            if names := [name for index in members if (name := found[index][1]) is not None]:
                splits[split] = labels.with_names(splits[split], names, tree.root)
    sizes = ", ".join(
        f"{len(each):,}" + f" {split}" * (len(splits) > 1) for split, each in splits.items()
    )
    log.info("Read the images in %s: %s.", tree.root, sizes or "none")
    return splits


def _read_listings(tree: Tree, listings: list[str], reading: Reading) -> Splits:
    """The uppermost tables: the only one, or one for each split that their names speak of."""
    listings = [name for name in listings if "submission" not in name.lower()] or listings
    depth = min(name.count("/") for name in listings)
    listings = [name for name in listings if name.count("/") == depth]
    by_split = collections.defaultdict(list)
    for name in listings:
        by_split[named_split(PurePosixPath(name).name) or named_split(name)].append(name)
    if len(listings) == 1:
        return tables.read_in(tree, listings[0], reading)
    if "train" not in by_split or any(len(by_split.get(split, ())) > 1 for split in SPLIT_WORDS):
        raise CapskitError(
            f"{tree.root} has several tables: {first_few(listings)}. "
            + "Unzip it. " * tree.root.is_file()
            + f"Give one, and another with {option('test')}."
        )
    if unused := by_split.pop(None, None):
        log.info("Not used from %s: %s.", tree.root, first_few(unused))
    return tables.read_alike(
        tree, {str(split): name for split, [name] in by_split.items()}, reading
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
