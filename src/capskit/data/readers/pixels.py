"""The full scale of pixel values, by which they are divided as they are read.

If the training images use little of it, `Preprocessing` then stretches their range.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from capskit.data.schema import Schema

_OVERSHOOT = 0.5  # resampling and noise take floats a little beyond their full scale
_FULL_SCALES = (1, 255, 65535)


def value_type(dtype: np.dtype[Any]) -> str:
    if dtype.name in ("bool", "uint8", "uint16"):
        return dtype.name
    return "float" if dtype.kind == "f" else "int"


def full_scale(highest: float, type_name: str) -> int:
    """For a data set whose highest value is `highest`."""
    slack = 1 + _OVERSHOOT if type_name == "float" else 1
    return next((each for each in _FULL_SCALES if highest <= slack * each), _FULL_SCALES[-1])


def full_scales(images: NDArray[Any], type_name: str, schema: Schema) -> NDArray[np.float32]:
    """`(count, 1, ...)` for `(count, ...)`. No image's scale depends on the others."""
    known = {"bool": 1, "uint8": 255, schema.value_type: schema.white}
    if type_name in known:
        return np.full((1,) * images.ndim, known[type_name], np.float32)
    # The training data had another type, as when a model of PNG files is given tensors.
    axes = tuple(range(1, images.ndim))
    lows, highs = images.min(axes, keepdims=True), images.max(axes, keepdims=True)
    up_to_one = (lows >= -_OVERSHOOT) & (highs <= 1 + _OVERSHOOT)
    return np.where(up_to_one, 1, max(255, schema.white)).astype(np.float32)
