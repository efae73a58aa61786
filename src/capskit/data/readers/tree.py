"""The files below a folder or in a zip or tar archive, by relative names."""

import bz2
import contextlib
import functools
import gzip
import logging
import lzma
import os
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

DAMAGED_PACKING = (EOFError, gzip.BadGzipFile, zlib.error, lzma.LZMAError)
# What reading a member may raise. A RuntimeError is for a password, or an unknown compression.
DAMAGE = (OSError, ValueError, RuntimeError, zipfile.BadZipFile, tarfile.TarError, *DAMAGED_PACKING)

_UNPACKERS: dict[bytes, Any] = {b"\x1f\x8b\x08": gzip, b"BZh": bz2, b"\xfd7z": lzma}
_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
_SYSTEM_NAMES = {"thumbs.db", "desktop.ini", "__macosx", "icon\r", "@eadir", "$recycle.bin"}

Members = dict[str, Callable[[], IO[bytes]]]  # what opens each file of an archive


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

    def below(self, folder: str) -> list[str]:
        """The names in a folder. A file that was given by itself may lead out of its own."""
        prefix = "" if folder in ("", ".") else f"{folder}/"
        if self.is_given:
            return [name for name in self.names if name.startswith(prefix)]
        return sorted(self._walk(prefix, frozenset())) if (self.root / folder).is_dir() else []

    def ending_in(self, suffix: str) -> list[str]:
        return [name for name in self.names if name.lower().endswith(suffix)]

    def unused(self) -> list[str]:
        return [name for name in self.names if name not in self.used]

    def has(self, name: str) -> bool:
        return os.path.isfile(self.root / name)

    def open(self, name: str) -> IO[bytes]:
        self.used.add(name)
        return self._open(name)

    def start_of(self, name: str, count: int) -> bytes:
        """Unpacked. It does not count as read, and a file that cannot be opened has none."""
        with contextlib.suppress(*DAMAGE), self._open(name) as packed, unpacked(packed) as file:
            return file.read(count)
        return b""

    def peek(self, name: str, count: int = 4096) -> bytes:
        """The start of a text, without the zeros of UTF-16."""
        return self.start_of(name, count).replace(b"\0", b"")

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


class Archive(Tree):
    def __init__(self, root: Path, members: Members) -> None:
        super().__init__(root, is_given=True)
        self.members = members
        self.names = sorted(name for name in members if not any(map(_is_stray, name.split("/"))))

    def has(self, name: str) -> bool:
        return name in self.members

    def _open(self, name: str) -> IO[bytes]:
        return self.members[name]()


def _zip_members(path: Path, stack: contextlib.ExitStack) -> Members:
    archive = stack.enter_context(zipfile.ZipFile(path))
    files = [each for each in archive.infolist() if _name_of(each).rpartition("/")[2]]
    limits.require_modest_expansion(path, path.stat().st_size, sum(it.file_size for it in files))
    return {_name_of(each): functools.partial(archive.open, each) for each in files}


def _tar_members(path: Path, stack: contextlib.ExitStack) -> Members:
    """A tar can only be read from its start, so it is unpacked into a temporary folder."""
    store.cache_folder().mkdir(parents=True, exist_ok=True)
    files = Tree(Path(stack.enter_context(tempfile.TemporaryDirectory(dir=store.cache_folder()))))
    size = 0
    with tarfile.open(path, "r:*") as tar:
        for member in tar:
            size += member.size
            limits.require_modest_expansion(path, path.stat().st_size, size)
            if member.isfile() or member.islnk():
                tar.extract(member, files.root, set_attrs=False, filter="data")
            elif not member.isdir():
                log.warning("Skipped %s in %s: it is a link, and not a file.", member.name, path)
    return {name: functools.partial(files.open, name) for name in files.names}


def _name_of(member: zipfile.ZipInfo) -> str:
    name = member.filename
    if not member.flag_bits & 0x800:  # macOS writes UTF-8 and does not say so
        with contextlib.suppress(UnicodeError):
            name = name.encode("cp437").decode()
    return name.replace("\\", "/").removeprefix("./").lstrip("/")


def unpacked(file: IO[bytes]) -> IO[bytes]:
    """Goes by the content, since browsers often unpack a file and leave its `.gz` name."""
    unpacker = _UNPACKERS.get(file.read(3))
    file.seek(0)
    return unpacker.open(file) if unpacker else file


def is_tree(path: Path) -> bool:
    return path.is_dir() or path.name.lower().endswith((".zip", *_TAR_SUFFIXES))


@contextlib.contextmanager
def open_tree(path: Path) -> Iterator[Tree]:
    members = _zip_members if path.name.lower().endswith(".zip") else _tar_members
    with contextlib.ExitStack() as stack:
        try:
            tree = Tree(path, True) if path.is_dir() else Archive(path, members(path, stack))
        except CapskitError:
            raise
        except DAMAGE as error:
            raise CapskitError(f"{path} is damaged, or is no zip or tar: {error}.") from error
        yield tree
