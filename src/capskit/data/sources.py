"""From what the user calls DATA to its splits."""

import collections
import dataclasses
import logging
import os
from pathlib import Path
from typing import Any

from capskit.core.errors import CapskitError, option
from capskit.data import windows
from capskit.data.datasets.builtin import BUILT_IN
from capskit.data.examples import Splits
from capskit.data.readers import (
    cifar,
    data_files,
    folders,
    groups,
    idx,
    in_memory,
    labels,
    norb,
    targets,
)
from capskit.data.readers.account import require_harmless_leftovers
from capskit.data.readers.annotations import search
from capskit.data.readers.masks import assembly as masks
from capskit.data.readers.reading import Reading
from capskit.data.readers.text_files import format_of
from capskit.data.readers.tree import Tree, is_tree, open_tree

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]
Data = Any  # a Source, or what `in_memory.read_object` takes

_FOLDERS_BESIDE_FILES = ("annotation", "annotations", "labels", "meta", "metadata")
_MARKS = (".xml", ".json", ".txt", ".yaml")
_CHOICES = (
    "Give a folder, zip or tar of images, audio or text files; a table (CSV, TSV, xlsx, Parquet, "
    "JSON Lines); an .npz, .npy, .mat, .ts or .arff file; a folder of IDX, smallNORB or CIFAR "
    "files; annotated scenes (Pascal VOC, COCO, YOLO, or a table of points or boxes); "
    "images/ beside masks/; or "
    f"one of {', '.join(BUILT_IN)}."
)
_CONVERSIONS = {
    (".xls", ".ods", ".numbers"): "Save the sheet as xlsx or CSV.",
    (".json",): "Save it as JSON Lines: frame.to_json('a.jsonl', orient='records', lines=True).",
    (".nii",): "To segment volumes, put them in images/, beside their masks in labels/.",
    (".7z", ".rar", ".zst"): "Unpack it, and give the folder.",
    (".m4a", ".aac", ".wma", ".opus"): "Convert the audio to WAV or FLAC, for example with ffmpeg.",
    (".mp4", ".avi", ".mov", ".mkv"): "Save frames of the videos as images, in class folders.",
    (".txt", ".data", ".dat"): "If it is a table, save it as CSV. Text files need class folders.",
    (".h5", ".hdf5", ".pt", ".pth", ".pkl", ".pickle", ".dcm", ".edf", ".npy"): (
        "Load it in Python, and save the arrays with np.savez('data.npz', x=inputs, y=labels)."
    ),
}


def read_data(data: Data, reading: Reading | None = None) -> Splits:
    """A built-in name wins over a folder of that name; `./name` is the folder.

    Recordings become windows that do not overlap. For `predict` they stay whole.
    """
    splits = _read_whole(data, reading := reading or Reading())
    if not reading.recording.window_steps or reading.labels == "ignored":
        return splits
    return {name: windows.to_score(each, reading.recording, name) for name, each in splits.items()}


def _read_whole(data: Data, reading: Reading) -> Splits:
    if reading.asked.masks and isinstance(data, str | os.PathLike):
        splits = masks.read_apart(_existing(data), Path(reading.asked.masks), reading)
    elif isinstance(data, str) and data in BUILT_IN:
        if Path(data).exists():
            log.info("Using the built-in %s. For the folder here, write ./%s.", data, data)
        splits = BUILT_IN[data]()
    elif isinstance(data, str | os.PathLike):
        splits = _read_path(data, reading)
    elif (found := in_memory.read_object(data, reading)) is not None:
        splits = found
    else:
        raise CapskitError(
            f"The data is a {type(data).__name__}. Give a path, a built-in name, a pair of arrays, "
            "a pandas frame or a Dataset."
        )
    reading.settle()
    if not any(splits.values()):
        raise CapskitError("None of the examples could be read.")
    kinds = {"table" if each.schema.features else each.kind for each in splits.values() if each}
    if "raster" not in kinds and (reading.needs_masks or reading.asked.unlabelled):
        raise _no_masks(data if isinstance(data, str | os.PathLike) else "the data")
    for kind in kinds - {reading.asked.kind, "scene", "raster"}:
        if reading.asked.kind and not reading.schema:
            raise CapskitError(
                f"This is {kind} data, and cannot be read as {option('kind', reading.asked.kind)}."
            )
    splits = {name: each for name, each in splits.items() if each}
    if reading.regression or any(each.numeric for each in splits.values()):
        return {name: targets.for_regression(each) for name, each in splits.items()}
    later = reading.schema is not None and reading.labels != "needed"
    classes = reading.classes or (splits["train"].classes if "train" in splits else ())
    for name in splits.keys() - (set() if later else {"train"}):
        splits[name] = labels.as_known(splits[name], classes, "new" if name == "train" else name)
    return splits


