"""Binary files that may be gzipped, and hold a header and then one array."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, first_few
from capskit.data.readers.tree import DAMAGE, DAMAGED_PACKING, Tree, unpacked

Take = Callable[[int], bytes]  # gives exactly so many more bytes
Layout = tuple[list[int], np.dtype[Any]]


def read_array(tree: Tree, name: str, read_header: Callable[[Take], Layout]) -> NDArray[Any]:
    """The array that follows the header, which must fill the file exactly."""

    def take(count: int) -> bytes:
        if len(piece := file.read(count)) < count:
            raise ValueError("it is cut short inside its header")
        return piece

    try:
        with tree.open(name) as stored, unpacked(stored) as file:
            shape, dtype = read_header(take)
            if not (expected := math.prod(shape) * dtype.itemsize):
                raise ValueError(f"it is empty, with the shape {tuple(shape)}")
            # Piece by piece: neither a wrong header nor a huge stream may decide the allocation.
            data = bytearray()
            while len(data) <= expected and (piece := file.read(1 << 20)):
                data += piece
        if len(data) != expected:
            found = f"only {len(data):,}" if len(data) < expected else "more"
            raise ValueError(f"its header promises {expected:,} bytes, but it holds {found}")
    except DAMAGE as error:
        what = "a damaged gzip file" if isinstance(error, DAMAGED_PACKING) else "damaged"
        raise CapskitError(f"{tree.shown(name)} is {what}: {error}. Copy it again.") from error
    return np.frombuffer(data, dtype).reshape(shape)


def one_of(tree: Tree, names: list[str], role: str) -> str:
    """The one file for a role. A packed file and its unpacked copy count as one."""
    if not names:
        raise CapskitError(f"{tree.root} has no {role}. Add that file.")
    if len({re.sub(r"\.gz$|[^a-z0-9/]", "", name.lower()) for name in names}) > 1:
        raise CapskitError(f"{tree.root} has several sets of {role}: {first_few(names)}. Keep one.")
    tree.used.update(names)
    return names[0]
