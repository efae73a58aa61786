"""Binary files that may be gzipped, and hold a header and then one array."""

import gzip
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any, cast

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data.readers.names import is_image_name
from capskit.data.readers.tree import Tree

DAMAGE = (EOFError, gzip.BadGzipFile, zlib.error)

Take = Callable[[int], bytes]  # gives exactly so many more bytes
Layout = tuple[list[int], np.dtype[Any]]


def open_unpacked(path: Path) -> IO[bytes]:
    """Goes by the content, since browsers often unpack a file and leave its `.gz` name."""
    with path.open("rb") as file:
        packed = file.read(2) == b"\x1f\x8b"
    return cast(IO[bytes], gzip.open(path)) if packed else path.open("rb")


def read_array(path: Path, read_header: Callable[[Path, Take], Layout]) -> NDArray[Any]:
    """The array that follows the header, which must fill the file exactly."""

    def take(count: int) -> bytes:
        if len(piece := file.read(count)) < count:
            raise CapskitError(f"{path} is cut short inside its header. Copy it again.")
        return piece

    try:
        with open_unpacked(path) as file:
            shape, dtype = read_header(path, take)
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


def files_below(tree: Tree, wanted: Callable[[Path], bool]) -> list[Path]:
    """From the shallowest of three levels that has any: torchvision keeps them in MNIST/raw."""
    folder, names = tree.root, tree.names if tree.root.is_dir() else []
    # Pictures are passed over unopened, as there may be a great many.
    names = [name for name in names if not (is_image_name(name) or name.startswith("__"))]
    for depth in range(3):
        paths = (folder / name for name in names if name.count("/") == depth)
        if found := [path for path in paths if path.is_file() and wanted(path)]:
            tree.used.update(path.relative_to(folder).as_posix() for path in found)
            return found
    return []
