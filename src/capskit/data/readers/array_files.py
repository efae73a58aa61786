"""Files of arrays: NumPy's `.npz` and `.npy`, and MATLAB's `.mat` of any version."""

import collections
import contextlib
import io
import posixpath
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data import limits
from capskit.data.examples import Splits
from capskit.data.readers import named_arrays
from capskit.data.readers.arrays import as_array
from capskit.data.readers.names import named_split
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

SUFFIXES = (".npz", ".npy", ".mat")


def arrays_in(tree: Tree, name: str, reading: Reading) -> dict[str, NDArray[Any]]:
    """By name, from a file of any of the `SUFFIXES`. That of an `.npy` file is called x."""
    if name.lower().endswith(".npy"):
        return {"x": _load(tree, name)}
    is_matlab = name.lower().endswith(".mat")
    return _matlab_arrays(tree, name) if is_matlab else _archived_arrays(tree, name, reading)


def read_file(tree: Tree, name: str, reading: Reading) -> Splits:
    return named_arrays.read(arrays_in(tree, name, reading), tree.shown(name), reading)


def _archived_arrays(tree: Tree, name: str, reading: Reading) -> dict[str, NDArray[Any]]:
    shown = tree.shown(name)
    with tree.open(name) as file:
        if file.read(2) != b"PK":
            raise CapskitError(f"{shown} is not an .npz archive. Save it with np.savez.")
        size = file.seek(0, io.SEEK_END)
        file.seek(0)
        with _explained(shown):
            archive = np.load(file, allow_pickle=False)
        unpacked = sum(member.file_size for member in archive.zip.infolist())
        limits.require_modest_expansion(shown, size, unpacked)
        limits.require_memory(shown, unpacked, "Save the examples as files in class folders.")
        arrays = {}
        for key in archive.files:
            try:
                with _explained(f"{key!r} in {shown}"):
                    arrays[key] = np.asarray(archive[key])
            except CapskitError:  # such as a dictionary of notes
                if named_arrays.role_by_name(key) and not reading.ignores(key):
                    raise
                arrays[key] = np.empty(0)
    return arrays


def read_mat_files(tree: Tree, names: Sequence[str], reading: Reading) -> Splits:
    """Their paths may give their splits. Arrays of one name and split are joined."""
    arrays = collections.defaultdict(list)
    for name in names:
        split = named_split(f"{tree.root.name}/{name}")
        for key, each in _matlab_arrays(tree, name).items():
            arrays[key if split is None or named_split(key) else f"{key}_{split}"].append(each)
    with _explained(str(tree.root)):
        joined = {key: np.concatenate(it) if it[1:] else it[0] for key, it in arrays.items()}
    return named_arrays.read(joined, tree.root, reading)


def _matlab_arrays(tree: Tree, name: str) -> dict[str, NDArray[Any]]:
    """The fields of a struct count as arrays of their own."""
    from pymatreader import read_mat

    with _explained(tree.shown(name)), tempfile.NamedTemporaryFile(suffix=".mat") as copy:
        with tree.open(name) as file:
            shutil.copyfileobj(file, copy)
        copy.flush()
        content = {key: each for key, each in read_mat(copy.name).items() if key[:2] != "__"}
        if digits := content.get("affNISTdata"):  # Tijmen Tieleman's digits under affine maps
            return {"x": digits["image"].T.reshape(-1, 40, 40), "y": np.ravel(digits["label_int"])}
    while structs := [key for key, each in content.items() if isinstance(each, dict)]:
        for field, each in content.pop(structs[0]).items():
            needs_prefix = field in content or named_split(structs[0])
            content[f"{structs[0]}_{field}" if needs_prefix else field] = each
    arrays = {}
    for key, each in content.items():
        array = as_array(each.toarray() if hasattr(each, "toarray") else each)
        arrays[key] = np.char.strip(array) if array.dtype.kind == "U" else array
    return arrays


def read_npy_files(tree: Tree, names: Sequence[str], reading: Reading) -> Splits:
    """Files that are named as the arrays of an archive would be: `x_train.npy`, `train/y.npy`."""
    above = posixpath.commonpath([posixpath.dirname(name) for name in names])
    keys = {name[len(above) : -len(".npy")].replace("/", "_").lstrip("_"): name for name in names}
    arrays = {key: _load(tree, name) for key, name in keys.items()}
    return named_arrays.read(arrays, tree.root, reading)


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
