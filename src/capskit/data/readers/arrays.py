"""From arrays of inputs to examples: what kind they are, and which axis is which."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, option
from capskit.data import store, text
from capskit.data.examples import Examples, unlabelled
from capskit.data.readers import pixels, signals
from capskit.data.readers.labels import spelling
from capskit.data.readers.reading import Reading

_MOST_CHANNELS, _SMALLEST_SIDE = 4, 8


def as_examples(
    array: NDArray[Any], name: str, reading: Reading, lengths: NDArray[Any] | None = None
) -> Examples:
    """Unlabelled. The `name` is for messages."""
    if array.size == 0 or not 0 < array.ndim <= 5:
        raise CapskitError(f"{name} has the shape {array.shape}, which holds no examples.")
    is_text = array.dtype.kind in "SU" and array.size == len(array)
    if not is_text and array.dtype.kind not in "biuf":
        raise CapskitError(f"{name} holds {array.dtype}, but images are numbers.")
    kind = reading.expected_kind or (_kind_of(array, name) if lengths is None else "signal")
    is_no_table = kind == "table" and (array.ndim != 2 or reading.table.content == "mixed")
    if is_text != (kind == "text") or is_no_table or kind == "points":
        raise CapskitError(f"{name} holds {array.dtype}, where {kind} data is expected.")
    if kind in ("signal", "table"):
        return signals.as_signals(array, lengths, name, reading)
    if kind != "text":
        return _as_images(array, name, reading, kind)
    sentences = list(map(spelling, array.ravel().tolist()))
    texts = text.as_examples(sentences, reading.most_words, reading.text_schema)
    # `predict` calls the examples of an array by their indices.
    return dataclasses.replace(texts, names=None) if reading.labels == "ignored" else texts


def _as_images(array: NDArray[Any], name: str, reading: Reading, kind: str) -> Examples:
    """`(count, channels, *size)`, in uint8 or in float32 with a full scale of 1."""
    axes = 3 if kind == "volume" else 2
    low, high = array.min(), array.max()
    channel_axis = None
    if array.ndim == axes == 2:
        array, channel_axis = _unflatten(array, name, reading)
    if not (np.isfinite(low) and np.isfinite(high)):
        raise CapskitError(f"{name} has pixels that are missing or infinite. Fill them in first.")
    array = _channels_first(array, name, axes, reading)
    type_name = pixels.value_type(array.dtype)
    white = pixels.full_scale(high, type_name)
    schema = reading.decided(value_type=type_name, white=white, channel_axis=channel_axis)
    whites = pixels.full_scales(array, type_name, schema)
    if type_name != "float" and low >= 0 and high <= whites.max() <= 255:
        images = torch.from_numpy(array.astype(np.uint8, order="C"))
        images.mul_(torch.from_numpy(255 // whites).to(torch.uint8))
    else:
        images = torch.from_numpy(array.astype(np.float32, order="C"))
        images.div_(torch.from_numpy(whites))
    examples = unlabelled(images, "volume" if axes == 3 else "image")
    return dataclasses.replace(examples, schema=schema)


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
    grey, colour = math.sqrt(count), math.sqrt(count / 3)
    return next(((int(side),) * 2 for side in (grey, colour) if side.is_integer()), ())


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
    axis = reading.schema.channel_axis if reading.schema else None
    if not axis:  # read rightly, a picture is smoother
        pairs = zip(planar, interleaved, strict=True)
        is_planar = np.array([_roughness(first) <= _roughness(last) for first, last in pairs])
        if reading.schema:  # the training images were not flattened
            return np.where(is_planar[:, None, None, None], planar, interleaved), None
        axis = "first" if is_planar.mean() >= 0.5 else "last"
    return (planar if axis == "first" else interleaved), axis


def _roughness(image: NDArray[Any]) -> float:
    """The summed differences between neighbouring pixels of `(channels, height, width)`."""
    return sum(np.abs(np.diff(image.astype(np.float32), axis=axis)).sum() for axis in (1, 2))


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
    last_is_no_side = last != middle[-1] and (first == middle[0] or last < first)
    is_last = first > _MOST_CHANNELS and (last <= _MOST_CHANNELS or last_is_no_side)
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
