"""Files that hold many examples. Every command reads them through this one table."""

import collections
import posixpath
from collections.abc import Callable, Sequence

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Splits
from capskit.data.readers import array_files, recording_files, series
from capskit.data.readers.names import named_split, uppermost
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import formats, tables
from capskit.data.readers.text_files import format_of
from capskit.data.readers.tree import Tree

# By suffix. Where a folder has a split in several formats, the first of them is read.
READERS: dict[str, Callable[[Tree, str, Reading], Splits]] = {
    ".ts": series.read_ts,
    **dict.fromkeys(formats.FORMATS, tables.read_file),
    ".arff": series.read_arff,
    **dict.fromkeys(array_files.SUFFIXES, array_files.read_file),
}


def read_file(tree: Tree, name: str, reading: Reading) -> Splits:
    is_arrays = format_of(name) in array_files.SUFFIXES
    if is_arrays and reading.recording.channel_names:  # as each file of the training data was
        return recording_files.read_with_roles(tree, {name: ("train", None)}, reading)
    return READERS[format_of(name)](tree, name, reading)


def among(names: Sequence[str]) -> list[str]:
    """In a folder, a text file is an example or a description. A sample submission is no data."""
    suffixes = READERS.keys() - {".txt"}
    found = [name for name in names if format_of(name) in suffixes]
    return [name for name in found if "submission" not in name.lower()] or found


def read_folder(tree: Tree, names: list[str], reading: Reading) -> Splits:
    """The uppermost of `names`: the only one, or one for each split that their names speak of."""
    if len(names) > 1 and all(name.lower().endswith(".npy") for name in names):
        return array_files.read_npy_files(tree, names, reading)
    if len(names) > 1 and all(name.lower().endswith(".mat") for name in names):
        return array_files.read_mat_files(tree, names, reading)
    by_split = collections.defaultdict(list)
    for name in uppermost(names):
        by_split[named_split(posixpath.basename(name)) or named_split(name)].append(name)
    files = {split: _in_one_format(found) for split, found in by_split.items()}
    if "train" in files:
        files.pop(None, None)
    if any(len(each) > 1 for each in files.values()) or (len(files) > 1 and "train" not in files):
        unpack = " Unpack it." if tree.root.is_file() else ""
        raise CapskitError(
            f"{tree.root} has several data files: {first_few(names)}.{unpack} Give one, and "
            f"another with {option('test')}."
        )
    [main] = files.pop("train" if "train" in files else next(iter(files)))
    if splits := read_file(tree, main, reading):
        reading = reading.after(next(iter(splits.values())))
    for split, [name] in sorted(files.items()):
        for examples in read_file(tree, name, reading).values():
            splits[str(split)] = examples
    return splits


def _in_one_format(names: list[str]) -> list[str]:
    """Of copies under one name, and of the archives' series, that in the first format."""
    first = min(names, key=lambda name: list(READERS).index(format_of(name)))
    if len({posixpath.basename(name).split(".")[0] for name in names}) == 1:
        return [first]
    return [name for name in names if format_of(name) == ".ts"] or names
