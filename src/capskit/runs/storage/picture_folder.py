"""A folder that gets a picture for each input."""

import itertools
import re
from pathlib import Path

from PIL import Image

from capskit.core.errors import option
from capskit.data.sources import Source
from capskit.runs.storage import files

_LONGEST_STEM, _MOST_BYTES = 60, 180  # file systems allow 255 bytes, and a suffix follows


class PictureFolder:
    """Inputs that share a name get numbers, so that no picture of one call replaces another."""

    def __init__(self, folder: Source, option_name: str, ending: str) -> None:
        self.folder, self.ending, self.taken = Path(folder).expanduser(), ending, set[str]()
        self.advice = f"Choose another {option(option_name)}."
        with files.writing(self.folder, self.advice):
            self.folder.mkdir(parents=True, exist_ok=True)

    def write(self, name: str, image: Image.Image) -> Path:
        files.write_picture(path := self._path_for(name, ".png", _LONGEST_STEM), image, self.advice)
        return path

    def write_file(self, name: str, suffix: str, content: bytes) -> Path:
        files.write_atomically(
            path := self._path_for(name, suffix, _MOST_BYTES), content, self.advice
        )
        return path

    def _path_for(self, name: str, suffix: str, longest: int) -> Path:
        """`name` is a path, a path with the number of a row, or a sentence."""
        path = Path(name.removesuffix(".gz"))
        stem = path.name if ":" in path.suffix else path.stem
        stem = re.sub(r'[\x00-\x1f<>:"\\|?*]', "-", stem)[:longest]
        stem = stem.encode(errors="replace")[:_MOST_BYTES].decode(errors="ignore").replace("?", "-")
        candidates = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
        stem = next(each for each in candidates if each.casefold() not in self.taken)
        self.taken.add(stem.casefold())
        return self.folder / f"{stem}-{self.ending}{suffix}"
