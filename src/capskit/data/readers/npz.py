"""NumPy's `.npz` archives."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data import limits
from capskit.data.examples import Splits
from capskit.data.readers import named_arrays
from capskit.data.readers.reading import Reading


def read_file(path: Path, reading: Reading) -> Splits | None:
    if path.suffix.lower() != ".npz" or not path.is_file():
        return None
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise CapskitError(f"{path} is not an .npz archive. Save it with np.savez.")
    with _explained(str(path)):
        archive = np.load(path, allow_pickle=False)

    def load(key: str) -> NDArray[Any]:
        with _explained(f"{key!r} in {path}"):
            return np.asarray(archive[key])

    with archive:
        unpacked = sum(member.file_size for member in archive.zip.infolist())
        limits.require_modest_expansion(path, path.stat().st_size, unpacked)
        return named_arrays.read(archive.files, load, path, reading)


@contextlib.contextmanager
def _explained(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, its codecs and NumPy's header parser raise all kinds
        if "allow_pickle" in str(error):
            raise CapskitError(
                f"{name} holds Python objects, which are not safe to load. Save numbers or text: "
                "inputs of one size, and labels.astype(str)."
            ) from error
        raise CapskitError(f"Cannot read {name}, which may be damaged: {error}") from error
