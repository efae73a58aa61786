"""Text files, such as train.txt or testing_list.txt, that list the examples of a split."""

import posixpath
import re
from collections.abc import Iterable

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.readers import text_files
from capskit.data.readers.file_index import FileIndex, only
from capskit.data.readers.names import SPLIT_WORDS, named_split, words_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree


def splits_of(tree: Tree, examples: Iterable[str], reading: Reading) -> dict[str, str]:
    """By file; empty, if there are no lists. Without a list for training, that gets the rest.

    An example that is in several lists counts in the first of train, test and validation.
    """
    examples = set(examples)
    lists = list(filter(_split_of, set(tree.ending_in(".txt")) - examples - tree.used))
    # Pascal VOC has further lists for its other tasks.
    lists = [name for name in lists if "imagesets/main/" in name.lower()] or lists
    if not lists:
        return {}
    index = FileIndex(sorted(examples))
    members: dict[str | None, list[str]] = {split: [] for split in (*SPLIT_WORDS, "trainval")}
    for name in sorted(lists):
        members[_split_of(name)] += _listed_in(tree, name, index, reading)
    found = {}
    if not members["train"] and any(members.values()):
        found = dict.fromkeys(members["trainval"] or examples, "train")
    for split in reversed(SPLIT_WORDS):
        found |= dict.fromkeys(members[split], split)
    for split in ("test", "validation"):
        if 2 * sum(found[name] == split for name in members[split]) < len(members[split]):
            raise CapskitError(
                f"In {tree.root}, most {split} examples are also listed for another split. Keep "
                f"one list for each split, and leave out the rest with {option('ignore')}: "
                f"{first_few(sorted(lists))}."
            )
    return found


def _split_of(name: str) -> str | None:
    file = posixpath.basename(name)
    return "trainval" if "trainval" in words_of(file) else named_split(file)


def _listed_in(tree: Tree, name: str, index: FileIndex, reading: Reading) -> list[str]:
    """None of them, if most of its lines name no example: it is then no such list."""
    lines = text_files.read_lines(tree, name, reading)
    # A number after a file's suffix is its class, which its folder gives too.
    paths = [index.shortened(re.sub(r"(\.[a-zA-Z]\w{2,3})\s+\d+$", r"\1", line)) for line in lines]
    if 2 * sum(map(index.has, paths)) < len(paths):
        tree.used.discard(name)
        return []
    listed = []
    for path in paths:
        with reading.noting_faults(tree.shown(name)):
            listed.append(only(index.closest(path, name), path, "example"))
    return listed
