"""A glance at a file, which shows its format without the cost of reading it."""

import bz2
import contextlib
import gzip
import lzma
import posixpath
from collections.abc import Callable, Sequence
from typing import Any

from capskit.data.readers.tree import DAMAGE, Tree

_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_SAMPLE = 20


def first_bytes(tree: Tree, name: str, count: int = 4096) -> bytes:
    """Without the zeros of UTF-16. A file that cannot be opened has none."""
    unpack = _UNPACKERS.get(posixpath.splitext(name.lower())[1], contextlib.nullcontext)
    try:
        with tree.open(name) as packed, unpack(packed) as file:
            return file.read(count).replace(b"\0", b"")
    except DAMAGE:
        return b""


def spread(names: Sequence[str]) -> Sequence[str]:
    """A few of `names`, from first to last."""
    return names[:: len(names) // _SAMPLE + 1]
