"""Which image a file of marks belongs to, and which split its folder stands for."""

import collections
import itertools
import posixpath
import re
import unicodedata
from collections.abc import Sequence

from capskit.core.errors import CapskitError, first_few
from capskit.data.readers.annotations.marks import MarkedImage
from capskit.data.readers.file_kinds import Finder
from capskit.data.readers.image_files import is_image_name
from capskit.data.readers.names import named_split

_IMAGE_FOLDERS = {"images", "jpegimages"}


def stem_of(name: str) -> str:
    return posixpath.splitext(posixpath.basename(name))[0]


def images_by_stem(names: Sequence[str]) -> dict[str, list[str]]:
    found = collections.defaultdict(list)
    for name in filter(is_image_name, names):
        found[stem_of(name)].append(name)
    return dict(found)


def endings(path: str) -> list[str]:
    """`path`, and then what is left of it as each of its leading folders is dropped."""
    parts = path.replace("\\", "/").split("/")
    return ["/".join(parts[start:]) for start in range(len(parts)) if parts[-1]]


def listed_image(finder: Finder, path: str) -> str:
    """The image that a file lists. A path from the root or from above may be another computer's."""
    tried = endings(path) if re.match(r"[/\\]|[A-Za-z]:|\.\.[/\\]", path) else [path]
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


def closest(images: Sequence[str], source: str, wanted: str) -> list[str]:
    """Of `images`, which go by the name `wanted`, those whose folders are most like `source`'s."""

    def closeness(image: str) -> tuple[int, ...]:
        in_image_folder = bool(_IMAGE_FOLDERS & set(image.lower().split("/")))
        return *kinship(image, source), posixpath.basename(image) == wanted, in_image_folder

    images = [image for image in images if not _in_other_splits(image, source)]
    best = max(map(closeness, images), default=())
    return [image for image in images if closeness(image) == best]


def kinship(first: str, second: str) -> tuple[int, int]:
    """Greater for files that lie closer together, or in folders of the same names."""
    places = [name.split("/")[:-1] for name in (first, second)]
    return _shared_depth(places), len(set(places[0]) & set(places[1]))


def _in_other_splits(first: str, second: str) -> bool:
    return len(set(splits_by_folder([first, second])) - {None}) > 1


def splits_by_folder(names: Sequence[str]) -> list[str | None]:
    """A folder that holds all the files says nothing of their splits."""
    places = [name.split("/")[:-1] for name in names]
    shared = _shared_depth(places)
    splits = {
        place: next(filter(None, map(named_split, place[shared:])), None)
        for place in set(map(tuple, places))
    }
    return [splits[tuple(place)] for place in places]


def splits_of_files(names: Sequence[str]) -> list[str | None]:
    """For files that list images, by their names or else their folders. A lone one has none."""
    if len(names) == 1:
        return [None]
    by_folder = zip(names, splits_by_folder(names), strict=True)
    return [named_split(posixpath.basename(name)) or split for name, split in by_folder]


def split_by_folders(images: Sequence[MarkedImage]) -> None:
    """Where nothing else has given any of the images a split."""
    if not any(image.split for image in images):
        splits = splits_by_folder([image.name for image in images])
        for image, split in zip(images, splits, strict=True):
            image.split = split


def _shared_depth(places: Sequence[Sequence[str]]) -> int:
    """How many folders, from the top, all `places` have in common."""
    levels = map(set, zip(*places, strict=False))
    return len(list(itertools.takewhile(lambda folders: len(folders) == 1, levels)))