def _existing(source: Source) -> Path:
    if source == "" or not (path := Path(source).expanduser()).exists():
        raise CapskitError(f"There is no data at {str(source)!r}. {_CHOICES}")
    return path


def _no_masks(source: object) -> CapskitError:
    return CapskitError(
        f"Found no masks in {source}. Put them in masks/ or labels/ beside images/, or give their "
        f"folder or file as {option('masks')}. That option is not for {option('test')} "
        "data; score such data with evaluate."
    )


def _read_path(source: Source, reading: Reading) -> Splits:
    if not is_tree(path := _existing(source)):
        tree, name = _around(path)
        if reading.reads_marks and (splits := search.read_file(tree, name, reading)) is not None:
            reading.settle()
            reading.account.settle_files(tree)
            return splits
        if reading.needs_masks and format_of(name) not in (".npz", ".mat"):
            raise _no_masks(path)
        if format_of(name) not in data_files.READERS:
            raise _no_data(path, [path.name])
        splits = data_files.read_file(tree, name, reading)
        reading.account.enter_files(sorted(tree.used), "read")
        return splits
    with open_tree(path) as tree:
        reading.files_in(tree)
        scenes = [search.read_tree] if reading.reads_marks else []
        others = [idx.read_tree, norb.read_tree, *scenes, cifar.read_tree, folders.read_tree]
        readers = [masks.read_tree] if reading.reads_masks else []
        if reading.needs_masks and not data_files.among(tree.names):
            others = []
        for reader in (*readers, *others):
            tree.used.clear()
            if (splits := reader(tree, reading)) is not None:
                reading.settle()
                _account_for(tree, reading)
                return splits
        raise _no_masks(path) if reading.needs_masks else _no_data(path, tree.names)


def _around(path: Path) -> tuple[Tree, str]:
    """Where the files that a table lists may be, and its own name there."""
    folder = Path(os.path.abspath(path)).parent
    if folder.name.lower() in _FOLDERS_BESIDE_FILES:
        return Tree(Path(os.path.normpath(path.parent / ".."))), f"{folder.name}/{path.name}"
    return Tree(path.parent), path.name


def _account_for(tree: Tree, reading: Reading) -> None:
    """Without labels to learn or to score, nothing that describes the examples is missed."""
    excused = () if reading.reads_marks else _MARKS  # the user has chosen the folders or the table
    if reading.labels in ("needed", "optional"):
        require_harmless_leftovers(tree, excused, reading.account)
    reading.account.settle_files(tree)


def _no_data(path: Path, names: list[str]) -> CapskitError:
    return CapskitError(f"Found no data that capskit can read in {path}. {_advice(path, names)}")


def _advice(path: Path, names: list[str]) -> str:
    if not names:
        return "It is empty."
    if archive := next((name for name in names if path.is_dir() and is_tree(Path(name))), None):
        return f"Did you mean {path / archive}?"
    counts = collections.Counter(map(format_of, names)).most_common(3)
    found = ", ".join(f"{count:,} {suffix or 'without a suffix'}" for suffix, count in counts)
    for suffixes, conversion in _CONVERSIONS.items():
        if counts[0][0] in suffixes:
            return f"Its files are: {found}. {conversion}"
    return f"Its files are: {found}. {_CHOICES} For one of a set of files, give their folder."


def read_training_data(data: Data, reading: Reading | None = None) -> Splits:
    reading = reading or Reading()
    if reading.asked.hop and not reading.cuts_windows:
        raise CapskitError(
            f"{option('hop')} is the distance between windows; give {option('window')}."
        )
    splits = _read_whole(data, reading)
    if "train" not in splits:
        raise CapskitError(f"The data has no training split, only: {', '.join(splits)}.")
    reading.account.require_matched(reading.asked.ignore)
    reading.account.announce(splits["train"].schema.features)
    for name, each in splits.items():
        schema = dataclasses.replace(
            each.schema, ignored=each.schema.ignored or tuple(reading.asked.ignore)
        )
        splits[name] = dataclasses.replace(each, schema=schema)
    splits = groups.as_asked(splits, reading)
    if reading.cuts_windows:
        return windows.of_training_data(splits, reading.asked.window, reading.asked.hop)
    windows.advise_if_long(splits["train"])
    return splits
