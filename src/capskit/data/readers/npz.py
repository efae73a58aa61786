"""NumPy's `.npz` archives and `.npy` files."""

import contextlib
import io
import posixpath
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data import limits
from capskit.data.examples import Splits
from capskit.data.readers import named_arrays
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree


def read_npz(tree: Tree, name: str, reading: Reading) -> Splits:
    shown = tree.shown(name)
    with tree.open(name) as file:
        if file.read(2) != b"PK":
            raise CapskitError(f"{shown} is not an .npz archive. Save it with np.savez.")
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        with _explained(shown):
            archive = np.load(file, allow_pickle=False)

        def load(key: str) -> NDArray[Any]:
            with _explained(f"{key!r} in {shown}"):
                return np.asarray(archive[key])

        unpacked = sum(member.file_size for member in archive.zip.infolist())
        limits.require_modest_expansion(shown, size, unpacked)
        limits.require_memory(shown, unpacked, "Save the examples as files in class folders.")
        return named_arrays.read(archive.files, load, shown, reading)


def read_npy(tree: Tree, name: str, reading: Reading) -> Splits:
    """One file holds inputs without labels."""
    return named_arrays.read(["x"], lambda _: _load(tree, name), tree.shown(name), reading)


def read_npy_files(tree: Tree, names: Sequence[str], reading: Reading) -> Splits:
    """Files that are named as the arrays of an archive would be: `x_train.npy`, `train/y.npy`."""
    above = posixpath.commonpath([posixpath.dirname(name) for name in names])
    keys = {name[len(above) : -len(".npy")].replace("/", "_").lstrip("_"): name for name in names}
    return named_arrays.read([*keys], lambda key: _load(tree, keys[key]), tree.root, reading)


def _load(tree: Tree, name: str) -> NDArray[Any]:
    with _explained(tree.shown(name)), tree.open(name) as file:
        return np.lib.format.read_array(file, allow_pickle=False)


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
