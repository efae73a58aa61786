"""Files that hold one example each, and how the paths in a table or a list lead to them."""

import functools
import os
import posixpath
from collections.abc import Callable, Sequence
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from capskit.data.examples import Examples
from capskit.data.readers import audio, image_files, recording_files, text_files
from capskit.data.readers.file_index import FileIndex, only
from capskit.data.readers.names import (
    is_audio_name,
    is_image_name,
    is_media_name,
    is_recording_name,
)
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree


class FileKind(NamedTuple):
    noun: str
    has: Callable[[str], bool]  # by the file's name
    read: Callable[[Tree, Sequence[str], Reading], Examples]  # its `rows` are the readable ones


IMAGES = FileKind("images", is_image_name, image_files.read_files)
AUDIO = FileKind("audio files", is_audio_name, audio.read_files)
RECORDINGS = FileKind("recordings", is_recording_name, recording_files.read_files)
DOCUMENTS = FileKind("text files", text_files.is_text_name, text_files.read_files)


def commonest_kind(names: Sequence[str], reading: Reading) -> FileKind:
    """That which the model takes, or else that of most files. Text files count for less."""
    expected = {"image": IMAGES, "volume": IMAGES, "signal": AUDIO, "text": DOCUMENTS}
    if (kind := expected.get(reading.expected_kind or "")) and any(map(kind.has, names)):
        return kind
    weights = {IMAGES: 1.0, AUDIO: 1.0, DOCUMENTS: 0.2}
    return max(weights, key=lambda each: weights[each] * sum(map(each.has, names)))


class Finder:
    """Finds the files that the file `source` in `tree` lists."""

    def __init__(self, tree: Tree, source: str) -> None:
        self.tree, self.source = tree, source
        self._root = Path(os.path.abspath(tree.root))
        self._starts = list(map(str, PurePosixPath(source).parents))

    def find(self, cell: str) -> list[str]:
        """The file that lies there, or else those anywhere in the tree whose paths end so."""
        path = cell.replace("\\", "/")
        return self._exactly(path) or self._index_for(path).closest(path, self.source)

    def image(self, cell: str) -> str:
        """The one file, whose path may also be that on another computer."""
        return only(self.find(cell.strip()) or self.find(self._index.shortened(cell.strip())), cell)

    def _exactly(self, path: str) -> list[str]:
        """A path may start at the source, at any folder above that, or at the current one."""
        paths = [posixpath.join(start, path) for start in self._starts]
        paths += [f"/{path}".partition(f"/{self._root.name}/")[2], os.path.abspath(path)]
        names = (posixpath.normpath(each).removeprefix(f"{self._root}/") for each in paths)
        return next(([name] for name in names if self.tree.has(name)), [])

    @functools.cached_property
    def _index(self) -> FileIndex:
        return FileIndex(filter(is_media_name, self.tree.names))

    @functools.cached_property
    def _recordings(self) -> FileIndex:
        return FileIndex(filter(is_recording_name, self.tree.names))

    def _index_for(self, path: str) -> FileIndex:
        return self._recordings if is_recording_name(path) else self._index
