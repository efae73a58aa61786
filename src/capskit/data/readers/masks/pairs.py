"""Which mask belongs to which image."""

import collections
import os
import re
import string
from collections.abc import Iterable
from typing import NamedTuple

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.readers.masks.grids import is_grid_name, stem_of
from capskit.data.readers.names import named_split

_IMAGES = re.compile(r"(?i)((?:\w+[-_])?)(?:images?|imgs?|jpegimages)(tr|ts)?")
_MASK_WORDS = "masks?|labels?|annotations?|gt|ground_?truth|segmentationclass"
_MASKS = re.compile(rf"(?i)((?:\w+?[-_])??)(?:{_MASK_WORDS})(tr|ts)?")
_SUFFIX = re.compile(r"(?i)[-_.](masks?|labels?|seg|segmentation|gt)$")
_FIRST_CHANNEL = "_0000"  # as nnU-Net names its images

Key = tuple[str, ...]  # the folders, without that of images or masks, and then the stem


class Pair(NamedTuple):
    image: str
    mask: str | None
    split: str


def in_sister_folders(names: Iterable[str]) -> tuple[dict[str, Key], dict[str, Key]]:
    """The images and the masks, as in images/ and masks/, or imagesTr/ and labelsTr/."""
    found: tuple[dict[str, Key], dict[str, Key]] = {}, {}
    for name in filter(is_grid_name, names):
        folders = name.split("/")[:-1]
        for at in reversed(range(len(folders))):
            matches = [each.fullmatch(folders[at]) for each in (_IMAGES, _MASKS)]
            if match := matches[0] or matches[1]:
                split = match[1] + ("test" if (match[2] or "").lower() == "ts" else "")
                found[match is matches[1]][name] = (
                    *folders[:at],
                    split,
                    *folders[at + 1 :],
                    stem_of(name),
                )
                break
    return found


def side_by_side(names: Iterable[str]) -> tuple[dict[str, Key], dict[str, Key]]:
    """As a.png and a_mask.png."""
    keys = by_path(names)
    masks = {name: key for name, key in keys.items() if _SUFFIX.search(key[-1])}
    return {name: key for name, key in keys.items() if name not in masks}, masks


def by_path(names: Iterable[str]) -> dict[str, Key]:
    return {name: (*name.split("/")[:-1], stem_of(name)) for name in filter(is_grid_name, names)}


def paired(images: dict[str, Key], masks: dict[str, Key]) -> tuple[list[Pair], list[str]]:
    """A pair for each image, and the masks that have none."""
    stems = {key[-1] for key in images.values()}
    for *_, stem in masks.values():
        if {stem + _FIRST_CHANNEL, f"{stem}_0001"} <= stems:
            raise CapskitError(
                f"The channels of {stem} lie in several files, as nnU-Net keeps them. Save those "
                "of each image in one file, along its last axis."
            )
    if not set(map(_plain, images.values())) & set(map(_plain, masks.values())):
        images, masks = _without_affixes(images), _without_affixes(masks)
    by_key = collections.defaultdict(list)
    for name, key in masks.items():
        by_key[_plain(key)].append(name)
    pairs = []
    for name, key in images.items():
        found = (
            by_key[_plain(key)] or by_key[_plain((*key[:-1], key[-1].removesuffix(_FIRST_CHANNEL)))]
        )
        if len(found) > 1:
            raise CapskitError(
                f"{name} has several masks: {first_few(found, 3)}. Leave out all but one with "
                f"{option('ignore')}."
            )
        split = next(filter(None, map(named_split, reversed(key[:-1]))), "train")
        pairs.append(Pair(name, found[0] if found else None, split))
    if len({each.split for each in pairs}) == 1:  # a folder that holds them all says nothing
        pairs = [each._replace(split="train") for each in pairs]
    return pairs, sorted(masks.keys() - {each.mask or "" for each in pairs})


def _plain(key: Key) -> Key:
    return *key[:-1], _SUFFIX.sub("", key[-1]).casefold()


def _without_affixes(keys: dict[str, Key]) -> dict[str, Key]:
    """Without what all stems begin or end with, as in img_7 and mask_7. No number is cut."""
    stems = [key[-1] for key in keys.values()]
    if len(stems) < 2:
        return keys
    start, end = _shared_start(stems), _shared_start([each[::-1] for each in stems])
    return {name: (*key[:-1], key[-1][start : len(key[-1]) - end]) for name, key in keys.items()}


def _shared_start(stems: list[str]) -> int:
    return len(os.path.commonprefix(stems).rstrip(string.digits))  # noqa: RUF071, as these are no paths
