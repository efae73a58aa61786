"""From arrays of inputs to examples: what kind they are, and which axis is which."""

import logging
import math
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.data import limits, text
from capskit.data.examples import Examples, unlabelled
from capskit.data.readers.reading import Reading

log = logging.getLogger(__name__)

Arrays = Mapping[str, NDArray[Any]]  # by a name for messages

_OVERSHOOT = 0.5
_MOST_CHANNELS, _SMALLEST_SIDE = 4, 8


def as_examples(arrays: Arrays, lengths: Arrays, reading: Reading) -> list[Examples]:
    """Unlabelled. The arrays are the splits of one set, so the first decides their kind."""
    for name, array in arrays.items():
        if array.size == 0 or not 0 < array.ndim <= 5:
            raise CapskitError(f"{name} has the shape {array.shape}, which holds no examples.")
        if array.dtype.kind not in "biuf" and not (
            array.dtype.kind in "SU" and array.size == len(array)
        ):
            raise CapskitError(f"{name} holds {array.dtype}, but images are numbers.")
    name, first = next(iter(arrays.items()))
    kind = reading.expected_kind or ("signal" if lengths else _kind_of(first, name))
    for name, array in arrays.items():
        if (kind == "text") != (array.dtype.kind in "SU") or kind == "points":
            raise CapskitError(f"{name} holds {array.dtype}, where {kind} data is expected.")
    if kind == "text":
        sentences = (
            np.char.decode(a, "utf-8", "replace") if a.dtype.kind == "S" else a
            for a in arrays.values()
        )
        return [text.as_examples(each.ravel().tolist(), reading.most_words) for each in sentences]
    if kind == "signal":
        return [_signals(array, lengths.get(name), name, reading) for name, array in arrays.items()]
    if kind == "volume":
        return [unlabelled(each, "volume") for each in as_images(arrays, axes=3)]
    folded = {name: _unflatten(array, name, reading) for name, array in arrays.items()}
    return [unlabelled(each) for each in as_images(folded)]


