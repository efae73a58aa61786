"""From what the user calls DATA to its splits."""

import logging
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from capskit.core.errors import CapskitError, option
from capskit.data.datasets.builtin import BUILT_IN
from capskit.data.examples import Splits
from capskit.data.readers import affnist, folders, idx, in_memory, norb, npz
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import tables

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]
Data = Any  # a Source, or what `in_memory.read_object` takes

# Each reader gives None for a path that is not of its kind.
READERS: dict[str, Callable[[Path, Reading], Splits | None]] = {
    "an .npz file": npz.read_file,
    "a CSV or TSV file": tables.read_file,
    "a folder of IDX files": lambda path, _: idx.read_folder(path),
    "a folder of smallNORB files": lambda path, _: norb.read_folder(path),
    "a folder or zip of images or tables": folders.read_tree,
    "affNIST's .mat files": lambda path, _: affnist.read(path),
}
_CHOICES = f"Give {', '.join(READERS)}, or one of {', '.join(BUILT_IN)}."


def read_data(data: Data, reading: Reading | None = None) -> Splits:
    """A built-in name wins over a folder of that name; `./name` is the folder."""
    reading = reading or Reading()
    if isinstance(data, str) and data in BUILT_IN:
        if Path(data).exists():
            log.info("Using the built-in %s. For the folder here, write ./%s.", data, data)
        splits = BUILT_IN[data]()
    elif isinstance(data, str | os.PathLike):
        splits = _read_path(data, reading)
    elif (found := in_memory.read_object(data, reading)) is not None:
        splits = found
    else:
        raise CapskitError(
            f"The data is a {type(data).__name__}. Give a path, a built-in name, a pair of arrays "
            "or a Dataset."
        )
    reading.settle()
    if not any(splits.values()):
        raise CapskitError("None of the examples could be read.")
    for kind in {each.kind for each in splits.values() if each} - {reading.kind}:
        if reading.kind:
            raise CapskitError(
                f"This is {kind} data, and cannot be read as {option('kind', reading.kind)}."
            )
    return {name: each for name, each in splits.items() if each}


def _read_path(source: Source, reading: Reading) -> Splits:
    path, choices = Path(source).expanduser(), _CHOICES
    if source == "" or not path.exists():
        raise CapskitError(f"There is no data at {str(source)!r}. {choices}")
    for reader in READERS.values():
        if (splits := reader(path, reading)) is not None:
            return splits
    if path.suffix.lower() in (".xlsx", ".xls", ".ods"):
        choices = "Save the sheet as CSV."
    elif path.is_file():
        choices += " For one of a set of files, give their folder."
    elif archive := min([*path.glob("*.npz"), *path.glob("*.zip")], default=None):
        choices = f"Did you mean {archive}?"
    raise CapskitError(f"Found no data that capskit can read in {path}. {choices}")


def read_training_data(data: Data, reading: Reading | None = None) -> Splits:
    splits = read_data(data, reading)
    if "train" not in splits:
        raise CapskitError(f"The data has no training split, only: {', '.join(splits)}.")
    return splits
