"""NumPy's `.npz` archives of images and labels."""

import dataclasses
import logging
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, some
from capskit.data import arrays
from capskit.data.examples import Examples, Splits

log = logging.getLogger(__name__)

_ROLES = {
    "images": {"x", "image", "images"},
    "labels": {"y", "label", "labels"},
    "azimuth": {"angle", "angles", "azimuth"},
    "elevation": {"elevation"},
}
_HOW = "Save it like np.savez(path, x=images, y=labels), or with x_train, y_train, x_test, y_test."

Named = tuple[str, NDArray[Any]]


def read_file(path: Path) -> Splits | None:
    """The splits in an archive of `x`, `y` and perhaps `angle`; None if it is not named `.npz`."""
    if path.suffix.lower() != ".npz" or not path.is_file():
        return None
    found: dict[str, dict[str, Named]] = {}
    contents, others = _load(path), []
    for key, array in contents.items():
        roles = [role for role, words in _ROLES.items() if words & arrays.words_of(key)]
        if len(roles) != 1:
            others.append(key)
            continue
        split, name = found.setdefault(arrays.split_of(key), {}), f"{key!r} in {path}"
        if roles[0] in split:
            raise CapskitError(
                f"Both {split[roles[0]][0]} and {key!r} seem to be {roles[0]}. {_HOW}"
            )
        split[roles[0]] = name, array
    for split_name, split in (found or {"train": {}}).items():
        if missing := [role for role in ("images", "labels") if role not in split]:
            holds = some(map(repr, contents)) or "nothing"
            raise CapskitError(f"{path} has no {split_name} {missing[0]}; it holds {holds}. {_HOW}")
    if others:
        log.info("Not used from %s: %s.", path, some(map(repr, others)))
    return {name: _examples(**split) for name, split in found.items()}


def _load(path: Path) -> dict[str, NDArray[Any]]:
    with path.open("rb") as file:
        if file.read(2) != b"PK":
            raise CapskitError(f"{path} is not an .npz archive. {_HOW}")
    try:
        with np.load(path, allow_pickle=False) as archive:
            contents = {key: archive[key] for key in archive}
    except Exception as error:  # zipfile, its codecs and NumPy's header parser raise all kinds
        if "allow_pickle" in str(error):
            raise CapskitError(
                f"{path} holds Python objects, which are not safe to load. Save numbers or text: "
                "images of one size, and labels.astype(str)."
            ) from error
        raise CapskitError(f"Cannot read {path}, which may be damaged: {error}") from error
    return {key: each for key, each in contents.items() if isinstance(each, np.ndarray)}


def _examples(images: Named, labels: Named, **angles: Named) -> Examples:
    pixels = arrays.as_images(images[1], images[0])
    examples, views = arrays.labelled(pixels, labels[1], images[0], labels[0]), {}
    for axis, (name, degrees) in angles.items():
        if degrees.size == len(examples) and degrees.dtype.kind in "iuf":
            views[axis] = torch.from_numpy(degrees.astype(np.float32).ravel())
        else:
            log.warning("Skipped %s: it does not hold one number per image.", name)
    return dataclasses.replace(examples, views=views)
