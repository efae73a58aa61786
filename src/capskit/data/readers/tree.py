"""The files below a folder or in a zip or tar archive, by relative names."""

import bz2
import contextlib
import functools
import gzip
import logging
import lzma
import os
import posixpath
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import IO, Any

from capskit.core.errors import CapskitError
from capskit.data import limits, store

log = logging.getLogger(__name__)

# What reading a member may raise. A RuntimeError is for a password, or an unknown compression.
DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    RuntimeError,
    zipfile.BadZipFile,
    tarfile.TarError,
    zlib.error,
    lzma.LZMAError,
)

UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir", "$recycle.bin"}


def _is_stray(name: str) -> bool:
    return name.startswith((".", "~$")) or name.lower() in _SYSTEM_NAMES


class Tree:
    """It notes which files are opened, so that none can be left out unnoticed."""

    def __init__(self, root: Path, is_given: bool = False) -> None:
        self.root, self.used = root, set[str]()
        self.is_given = is_given  # as the data, and not just the folder around a file

    @functools.cached_property
    def names(self) -> list[str]:
        """Sorted, with `/` between their parts, and without hidden and system files."""
        return sorted(self._walk("", frozenset()))

    def has(self, name: str) -> bool:
        return os.path.isfile(self.root / name)

    def open(self, name: str) -> IO[bytes]:
        self.used.add(name)
        return self._open(name)

    def peek(self, name: str, count: int = 4096) -> bytes:
        """A file's start, without the zeros of UTF-16. One that cannot be opened has none."""
        try:
            with self._open(name) as packed, self.unpacked(name, packed) as file:
                return file.read(count).replace(b"\0", b"")
        except DAMAGE:
            return b""

    def unpacked(self, name: str, file: IO[bytes]) -> IO[bytes]:
        return UNPACKERS.get(posixpath.splitext(name.lower())[1], lambda same: same)(file)

    def _open(self, name: str) -> IO[bytes]:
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
        super().__init__(root, is_given=True)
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

    def _open(self, name: str) -> IO[bytes]:
        return self.archive.open(self.members[name])


class TarTree(Tree):
    """A tar can only be read from its start, so it is unpacked into a temporary `folder`."""

    def __init__(self, archive: Path, folder: Path) -> None:
        super().__init__(archive, is_given=True)
        self.files, unpacked = Tree(folder), 0
        with tarfile.open(archive, "r:*") as tar:
            for member in tar:
                unpacked += member.size
                limits.require_modest_expansion(archive, archive.stat().st_size, unpacked)
                if member.isfile() or member.islnk():
                    tar.extract(member, folder, set_attrs=False, filter="data")
                elif not member.isdir():
                    log.warning(
                        "Skipped %s in %s: it is a link, and not a file.", member.name, archive
                    )
        self.names = self.files.names
        self.members = set(self.names)

    def has(self, name: str) -> bool:
        return name in self.members

    def _open(self, name: str) -> IO[bytes]:
        return self.files.open(name)


def _name_of(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & 0x800:  # macOS writes UTF-8 and does not say so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def is_tree(path: Path) -> bool:
    return path.is_dir() or path.name.lower().endswith((".zip", *_TAR_SUFFIXES))


@contextlib.contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    with contextlib.ExitStack() as stack:
        try:
            if path.is_dir():
                tree = Tree(path, is_given=True)
            elif path.name.lower().endswith(".zip"):
                tree = ZipTree(path, stack.enter_context(zipfile.ZipFile(path)))
            else:
                store.cache_folder().mkdir(parents=True, exist_ok=True)
                folder = stack.enter_context(tempfile.TemporaryDirectory(dir=store.cache_folder()))
                tree = TarTree(path, Path(folder))
        except CapskitError:
            raise
        except DAMAGE as error:
            raise CapskitError(
                f"{path} is damaged, or is no zip or tar archive: {error}."
            ) from error
        yield tree
