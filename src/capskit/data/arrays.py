"""From named arrays of images and labels to examples."""

import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import UNKNOWN, Examples

log = logging.getLogger(__name__)

_OVERSHOOT = 0.5
SPLIT_WORDS = {
    "train": {"train", "training"},
    "test": {"test", "testing", "t10k"},
    "validation": {"val", "valid", "validation", "dev"},
}


def words_of(name: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", name.lower()))


def split_of(name: str) -> str:
    """The split that a file's or an array's name speaks of; by default, "train"."""
    held_out = ("test", "validation")
    return next((split for split in held_out if SPLIT_WORDS[split] & words_of(name)), "train")


def unlabelled(images: Tensor) -> Examples:
    return Examples(images, torch.full((len(images),), UNKNOWN), ())


def labelled(images: Tensor, labels: NDArray[Any], images_name: str, labels_name: str) -> Examples:
    """`labels` are whole numbers or text, one per image. The names are for messages."""
    if labels.ndim == 0 or labels.size != len(labels):
        raise CapskitError(
            f"{labels_name} should hold one label per image, not {labels.shape}. For one-hot "
            "rows, take argmax(1)."
        )
    if len(labels) != len(images):
        raise CapskitError(
            f"{images_name} has {len(images):,} images, "
            f"but {labels_name} has {len(labels):,} labels."
        )
    kind = labels.dtype.kind
    if kind not in "biufSU" or (
        kind == "f" and not (np.isfinite(labels) & (labels % 1 == 0)).all()
    ):
        raise CapskitError(
            f"{labels_name} should hold whole numbers or text as labels. For a model that needs "
            "none, leave them out."
        )
    values, indices = np.unique(labels.ravel(), return_inverse=True)
    return Examples(images, torch.from_numpy(indices), tuple(map(_spelling, values.tolist())))


def _spelling(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return str(int(label) if isinstance(label, float) else label)


def as_images(arrays: Mapping[str, NDArray[Any]]) -> list[Tensor]:
    """Each as `(count, channels, height, width)`, in uint8 or in float32 from 0 to 1.

    The keys are for messages. The arrays of one type share a scale, as the splits of a set do.
    """
    shaped = {name: _channels_first(array, name) for name, array in arrays.items()}
    images = []
    for name, array in shaped.items():
        low, high = array.min(), array.max()
        alike = max(each.max() for each in shaped.values() if each.dtype == array.dtype)
        # Resampling and noise overshoot a little, which must not be taken for the scale of bytes.
        slack = _OVERSHOOT if array.dtype.kind == "f" else 0
        white = 1 if alike <= 1 + slack else 255
        if not (low >= -slack * white and high <= (1 + slack) * white):
            raise CapskitError(
                f"{name} has values from {low} to {high}; rescale them to 0..255 or to 0..1."
            )
        if low < 0 or high > white:
            log.warning("%s has values from %g to %g; clipping to 0..%d.", name, low, high, white)
        if array.dtype.kind == "f":
            images.append(
                torch.from_numpy(array.astype(np.float32, order="C")).div_(white).clamp_(0, 1)
            )
        else:
            images.append(torch.from_numpy(array.astype(np.uint8, order="C")).mul_(255 // white))
    return images


def _channels_first(array: NDArray[Any], name: str) -> NDArray[Any]:
    shape = array.shape
    if array.ndim == 3:
        array = array[:, None]
    elif array.ndim == 4 and array.shape[1] > 4 >= array.shape[3]:
        array = array.transpose(0, 3, 1, 2)
    if array.ndim != 4 or array.shape[1] > 4 or array.size == 0:
        raise CapskitError(
            f"{name} has the shape {shape}. Reshape it to (count, height, width), with up to 4 "
            "channels before or after height and width."
        )
    if array.dtype.kind not in "biuf":
        raise CapskitError(f"{name} holds {array.dtype}, but images are numbers.")
    return array
