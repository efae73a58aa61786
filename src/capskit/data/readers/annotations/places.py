"""Which image a file of marks belongs to, and which split its folder stands for."""

import collections
import itertools
import posixpath
from collections.abc import Sequence

from capskit.core.errors import CapskitError, first_few
from capskit.data.readers.annotations.marks import MarkedImage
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


def nearest(images: Sequence[str], source: str, wanted: str) -> str:
    """Of `images`, which go by the name `wanted`, that whose folders are most like `source`'s."""
    own = source.split("/")[:-1]

    def closeness(image: str) -> tuple[int, ...]:
        folders = image.split("/")[:-1]
        return (
            _shared_depth([own, folders]),
            len(set(own) & set(folders)),
            posixpath.basename(image) == wanted,
            folders == own,
            any(folder.lower() in _IMAGE_FOLDERS for folder in folders),
        )

    images = [image for image in images if not _in_other_splits(image, source)]
    if not images:
        raise CapskitError(f"there is no image {wanted[:200]!r}")
    best = max(map(closeness, images))
    if len(found := [image for image in images if closeness(image) == best]) > 1:
        raise CapskitError(f"its image may be any of {first_few(found, 3)}")
    return found[0]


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
