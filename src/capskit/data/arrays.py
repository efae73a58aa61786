"""From named arrays of images and labels to examples."""

import re
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples

_SPLITS = {
    "test": {"test", "testing", "t10k"},
    "validation": {"val", "valid", "validation", "dev"},
}


def words_of(name: str) -> set[str]:
    return set(re.split(r"[^a-z0-9]+", name.lower()))


def split_of(name: str) -> str:
    """The split that a file's or an array's name speaks of; by default, "train"."""
    return next((split for split, words in _SPLITS.items() if words & words_of(name)), "train")


def labelled(images: Tensor, labels: NDArray[Any], images_name: str, labels_name: str) -> Examples:
    """`labels` are whole numbers or text, one per image. The names are for messages."""
    if labels.ndim == 0 or labels.size != len(labels):
        raise CapskitError(f"{labels_name} should hold one label per image, not {labels.shape}.")
    if len(labels) != len(images):
        raise CapskitError(
            f"{images_name} has {len(images):,} images, "
            f"but {labels_name} has {len(labels):,} labels."
        )
    kind = labels.dtype.kind
    if kind not in "biufSU" or (
        kind == "f" and not (np.isfinite(labels) & (labels % 1 == 0)).all()
    ):
        raise CapskitError(f"{labels_name} should hold whole numbers or text as labels.")
    values, indices = np.unique(labels.ravel(), return_inverse=True)
    return Examples(images, torch.from_numpy(indices), tuple(map(_spelling, values.tolist())))


def _spelling(label: object) -> str:
    if isinstance(label, bytes):
        return label.decode(errors="backslashreplace")
    return str(int(label) if isinstance(label, float) else label)


def as_images(array: NDArray[Any], name: str) -> Tensor:
    """`(count, channels, height, width)`, as uint8 or as float32 in [0, 1]."""
    shape = array.shape
    if array.ndim == 3:
        array = array[:, None]
    elif array.ndim == 4 and array.shape[1] > 4 >= array.shape[3]:
        array = array.transpose(0, 3, 1, 2)
    if array.ndim != 4 or array.shape[1] > 4 or array.size == 0:
        raise CapskitError(
            f"{name} has the shape {shape}, but images are (count, height, width), with up "
            "to 4 channels before or after height and width."
        )
    if array.dtype.kind not in "biuf":
        raise CapskitError(f"{name} holds {array.dtype}, but images are numbers.")
    low, high = array.min(), array.max()
    if not (low >= 0 and high <= 255):
        raise CapskitError(
            f"{name} has values from {low} to {high}; rescale them to 0..255, or to 0..1 as floats."
        )
    if array.dtype.kind in "bf":
        return torch.from_numpy(array.astype(np.float32, order="C")) / (255 if high > 1 else 1)
    return torch.from_numpy(np.ascontiguousarray(array, dtype=np.uint8))
