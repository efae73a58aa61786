"""The files below a folder or in a zip or tar archive, by relative names."""

import contextlib
import functools
import io
import logging
import lzma
import os
import posixpath
import shutil
import tarfile
import tempfile
import threading
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO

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

_TAR_SUFFIXES = (".tar", ".tgz", ".tar.gz", ".tar.bz2", ".tar.xz")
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


class TarTree(Tree):
    """A tar can only be read from its start, so it is unpacked into one nameless file."""

    def __init__(self, root: Path, spool: IO[bytes]) -> None:
        super().__init__(root)
        self.spool, self.lock, self.spans = spool, threading.Lock(), dict[str, tuple[int, int]]()
        with tarfile.open(root, "r|*") as archive:
            for member in archive:
                name = posixpath.normpath(member.name).lstrip("/")
                if any(map(_is_stray, name.split("/"))):
                    continue
                if member.islnk() and (same := self.spans.get(posixpath.normpath(member.linkname))):
                    self.spans[name] = same
                elif member.isfile() and (file := archive.extractfile(member)):
                    limits.require_modest_expansion(
                        root, root.stat().st_size, spool.tell() + member.size
                    )
                    self.spans[name] = spool.tell(), member.size
                    shutil.copyfileobj(file, spool)
                elif not member.isdir():
                    log.warning("Skipped %s in %s: it is a link, and not a file.", name, root)
        self.names = sorted(self.spans)

    def has(self, name: str) -> bool:
        return name in self.spans

    def open(self, name: str) -> IO[bytes]:
        start, size = self.spans[name]
        limits.require_memory(self.shown(name), 2 * size, "Unpack the archive.")
        with self.lock:
            self.spool.seek(start)
            return io.BytesIO(self.spool.read(size))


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
    if path.is_dir():
        yield Tree(path)
        return
    if path.name.lower().endswith(_TAR_SUFFIXES):
        store.cache_folder().mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=store.cache_folder()) as spool:
            try:
                tree = TarTree(path, spool)
            except CapskitError:
                raise
            except DAMAGE as error:
                raise CapskitError(
                    f"Cannot unpack {path}, which may be damaged: {error}."
                ) from error
            yield tree
        return
    try:
        archive = zipfile.ZipFile(path)
    except DAMAGE as error:
        raise CapskitError(f"{path} is damaged, or is no zip archive: {error}.") from error
    with archive:
        yield ZipTree(path, archive)