def as_images(arrays: Arrays, axes: int = 2) -> list[Tensor]:
    """Each as `(count, channels, *size)`, in uint8 or in float32 from 0 to 1.

    The arrays of one type share a scale, as the splits of a set do.
    """
    shaped = {name: _channels_first(array, name, axes) for name, array in arrays.items()}
    images = []
    for name, array in shaped.items():
        low, high = array.min(), array.max()
        alike = max(each.max() for each in shaped.values() if each.dtype == array.dtype)
        # Resampling and noise overshoot a little, which must not be taken for the scale of bytes.
        slack = _OVERSHOOT if array.dtype.kind == "f" else 0
        white = 1 if alike <= 1 + slack else 255
        standardised = white == 255 and low < 0 and alike < 30  # and not very dark bytes
        if standardised or not (low >= -slack * white and high <= (1 + slack) * white):
            raise CapskitError(
                f"{name} has values from {low} to {high}; rescale them to 0..255 or to 0..1, and "
                "do not standardise them."
                + f" For signals, give {option('kind', 'signal')}."
                * (array.shape[1] == 1 and axes == 2)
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


def _kind_of(array: NDArray[Any], name: str) -> str:
    sides = array.shape[1:]
    if array.dtype.kind in "SU":
        return "text"
    if len(sides) > 2:
        return "image" if len(sides) == 3 and min(sides[::2]) <= _MOST_CHANNELS else "volume"
    if len(sides) == 2 and (sides[0] == sides[1] or (array.dtype.kind in "bu" and min(sides) > 1)):
        return "image"
    low, high = array.min(), array.max()
    whole = array.dtype.kind != "f" or (high > 1 and not (array[:100] % 1).any())
    pixels = low >= 0 and high <= (255 if whole else 1)
    size = sides if len(sides) == 2 else _square_of(math.prod(sides))
    if not (pixels and size and min(size) >= _SMALLEST_SIDE):
        return "signal"
    if whole or sides == (784,):
        return "image"
    raise CapskitError(
        f"{name} may hold images of {size[0]}x{size[1]} or signals. Give {option('kind', 'image')} "
        f"or {option('kind')} signal."
    )


def _square_of(count: int) -> tuple[int, ...]:
    """The size of a grey or colour square of so many values, if there is one."""
    sides = (math.isqrt(count // channels) for channels in (1, 3))
    return next(((side, side) for side in sides if count in (side**2, 3 * side**2)), ())


def _unflatten(array: NDArray[Any], name: str, reading: Reading) -> NDArray[Any]:
    if array.ndim != 2:
        return array
    count = array.shape[1]
    sizes = reading.sides(2), reading.like and reading.like.frame, _square_of(count)
    size = next((each for each in sizes if each and count / math.prod(each) in (1, 3)), None)
    if size is None:
        raise CapskitError(
            f"{name} has rows of {count:,} numbers, which make no square image. Give their "
            f"{option('size')} as HEIGHTxWIDTH."
        )
    planar = array.reshape(len(array), -1, *size)
    interleaved = array.reshape(len(array), *size, -1).transpose(0, 3, 1, 2)
    # Colours come plane by plane, or pixel by pixel. Read rightly, a picture is smoother.
    return min(planar, interleaved, key=_roughness)


def _roughness(images: NDArray[Any]) -> float:
    return sum(np.abs(np.diff(images[:100].astype(float), axis=axis)).sum() for axis in (2, 3))


def _channels_first(array: NDArray[Any], name: str, axes: int) -> NDArray[Any]:
    shape = array.shape
    if array.ndim == axes + 1:
        array = array[:, None]
    elif array.ndim == axes + 2 and shape[1] > _MOST_CHANNELS >= shape[-1]:
        array = np.moveaxis(array, -1, 1)
    if array.ndim != axes + 2 or array.shape[1] > _MOST_CHANNELS or array.size == 0:
        sides = ", ".join(("depth", "height", "width")[-axes:])
        raise CapskitError(
            f"{name} has the shape {shape}. Reshape it to (count, {sides}), with up to "
            f"{_MOST_CHANNELS} channels before or after {sides}."
        )
    return array


def _signals(
    array: NDArray[Any], lengths: NDArray[Any] | None, name: str, reading: Reading
) -> Examples:
    """Steps of NaN at the end are padding. Any other value that is not finite is a fault."""
    if array.ndim not in (2, 3):
        raise CapskitError(f"{name} has the shape {array.shape}, not (count, steps, channels).")
    if lengths is not None and not (
        lengths.size == len(array)
        and lengths.dtype.kind in "iuf"
        and np.isin(lengths, np.arange(max(array.shape[1:]) + 1)).all()
    ):
        raise CapskitError(f"The lengths of {name} must be a count of its steps for each example.")
    array = array[..., None] if array.ndim == 2 else array
    if _has_channels_first(array, lengths, reading):
        array = array.transpose(0, 2, 1)
    limits.require_few_steps(name, array.shape[1])
    with np.errstate(over="ignore"):
        signals = torch.from_numpy(array.astype(np.float32, order="C"))
    steps = torch.arange(1, signals.shape[1] + 1)
    if lengths is not None:
        signals[steps > torch.from_numpy(lengths.astype(np.int64)).view(-1, 1)] = torch.nan
    ends = (steps * ~signals.isnan().all(2)).amax(1)
    whole = (signals.isfinite().all(2).sum(1) == ends) & (ends > 0)
    reading.faults.extend(
        f"Example {index} of {name} is empty, or has values that are missing or infinite."
        for index in (~whole).nonzero().flatten().tolist()
    )
    return unlabelled(signals, "signal").take(whole.nonzero().flatten())


def _has_channels_first(
    array: NDArray[Any], lengths: NDArray[Any] | None, reading: Reading
) -> bool:
    """As the run, --size, the lengths or the padding say; otherwise time is the longer axis."""
    _, first, last = array.shape
    if reading.like and first != last and reading.like.channels in (first, last):
        return bool(first == reading.like.channels)
    if reading.size in ((first,), (last,)):
        return bool(reading.size != (first,))
    if lengths is not None:
        return bool(lengths.max() > first)
    if array.dtype.kind == "f" and np.isnan(array[:, -1]).all(1).any():
        return False
    return bool(first < last)
