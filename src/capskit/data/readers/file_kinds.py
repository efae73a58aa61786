"""Files that hold one example each, and how a table's cells lead to them."""

import collections
import functools
import os
import posixpath
from collections.abc import Callable, Sequence
from typing import NamedTuple

from capskit.data.examples import Examples
from capskit.data.readers import audio, image_files, text_files
from capskit.data.readers.names import (
    is_audio_name,
    is_image_name,
    is_media_name,
    named_split,
)
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree


class FileKind(NamedTuple):
    noun: str
    has: Callable[[str], bool]  # by the file's name
    read: Callable[[Tree, Sequence[str], Reading], Examples]  # its `rows` are the readable ones


IMAGES = FileKind("images", is_image_name, image_files.read_files)
AUDIO = FileKind("audio files", is_audio_name, audio.read_files)
DOCUMENTS = FileKind(
    "text files", lambda name: text_files.format_of(name) == ".txt", text_files.read_files
)


def commonest_kind(names: Sequence[str], reading: Reading) -> FileKind:
    """That which the model takes, or else that of most files. Text files count for less."""
    expected = {"image": IMAGES, "volume": IMAGES, "signal": AUDIO, "text": DOCUMENTS}
    if (kind := expected.get(reading.expected_kind or "")) and any(map(kind.has, names)):
        return kind
    weights = {IMAGES: 1.0, AUDIO: 1.0, DOCUMENTS: 0.2}
    return max(weights, key=lambda each: weights[each] * sum(map(each.has, names)))


class Finder:
    """Finds the files that the table `table` in `tree` lists."""

    def __init__(self, tree: Tree, table: str) -> None:
        self.tree, self.table, self.folder = tree, table, posixpath.dirname(table)
        self.own_folder = os.path.basename(os.path.abspath(tree.root / self.folder))

    def find(self, cell: str) -> list[str]:
        """A path may start at the table, at or above the table's folder, or at the current one."""
        path = cell.replace("\\", "/")
        within = f"/{path}".partition(f"/{self.own_folder}/")[2]
        beside = (posixpath.normpath(posixpath.join(self.folder, each)) for each in (path, within))
        for name in (*beside, os.path.abspath(path)):
            if self.tree.has(name):
                return [name]
        return self._namesakes(path)

    def has_folder_of(self, path: str) -> bool:
        folders = path.replace("\\", "/").split("/")[-2:-1]
        return self.tree.has(posixpath.join(self.folder, path)) or self._folders.issuperset(folders)

    @functools.cached_property
    def _folders(self) -> set[str]:
        return {folder for name in self.tree.names for folder in name.split("/")[:-1]}

    def _namesakes(self, path: str) -> list[str]:
        """Files anywhere below the table whose paths end as `path` does."""
        found = self._by_file_name.get(posixpath.basename(path), [])
        found = [name for name in found if "/" not in path or f"/{name}".endswith(f"/{path}")]
        split = named_split(posixpath.basename(self.table))
        return [name for name in found if named_split(posixpath.dirname(name)) == split] or found

    @functools.cached_property
    def _by_file_name(self) -> dict[str, list[str]]:
        found = collections.defaultdict(list)
        for name in filter(is_media_name, self.tree.names):
            file = posixpath.basename(name)
            found[file].append(name)
            found[posixpath.splitext(file)[0]].append(name)
        return found
