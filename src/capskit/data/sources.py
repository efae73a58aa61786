"""From what the user calls DATA to its splits."""

import logging
import os
from collections.abc import Callable
from pathlib import Path

from capskit.core.errors import CapskitError
from capskit.data import idx, norb, npz
from capskit.data.builtin import BUILT_IN
from capskit.data.examples import Examples, Splits

log = logging.getLogger(__name__)

Source = str | os.PathLike[str]

# Each reader gives None for a path that is not of its kind.
READERS: dict[str, Callable[[Path], Splits | None]] = {
    "an .npz file": npz.read_file,
    "a folder of IDX files": idx.read_folder,
    "a folder of smallNORB files": norb.read_folder,
}


def read_data(source: Source | Splits) -> Splits:
    """A built-in name or a path. A name wins over a folder of that name; `./name` is the folder."""
    if isinstance(source, dict) and {type(each) for each in source.values()} == {Examples}:
        return source  # made by an experiment
    if isinstance(source, str) and source in BUILT_IN:
        if Path(source).exists():
            log.info("Using the built-in %s. For the folder here, write ./%s.", source, source)
        return BUILT_IN[source]()
    choices = f"Give {', '.join(READERS)}, or one of {', '.join(BUILT_IN)}."
    if not isinstance(source, str | os.PathLike):
        raise CapskitError(f"The data is a {type(source).__name__}. {choices}")
    path = Path(source).expanduser()
    if source == "" or not path.exists():
        raise CapskitError(f"There is no data at {str(source)!r}. {choices}")
    for reader in READERS.values():
        if splits := reader(path):
            return splits
    if path.is_file():
        choices += " For one of a set of files, give their folder."
    elif archive := min(path.glob("*.npz"), default=None):
        choices = f"Did you mean {archive}?"
    raise CapskitError(f"Found no data that capskit can read in {path}. {choices}")


def read_training_data(source: Source | Splits) -> Splits:
    splits = read_data(source)
    if "train" not in splits:
        raise CapskitError(f"{source} has no training split, only: {', '.join(splits)}.")
    return splits
