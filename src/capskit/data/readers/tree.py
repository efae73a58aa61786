"""The files below a folder or in a zip archive, by relative names."""

import contextlib
import functools
import lzma
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

from capskit.core.errors import CapskitError
from capskit.data import limits

# What reading a member may raise. A RuntimeError is for a password, or an unknown compression.
DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
)

_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir", "$recycle.bin"}


def _is_stray(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


class Tree:
    def __init__(self, root: Path) -> None:
        self.root = root

    @functools.cached_property
    def names(self) -> list[str]:
        """Sorted, with `/` between their parts, and without hidden and system files."""
        return sorted(self._walk("", frozenset()))

    def has(self, name: str) -> bool:
        return os.path.isfile(self.root / name)

    def open(self, name: str) -> IO[bytes]:
        return (self.root / name).open("rb")

    def shown(self, name: str) -> str:
        return str(self.root / name)

    def _walk(self, prefix: str, above: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(self.root / prefix)
        if real in above:  # a link back up
            return
        for entry in list(os.scandir(real)):
            if _is_stray(entry.name):
                continue
            if entry.is_dir():
                yield from self._walk(f"{prefix}{entry.name}/", above | {real})
            elif entry.is_file() or not os.path.exists(entry):  # a pipe would hang its reader
                yield prefix + entry.name


class ZipTree(Tree):
    def __init__(self, root: Path, archive: zipfile.ZipFile) -> None:
        super().__init__(root)
        self.archive, members = archive, {_name_of(each): each for each in archive.infolist()}
        self.members = {
            name: member
            for name, member in members.items()
            if name and not name.endswith("/") and not any(map(_is_stray, name.split("/")))
        }
        unpacked = sum(member.file_size for member in self.members.values())
        limits.require_modest_expansion(root, root.stat().st_size, unpacked)
        self.names = sorted(self.members)

    def has(self, name: str) -> bool:
        return name in self.members

    def open(self, name: str) -> IO[bytes]:
        return self.archive.open(self.members[name])


def _name_of(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & 0x800:  # macOS writes UTF-8 and does not say so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def is_tree(path: Path) -> bool:
    return path.is_dir() or path.suffix.lower() == ".zip"


@contextlib.contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    if path.is_dir():
        yield Tree(path)
        return
    try:
        archive = zipfile.ZipFile(path)
    except DAMAGE as error:
        raise CapskitError(f"{path} is damaged, or is no zip archive: {error}.") from error
    with archive:
        yield ZipTree(path, archive)
