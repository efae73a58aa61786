"""NumPy's `.npz` archives of images and labels."""

import contextlib
import dataclasses
import itertools
import logging
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from capskit.core.errors import CapskitError, some
from capskit.data import arrays
from capskit.data.examples import Splits

log = logging.getLogger(__name__)

_ROLES = {
    "images": "x|images?|imgs?|data",
    "labels": "y|labels?|targets?",
    "azimuth": "angles?|azimuths?",
    "elevation": "elevations?",
}
_SPLIT = "|".join(word for words in arrays.SPLIT_WORDS.values() for word in words)
_HOW = "Save it like np.savez(path, x=images, y=labels), or with x_train, y_train, x_test, y_test."


def read_file(path: Path) -> Splits | None:
    """The splits in an archive of `x`, `y` and perhaps `angle`; None if it is not named `.npz`."""
    if path.suffix.lower() != ".npz" or not path.is_file():
        return None
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise CapskitError(f"{path} is not an .npz archive. {_HOW}")
    with _reading(str(path)):
        archive = np.load(path, allow_pickle=False)
    with archive:
        found = _arrange(archive.files, path)
        names = {key: f"{key!r} in {path}" for keys in found.values() for key in keys.values()}
        contents = {}
        for key, name in names.items():
            with _reading(name):
                contents[key] = np.asarray(archive[key])
    pixels = {names[keys["images"]]: contents[keys["images"]] for keys in found.values()}
    splits = {}
    for (split, keys), images in zip(found.items(), arrays.as_images(pixels), strict=True):
        images_key, labels_key, views = keys.pop("images"), keys.pop("labels", None), {}
        for axis, key in keys.items():
            if contents[key].size == len(images) and contents[key].dtype.kind in "iuf":
                views[axis] = torch.from_numpy(contents[key].astype(np.float32).ravel())
            else:
                log.warning("Skipped %s: it does not hold one number per image.", names[key])
        examples = arrays.unlabelled(images)
        if labels_key is not None:
            examples = arrays.labelled(
                images, contents[labels_key], names[images_key], names[labels_key]
            )
        splits[split] = dataclasses.replace(examples, views=views)
    return splits


def _arrange(keys: list[str], path: Path) -> dict[str, dict[str, str]]:
    """The key of each role in each split. A key is a role and perhaps a split, in either order."""
    found: dict[str, dict[str, str]] = {}
    for key, (role, spellings) in itertools.product(keys, _ROLES.items()):
        pattern = f"({_SPLIT})?(?:{spellings})({_SPLIT})?"
        if match := re.fullmatch(pattern, re.sub(r"[-_. ]", "", key.lower())):
            split = arrays.split_of(match[1] or match[2] or "")
            if (first := found.setdefault(split, {}).setdefault(role, key)) != key:
                raise CapskitError(
                    f"Both {first!r} and {key!r} in {path} seem to be {role}. {_HOW}"
                )
    for split, roles in (found or {"train": {}}).items():
        if "images" not in roles:
            holds = some(map(repr, keys)) or "nothing"
            raise CapskitError(f"{path} has no {split} images; it holds {holds}. {_HOW}")
    used = {key for roles in found.values() for key in roles.values()}
    if others := [repr(key) for key in keys if key not in used]:
        log.info("Not used from %s: %s.", path, some(others))
    return found


@contextlib.contextmanager
def _reading(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # zipfile, its codecs and NumPy's header parser raise all kinds
        if "allow_pickle" in str(error):
            raise CapskitError(
                f"{name} holds Python objects, which are not safe to load. Save numbers or text: "
                "images of one size, and labels.astype(str)."
            ) from error
        raise CapskitError(f"Cannot read {name}, which may be damaged: {error}") from error
