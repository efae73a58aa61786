"""Which file a name or a path stands for, when it does not say exactly where that lies."""

import collections
import posixpath
import unicodedata
from collections.abc import Iterable

from capskit.core.errors import CapskitError, first_few
from capskit.data.readers.names import endings, is_among_images, named_split, splits_by_folder


class FileIndex:
    """Files by how their paths end, with or without the suffix. A `source` is a file that asks."""

    def __init__(self, names: Iterable[str]) -> None:
        self._files = collections.defaultdict[str, list[str]](list)
        for name in names:
            for ending in endings(_composed(name)):
                self._files[ending].append(name)
                self._files[posixpath.splitext(ending)[0]].append(name)
        self._folders = {posixpath.dirname(ending) for ending in self._files}

    def has(self, path: str) -> bool:
        return _composed(path) in self._files

    def shortened(self, path: str) -> str:
        """Without the leading folders that the data lacks, which are those of another computer."""
        local = (it for it in endings(_composed(path)) if posixpath.dirname(it) in self._folders)
        return next(local, path)

    def closest(self, path: str, source: str) -> list[str]:
        """Of the files that end in `path`, those whose folders are most like those of `source`."""
        found = self._files.get(_composed(path), [])
        if "/" not in path:  # each split may number its files anew
            found = [it for it in found if len({*splits_by_folder([it, source])} - {None}) < 2]
        return nearest(found, source) if len(found) > 1 else found


def nearest(names: list[str], source: str) -> list[str]:
    """Those in the split that `source` names, close to it, or in folders of the same names."""
    split, above = named_split(posixpath.basename(source)), source.split("/")[:-1]

    def closeness(name: str) -> tuple[int, ...]:
        folders = name.split("/")[:-1]
        in_split = split is not None and named_split(posixpath.dirname(name)) == split
        shared = len(posixpath.commonprefix([folders, above]))
        return in_split, shared, len(set(folders) & set(above)), is_among_images(name)

    best = max(map(closeness, names), default=())
    return [name for name in names if closeness(name) == best]


def only(found: list[str], path: str, noun: str = "image") -> str:
    """The one file that was `found` for `path`."""
    if not found:
        raise CapskitError(f"there is no {noun} {path[:200]!r}")
    if len(found) > 1:
        raise CapskitError(f"the {noun} {path[:200]!r} may be any of {first_few(found, 3)}")
    return found[0]


def _composed(path: str) -> str:
    """macOS writes an accent in a file's name as a letter of its own."""
    return unicodedata.normalize("NFC", path)
