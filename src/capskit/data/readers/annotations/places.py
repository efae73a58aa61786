"""Which image a file of marks belongs to, and which split its folder stands for."""

import collections
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Sequence

from capskit.core.errors import CapskitError, first_few
from capskit.data.readers.file_kinds import Finder
from capskit.data.readers.names import (
    closest,
    endings,
    is_image_name,
    named_split,
    splits_by_folder,
    stem_of,
)


def images_by_stem(names: Sequence[str]) -> dict[str, list[str]]:
    found = collections.defaultdict(list)
    for name in filter(is_image_name, names):
        found[stem_of(name)].append(name)
    return dict(found)


def listed_image(finder: Finder, path: str) -> str:
    """The image that a file lists. Folders that the data lacks are those of another computer."""
    is_local = not re.match(r"[/\\]|[A-Za-z]:|\.\.[/\\]", path) and finder.has_folder_of(path)
    tried = [path] if is_local else endings(path)
    # macOS writes an accent in a file's name as a letter of its own.
    spellings = (unicodedata.normalize(form, each) for each in tried for form in ("NFC", "NFD"))
    found = next(filter(None, map(finder.find, itertools.chain(tried, spellings))), [])
    if len(found) == 1 and len(endings(path)) > 1:
        return found[0]
    return nearest(found, finder.table, path)


def nearest(images: Sequence[str], source: str, wanted: str) -> str:
    """The one image that is `closest`."""
    if not (found := closest(images, source, wanted)):
        raise CapskitError(f"there is no image {wanted[:200]!r}")
    if len(found) > 1:
        raise CapskitError(f"its image may be any of {first_few(found, 3)}")
    return found[0]


def splits_of_files(names: Sequence[str]) -> list[str | None]:
    """For files that list images, by their names or else their folders. A lone one has none."""
    if len(names) == 1:
        return [None]
    by_folder = zip(names, splits_by_folder(names), strict=True)
    return [named_split(posixpath.basename(name)) or split for name, split in by_folder]
