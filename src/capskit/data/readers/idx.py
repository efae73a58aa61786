"""Folders of IDX files, the format of MNIST and its relatives."""

import dataclasses
import logging
import re
from pathlib import Path

import numpy as np

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits
from capskit.data.readers import arrays, binary, labels
from capskit.data.readers.names import split_of, words_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_ROLES = {"images": {"image", "images"}, "labels": {"label", "labels"}}
_NAMED_AS_IDX = re.compile(r"idx\d*([-_.]\w+)?(\.gz)?$|ubyte(\.gz)?$", re.IGNORECASE)


def read_pair(images_path: Path, labels_path: Path | None, reading: Reading) -> Examples:
    reading = reading.told(kind="image")
    array = binary.read_array(images_path, _header)
    images = arrays.as_examples(array, str(images_path), reading)
    if labels_path is None:
        return images
    found = binary.read_array(labels_path, _header)
    return labels.with_array(images, found, str(images_path), str(labels_path))


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    """The splits in a folder of `*images*` and `*labels*` files; None if it has no IDX file."""
    found: dict[str, dict[str, list[Path]]] = {}
    folder, unnamed = tree.root, []
    for path in binary.files_below(tree, _looks_like_idx):
        name = str(path.relative_to(folder))
        split = split_of(name)
        roles = [role for role, words in _ROLES.items() if words & set(words_of(name))]
        if len(roles) == 1:
            found.setdefault(split, {role: [] for role in _ROLES})[roles[0]].append(path)
        else:
            unnamed.append(path)
    if unnamed and not found:
        raise CapskitError(
            f"Cannot tell whether {unnamed[0]} holds images or labels. Name the files like "
            "train-images-idx3-ubyte, train-labels-idx1-ubyte, t10k-images-idx3-ubyte and so on."
        )
    for path in unnamed:
        log.warning("Skipped %s: its name says neither 'images' nor 'labels'.", path)
    splits = {}
    for split, paths in sorted(found.items(), key=lambda item: item[0] != "train"):
        images = _only(paths["images"], split, "images", folder)
        labels_path = _only(paths["labels"], split, "labels", folder) if paths["labels"] else None
        splits[split] = read_pair(images, labels_path, reading)
        reading = dataclasses.replace(reading, schema=splits[split].schema)
    return splits or None


def _is_magic(start: bytes) -> bool:
    return len(start) == 4 and start[:2] == b"\0\0" and start[2] in _DTYPES and 0 < start[3] <= 8


def _header(path: Path, take: binary.Take) -> binary.Layout:
    if not _is_magic(magic := take(4)):
        raise CapskitError(f"{path} is not an IDX file: it starts with {magic!r}.")
    return np.frombuffer(take(4 * magic[3]), ">u4").tolist(), np.dtype(_DTYPES[magic[2]])


def _looks_like_idx(path: Path) -> bool:
    if _NAMED_AS_IDX.search(path.name):  # then damage is an error, not a reason to skip it
        return True
    try:
        with binary.open_unpacked(path) as file:
            return _is_magic(file.read(4))
    except (*binary.DAMAGE, OSError):
        return False


def _only(paths: list[Path], split: str, role: str, folder: Path) -> Path:
    """The one file for a role. A packed file and its unpacked copy count as one."""
    if not paths:
        raise CapskitError(f"{folder} has no {split} {role}; add that IDX file.")
    if len({re.sub(r"\.gz$|[^a-z0-9]", "", path.name.lower()) for path in paths}) > 1 or (
        len({path.parent for path in paths}) > 1
    ):
        names = ", ".join(str(path.relative_to(folder)) for path in paths)
        raise CapskitError(
            f"{folder} has several sets of {split} {role}: {names}. Give each set its own folder."
        )
    return paths[0]
