"""From arrays of inputs to examples: what kind they are, and which axis is which."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, option
from capskit.data import store, text
from capskit.data.examples import Examples, unlabelled
from capskit.data.readers import pixels, signals
from capskit.data.readers.reading import Reading

Arrays = Mapping[str, NDArray[Any]]  # by a name for messages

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
        if (
            (kind == "text") != (array.dtype.kind in "SU")
            or kind == "points"
            or (kind == "table" and (array.ndim != 2 or reading.table.content == "mixed"))
        ):
            raise CapskitError(f"{name} holds {array.dtype}, where {kind} data is expected.")
    found = []
    for name, array in arrays.items():
        if kind == "text":
            sentences = (
                np.char.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array
            )
            examples = text.as_examples(
                sentences.ravel().tolist(), reading.most_words, reading.text_schema
            )
        elif kind == "signal" or (kind == "table" and array.ndim == 2):
            examples = signals.as_signals(array, lengths.get(name), name, reading)
        else:
            examples = as_images(array, name, reading, axes=3 if kind == "volume" else 2)
        found.append(examples)
        reading = dataclasses.replace(reading, schema=examples.schema)
    return found


def as_images(array: NDArray[Any], name: str, reading: Reading, axes: int = 2) -> Examples:
    """`(count, channels, *size)`, in uint8 or in float32 with a full scale of 1."""
    low, high, channel_axis = array.min(), array.max(), None
    if array.ndim == axes == 2:
        array, channel_axis = _unflatten(array, name, reading)
    if not (np.isfinite(low) and np.isfinite(high)):
        raise CapskitError(f"{name} has pixels that are missing or infinite. Fill them in first.")
    array, type_name = _channels_first(array, name, axes, reading), pixels.value_type(array.dtype)
    white = pixels.full_scale(high, type_name)
    schema = reading.decided(value_type=type_name, white=white, channel_axis=channel_axis)
    whites = pixels.full_scales(array, type_name, schema)
    if type_name != "float" and low >= 0 and high <= whites.max() <= 255:
        images = torch.from_numpy(array.astype(np.uint8, order="C"))
        images.mul_(torch.from_numpy(255 // whites).to(torch.uint8))
    else:
        images = torch.from_numpy(array.astype(np.float32, order="C"))
        images.div_(torch.from_numpy(whites))
    return dataclasses.replace(
        unlabelled(images, "image" if axes == 2 else "volume"), schema=schema
    )


def _kind_of(array: NDArray[Any], name: str) -> str:
    sides = array.shape[1:]
    if array.dtype.kind in "SU":
        return "text"
    if len(sides) > 2:
        return "image" if len(sides) == 3 and min(sides[::2]) <= _MOST_CHANNELS else "volume"
    if len(sides) == 2 and (sides[0] == sides[1] or (array.dtype.kind in "bu" and min(sides) > 1)):
        return "image"
    low, high = array.min(), array.max()
    whole = array.dtype.kind != "f" or (low >= 0 and high > 1 and not (array % 1).any())
    like_pixels = low >= 0 and high <= (255 if whole else 1)
    size = sides if len(sides) == 2 else _square_of(math.prod(sides))
    if not (like_pixels and size and min(size) >= _SMALLEST_SIDE):
        return "signal"
    if len(sides) == 1 and not signals.are_ordered(array):
        return "signal"
    if whole or sides == (784,):
        return "image"
    raise CapskitError(
        f"{name} may hold images of {size[0]}x{size[1]} or signals. Give {option('kind', 'image')} "
        f"or {option('kind', 'signal')}."
    )


def _square_of(count: int) -> tuple[int, ...]:
    """The size of a grey or colour square of so many values, if there is one."""
    sides = (math.isqrt(count // channels) for channels in (1, 3))
    return next(((side, side) for side in sides if count in (side**2, 3 * side**2)), ())


def _unflatten(array: NDArray[Any], name: str, reading: Reading) -> tuple[NDArray[Any], str | None]:
    """The images, and whether their colours came "first", plane by plane, or "last"."""
    count = array.shape[1]
    sizes = reading.sides(2), reading.like and reading.like.frame, _square_of(count)
    size = next((each for each in sizes if each and count / math.prod(each) in (1, 3)), None)
    if size is None:
        raise CapskitError(
            f"{name} has rows of {count:,} numbers, which make no square image. Give their "
            f"{option('size')} as HEIGHTxWIDTH."
        )
    planar = array.reshape(len(array), -1, *size)
    if planar.shape[1] == 1:
        return planar, None
    interleaved = array.reshape(len(array), *size, -1).transpose(0, 3, 1, 2)
    layouts = {"first": planar, "last": interleaved}
    if reading.schema and (axis := reading.schema.channel_axis):
        return layouts[axis], axis
    # Read rightly, a picture is smoother.
    smoother = _roughness(planar) <= _roughness(interleaved)
    if reading.schema:  # the training images were not flattened
        return np.where(smoother[:, None, None, None], planar, interleaved), None
    majority = "first" if smoother.mean() >= 0.5 else "last"
    return layouts[majority], majority


def _roughness(images: NDArray[Any]) -> NDArray[Any]:
    """`(count,)`: the summed differences between neighbouring pixels."""
    floats = (image.astype(np.float32) for image in images)
    return np.array(
        [sum(np.abs(np.diff(each, axis=axis)).sum() for axis in (1, 2)) for each in floats]
    )


def _channels_first(array: NDArray[Any], name: str, axes: int, reading: Reading) -> NDArray[Any]:
    """The channels are on the model's axis; or else on the end that is few, or unlike the sides."""
    if array.ndim == axes + 1:
        return array[:, None]
    if array.ndim != axes + 2:
        sides = ", ".join(("depth", "height", "width")[-axes:])
        raise CapskitError(
            f"{name} has the shape {array.shape}. Reshape it to (count, {sides}), with any "
            f"channels before or after {sides}."
        )
    first, *middle, last = array.shape[1:]
    is_last = first > _MOST_CHANNELS and (
        last <= _MOST_CHANNELS or (last != middle[-1] and (first == middle[0] or last < first))
    )
    if reading.like and first != last and reading.like.channels in (first, last):
        is_last = last == reading.like.channels
    return np.moveaxis(array, -1, 1) if is_last else array


def as_array(values: Any) -> NDArray[Any]:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        return (values.float() if values.is_floating_point() else values).numpy()
    if isinstance(values, Sequence) and not isinstance(values, str | bytes) and len(values):
        return _stack([as_array(values[index]) for index in range(len(values))])
    array = np.asarray(values)
    if array.dtype == object and array.ndim == 1:  # such as a column of pandas
        return as_array(array.tolist())
    return array


def _stack(items: list[NDArray[Any]]) -> NDArray[Any]:
    """Signals `(steps, ...)` of different lengths are padded with NaN."""
    worded = [item.dtype.kind in "SUO" for item in items]
    if any(worded) and (not all(worded) or any(item.ndim for item in items)):
        raise CapskitError(
            "Texts and labels should be one string each, with none missing. For several labels, "
            "give rows of zeros and ones."
        )
    if len({item.shape for item in items}) == 1:
        return np.stack(items)
    if len({item.shape[1:] for item in items}) > 1 or {item.ndim for item in items} - {1, 2}:
        raise CapskitError(
            "The examples differ in shape. Only PIL images may, and signals of (steps, channels) "
            "in their steps."
        )
    shape = len(items), max(map(len, items)), *items[0].shape[1:]
    padded = store.allocate(shape, torch.float32).fill_(torch.nan).numpy()
    for row, item in zip(padded, items, strict=True):
        row[: len(item)] = item
    return padded
