"""Text files, such as train.txt or testing_list.txt, that list the examples of a split."""

import collections
import posixpath
from collections.abc import Iterable

from capskit.data.readers import text_files
from capskit.data.readers.names import SPLIT_WORDS, closest, endings, named_split, words_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree


def splits_of(tree: Tree, examples: Iterable[str], reading: Reading) -> dict[str, str]:
    """By file; empty, if there are no lists. Unless one lists it, the rest is for training.

    A line gives the end of a path, with or without its suffix. An example that is in several
    lists counts in the first of train, test and validation.
    """
    examples = set(examples)
    taken = examples | tree.used
    lists = [name for name in tree.names if _split_of(name) and name not in taken]
    # Pascal VOC has further lists for its other tasks.
    lists = [name for name in lists if "imagesets/main/" in name.lower()] or lists
    by_ending = collections.defaultdict(list)
    for name in sorted(examples) if lists else ():
        for ending in endings(name):
            by_ending[ending].append(name)
            by_ending[posixpath.splitext(ending)[0]].append(name)
    found: dict[str, str] = {}
    for split in (*SPLIT_WORDS, "trainval"):
        for name in (name for name in lists if _split_of(name) == split):
            listed = _listed_in(tree, name, by_ending, reading)
            if split != "trainval" or "train" not in found.values():
                found = dict.fromkeys(listed, split.replace("trainval", "train")) | found
    return (
        found
        if "train" in found.values() or not found
        else dict.fromkeys(examples, "train") | found
    )


def _split_of(name: str) -> str | None:
    file = posixpath.basename(name)
    if not file.lower().endswith(".txt"):
        return None
    return "trainval" if "trainval" in words_of(file) else named_split(file)


def _listed_in(
    tree: Tree, name: str, by_ending: dict[str, list[str]], reading: Reading
) -> list[str]:
    """None of them, if most of its lines name no example: it is then no such list."""
    lines = [line.strip() for line in text_files.read_text(tree, name, reading).split("\n")]
    candidates = {
        line: next(filter(None, map(by_ending.get, endings(line))), []) for line in lines if line
    }
    if 2 * sum(map(bool, candidates.values())) < len(candidates):
        tree.used.discard(name)
        return []
    found = {line: closest(names, name, line) for line, names in candidates.items()}
    for line in (line for line, names in found.items() if len(names) != 1):
        problem = "may be any of several files" if found[line] else "is not among the examples"
        reading.faults.append(f"{tree.shown(name)}: {line[:200]!r} {problem}.")
    return [names[0] for names in found.values() if len(names) == 1]
