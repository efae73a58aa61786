"""Folders of IDX files, the format of MNIST and its relatives."""

import gzip
import logging
import math
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits

log = logging.getLogger(__name__)

DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error)

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
_SPLITS = {
    "test": {"test", "testing", "t10k"},
    "validation": {"val", "valid", "validation", "dev"},
}
_ROLES = {"images": {"image", "images"}, "labels": {"label", "labels"}}
_NAMED_AS_IDX = re.compile(r"idx\d*([-_.]\w+)?(\.gz)?$|ubyte(\.gz)?$", re.IGNORECASE)


def open_unpacked(path: Path) -> IO[bytes]:
    """Goes by the content, since browsers often unpack a file and leave its `.gz` name."""
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if packed else path.open("rb")


def read_array(path: Path) -> NDArray[Any]:
    try:
        with open_unpacked(path) as file:
            magic = file.read(4)
            if not _is_magic(magic):
                raise CapskitError(f"{path} is not an IDX file: it starts with {magic!r}.")
            sizes = file.read(4 * magic[3])
            if len(sizes) < 4 * magic[3]:
                raise CapskitError(f"{path} is cut short inside its header. Copy it again.")
            shape, dtype = np.frombuffer(sizes, ">u4").tolist(), np.dtype(_DTYPES[magic[2]])
            expected = math.prod(shape) * dtype.itemsize
            # Piece by piece: neither a wrong header nor a huge stream may decide the allocation.
            data = bytearray()
            while len(data) <= expected and (piece := file.read(1 << 20)):
                data += piece
    except DAMAGE as error:
        raise CapskitError(f"{path} is a damaged gzip file ({error}). Copy it again.") from error
    if expected == 0:
        raise CapskitError(f"{path} is empty: its header gives the shape {tuple(shape)}.")
    if len(data) != expected:
        found = f"only {len(data):,}" if len(data) < expected else "more"
        raise CapskitError(
            f"{path} is damaged: its header promises {tuple(shape)}, which is {expected:,} bytes, "
            f"but it holds {found}. Copy it again."
        )
    return np.frombuffer(data, dtype).reshape(shape)


def read_pair(images_path: Path, labels_path: Path) -> Examples:
    images, labels = _read_images(images_path), read_array(labels_path)
    if labels.size != len(labels):
        raise CapskitError(f"{labels_path} should hold one label per image, not {labels.shape}.")
    if len(labels) != len(images):
        raise CapskitError(
            f"{images_path} has {len(images):,} images, "
            f"but {labels_path} has {len(labels):,} labels."
        )
    if not np.isfinite(labels).all() or (labels != labels.round()).any():
        raise CapskitError(f"{labels_path} should hold whole numbers as labels.")
    values, indices = np.unique(labels.ravel(), return_inverse=True)
    return Examples(images, torch.from_numpy(indices), tuple(str(int(v)) for v in values))


def read_folder(folder: Path) -> Splits | None:
    """The splits in a folder of `*images*` and `*labels*` files; None if it has no IDX file."""
    found: dict[str, dict[str, list[Path]]] = {}
    unnamed = []
    for path in _idx_files(folder):
        words = set(re.split(r"[^a-z0-9]+", str(path.relative_to(folder)).lower()))
        split = next((name for name, spellings in _SPLITS.items() if words & spellings), "train")
        roles = [role for role, spellings in _ROLES.items() if words & spellings]
        if len(roles) == 1:
            found.setdefault(split, {role: [] for role in _ROLES})[roles[0]].append(path)
        else:
            unnamed.append(path)
    if unnamed and not found:
        raise CapskitError(
            f"Cannot tell whether {unnamed[0]} holds images or labels. Name the files like "
            "train-images-idx3-ubyte, train-labels-idx1-ubyte, t10k-images-idx3-ubyte and so on."
        )
    for path in unnamed:
        log.warning("Skipped %s: its name says neither 'images' nor 'labels'.", path)
    return {
        split: read_pair(*(_only(paths[role], split, role, folder) for role in _ROLES))
        for split, paths in found.items()
    } or None


def _is_magic(start: bytes) -> bool:
    return len(start) == 4 and start[:2] == b"\0\0" and start[2] in _DTYPES and 0 < start[3] <= 8


def _idx_files(folder: Path) -> Iterator[Path]:
    """From the shallowest level that has any: torchvision keeps them in MNIST/raw."""
    for pattern in ("*", "*/*", "*/*/*"):
        paths = [
            path
            for path in sorted(folder.glob(pattern))
            if not any(part.startswith((".", "__")) for part in path.relative_to(folder).parts)
            and path.is_file()
            and _looks_like_idx(path)
        ]
        if paths:
            yield from paths
            return


def _looks_like_idx(path: Path) -> bool:
    if _NAMED_AS_IDX.search(path.name):  # then damage is an error, not a reason to skip it
        return True
    try:
        with open_unpacked(path) as file:
            return _is_magic(file.read(4))
    except (*DAMAGE, OSError):
        return False


def _only(paths: list[Path], split: str, role: str, folder: Path) -> Path:
    """The one file for a role. A packed file and its unpacked copy count as one."""
    if not paths:
        raise CapskitError(f"{folder} has no {split} {role}; add that IDX file.")
    if len({re.sub(r"\.gz$|[^a-z0-9]", "", path.name.lower()) for path in paths}) > 1 or (
        len({path.parent for path in paths}) > 1
    ):
        names = ", ".join(str(path.relative_to(folder)) for path in paths)
        raise CapskitError(
            f"{folder} has several sets of {split} {role}: {names}. Give each set its own folder."
        )
    return paths[0]


def _read_images(path: Path) -> Tensor:
    array = read_array(path)
    if array.ndim == 3:
        array = array[:, None]
    elif array.ndim == 4 and array.shape[1] > 4 >= array.shape[3]:
        array = array.transpose(0, 3, 1, 2)
    if array.ndim != 4 or array.shape[1] > 4:
        raise CapskitError(
            f"{path} has the shape {array.shape}, but images are (count, height, width), with up "
            "to 4 channels before or after height and width."
        )
    low, high = array.min(), array.max()
    if not (low >= 0 and high <= 255):
        raise CapskitError(
            f"{path} has values from {low} to {high}; rescale them to 0..255, or to 0..1 as floats."
        )
    if array.dtype.kind == "f":
        return torch.from_numpy(array.astype(np.float32, order="C")) / (255 if high > 1 else 1)
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.uint8))
