"""Folders of IDX files, the format of MNIST and its relatives."""

import dataclasses
import posixpath

import numpy as np

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits
from capskit.data.readers import arrays, binary, labels
from capskit.data.readers.names import SPLIT_WORDS, is_image_name, split_of, uppermost, words_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    """The splits in a folder of `*images*` and `*labels*` files; None if it has no IDX file."""
    names = uppermost([name for name in tree.names if _is_idx(tree, name)])
    if names and not any(map(_role, names)):
        raise CapskitError(
            f"Cannot tell whether {tree.shown(names[0])} holds images or labels. Name the files "
            "like train-images-idx3-ubyte, train-labels-idx1-ubyte and t10k-images-idx3-ubyte."
        )
    splits = {}
    for split in SPLIT_WORDS:
        if members := [name for name in names if split_of(name) == split and _role(name)]:
            splits[split] = _read_split(tree, members, split, reading.told(kind="image"))
            reading = dataclasses.replace(reading, schema=splits[split].schema)
    return splits or None


def _read_split(tree: Tree, names: list[str], split: str, reading: Reading) -> Examples:
    name = binary.one_of(tree, [it for it in names if _role(it) == "images"], f"{split} images")
    shown = tree.shown(name)
    images = arrays.as_examples(binary.read_array(tree, name, _header), shown, reading)
    if not (label_files := [it for it in names if _role(it) == "labels"]):
        return images
    name = binary.one_of(tree, label_files, f"{split} labels")
    values = binary.read_array(tree, name, _header)
    return labels.with_array(images, values, shown, tree.shown(name))


def _role(name: str) -> str | None:
    roles = {"images", "labels"} & {f"{word.removesuffix('s')}s" for word in words_of(name)}
    return roles.pop() if len(roles) == 1 else None


def _is_idx(tree: Tree, name: str) -> bool:
    """If its name says so, damage is an error, and no reason to pass it over."""
    if name.lower().removesuffix(".gz").rstrip("0123456789").endswith((".idx", "ubyte")):
        return True
    has_role = not is_image_name(name) and _role(posixpath.basename(name))
    return bool(has_role) and _is_magic(tree.start_of(name, 4))


def _is_magic(start: bytes) -> bool:
    return len(start) == 4 and start[:2] == b"\0\0" and start[2] in _DTYPES and 0 < start[3] <= 8


def _header(take: binary.Take) -> binary.Layout:
    if not _is_magic(magic := take(4)):
        raise ValueError(f"it starts with {magic!r}, and so is not an IDX file")
    return np.frombuffer(take(4 * magic[3]), ">u4").tolist(), np.dtype(_DTYPES[magic[2]])
