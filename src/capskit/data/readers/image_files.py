"""Many image files as examples of one size and one scale."""

import contextlib
import dataclasses
import functools
import math
import os
import statistics
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.task import InputKind
from capskit.data import limits, store
from capskit.data.examples import Examples, as_floats, unlabelled
from capskit.data.readers import pixels, tiff
from capskit.data.readers.pictures import Header, Picture
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import DAMAGE, Tree
from capskit.data.schema import Schema

# Pillow opens more, but some of those start other programs (EPS) or are no pictures (HDF5).
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "WEBP", "AVIF", "PPM")
_DAMAGED_PICTURE = (SyntaxError, TypeError, LookupError, ZeroDivisionError, struct.error)
_FULL_SCALES = {"uint8": 255, "uint16": 65535}
_SAMPLE, _PER_TASK, _MOST_THREADS = 200, 32, 8
# The libraries warn about metadata and size; what matters raises.
quietly = functools.partial(warnings.catch_warnings, action="ignore")

# Opens the picture of that index, or raises CapskitError.
Opener = Callable[[int], contextlib.AbstractContextManager[Picture]]


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Examples:
    """See `decode_all`."""
    examples = decode_all(lambda index: opened(tree, names[index]), len(names), reading)
    assert examples.rows is not None
    return examples.named([names[row] for row in examples.rows.tolist()])


def read_whole(tree: Tree, name: str, reading: Reading) -> Tensor:
    """`(channels, H, W)`, upright and at full size: uint8, or float32 with a full scale of 1."""
    with quietly(), opened(tree, name) as picture:
        return whole_of(picture, reading)


def read_all_whole(
    tree: Tree, names: Sequence[str], small: Examples, reading: Reading
) -> list[Tensor]:
    """`(channels, H, W)` for each of `names`, from which `read_files` made `small`.

    They are views of one buffer, with the channels and the type of `small`. Those that are not
    among its rows are empty.
    """
    assert small.rows is not None
    assert small.file_sizes is not None
    rows, reading = small.rows.tolist(), dataclasses.replace(reading, schema=small.schema)
    shapes = [(small.shape[0], 0, 0)] * len(names)
    for row, (width, height) in zip(rows, small.file_sizes[rows].tolist(), strict=True):
        shapes[row] = small.shape[0], height, width
    lengths = list(map(math.prod, shapes))
    pieces = store.allocate((sum(lengths),), small.store.dtype).split(lengths)
    wholes = [piece.view(shape) for piece, shape in zip(pieces, shapes, strict=True)]

    def fill(row: int) -> None:
        with opened(tree, names[row]) as picture:
            whole = whole_of(picture, reading)[: small.shape[0]]
        wholes[row].numpy()[:] = whole if whole.dtype == small.store.dtype else as_floats(whole)

    _in_threads(fill, rows)
    return wholes


def whole_of(picture: Picture, reading: Reading) -> Tensor:
    """As `read_whole`, for a picture that is open."""
    whole = torch.from_numpy(picture.decode(reading.background).copy())
    if picture.header.value_type != "uint8":
        _scale(whole[None], {0: picture.header.value_type}, reading)
    return whole


def decode_all(opener: Opener, count: int, reading: Reading) -> Examples:
    """Unlabelled pictures at the working size. Its `rows` are the indices of the readable ones."""
    if reading.expected_kind not in (None, "image", "volume"):
        raise CapskitError(f"The data is images, where {reading.expected_kind} data is expected.")
    headers = _survey(opener, count)
    kind, channels, size = _layout(list(headers.values()), count, reading)
    deep = any(each.value_type != "uint8" for each in headers.values())
    images = store.allocate((count, channels or 3, *size), torch.float32 if deep else torch.uint8)
    stored, faults = images.numpy(), dict[int, str]()
    coloured, file_sizes = np.zeros(count, bool), np.zeros((count, 2), np.int64)

    def decode(index: int) -> None:
        try:
            with opener(index) as picture:
                values = picture.decode(reading.background, size)
                if len(values) not in ((channels,) if channels else (1, 3)):
                    usual = channels or "1 or 3"
                    raise ValueError(f"it has {len(values)} pages or channels, and not {usual}")
            stored[index] = values if deep else values.round()
            file_sizes[index] = picture.header.size[::-1]
            coloured[index] = (values != values[0]).any()
        except CapskitError as error:
            faults[index] = str(error)

    _in_threads(decode, range(count))
    reading.faults.extend(faults[index] for index in sorted(faults))
    readable = torch.tensor([index for index in range(count) if index not in faults]).long()
    types = {index: headers[index].value_type for index in readable.tolist()}
    schema = _scale(images, types, reading) if deep else Schema(value_type="uint8", white=255)
    schema = reading.schema or dataclasses.replace(schema, pages=channels or 1)
    # A run's own channels, where they lose nothing: an image then hashes alike in any company.
    all_channels = coloured.any() or channels or (reading.like and reading.like.channels == 3)
    examples = unlabelled(images if all_channels else images[:, :1], kind)
    examples = dataclasses.replace(examples, schema=schema, file_sizes=torch.from_numpy(file_sizes))
    return examples.take(readable)


@contextlib.contextmanager
def opened(tree: Tree, name: str) -> Iterator[Picture]:
    try:
        with tree.open(name) as file:
            is_tiff = file.read(4) in tiff.STARTS
            file.seek(0)
            yield tiff.Tiff(file) if is_tiff else Picture(Image.open(file, formats=FORMATS))
    except UnidentifiedImageError as error:
        formats = ", ".join(FORMATS)
        raise CapskitError(f"{tree.shown(name)} is not an image ({formats}, TIFF).") from error
    except (*DAMAGE, *_DAMAGED_PICTURE, Image.DecompressionBombError) as error:
        reason = getattr(error, "strerror", None) or error
        raise CapskitError(f"Cannot read the image {tree.shown(name)}: {reason}") from error


def _survey(opener: Opener, count: int) -> dict[int, Header]:
    headers = {}
    with quietly():
        for index in range(count):
            with contextlib.suppress(CapskitError), opener(index) as picture:
                headers[index] = picture.header
    return headers


def _layout(
    headers: list[Header], count: int, reading: Reading
) -> tuple[InputKind, int, tuple[int, ...]]:
    """The kind; the channels, or 0 for photos; and the median size, within the largest area."""
    largest = reading.largest_side
    sample = headers[:: count // _SAMPLE + 1] or [Header((largest, largest), "uint8")]
    native = [statistics.median_low(each) for each in zip(*(it.size for it in sample), strict=True)]
    channels, depth, is_volume = sorted(each[2:] for each in sample)[(len(sample) - 1) // 2]
    # By area, so that a long strip keeps some height.
    scale = min(1, largest / math.sqrt(math.prod(native)))
    usual = tuple(max(1, round(scale * side)) for side in native)
    is_volume = reading.expected_kind == "volume" if reading.expected_kind else is_volume
    if is_volume:
        usual, native = (min(depth, largest), *usual), [depth, *native]
    elif depth > 1:
        channels = depth * (channels or 1)
    if reading.schema and reading.schema.pages:
        channels = reading.schema.pages if reading.schema.pages > 1 else 0
    size = reading.like.frame if reading.like else reading.sides(len(usual)) or usual
    if reading.asked.size and not reading.like and math.prod(size) > math.prod(native):
        advice = f"Give a smaller {option('size')}."
        limits.require_memory("Enlarging the images", 12 * count * math.prod(size), advice)
    return "volume" if is_volume else "image", channels, size


def _in_threads(task: Callable[[int], None], indices: Sequence[int]) -> None:
    batches = [indices[start : start + _PER_TASK] for start in range(0, len(indices), _PER_TASK)]
    with quietly(), ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
        list(pool.map(lambda batch: list(map(task, batch)), batches))


def _scale(images: Tensor, types: dict[int, str], reading: Reading) -> Schema:
    """Divides each of `images` by its full scale, in place."""
    stored, usual = images.numpy(), statistics.mode(types.values() or ["float"])
    highest = max((stored[at].max() for at in types if types[at] == usual), default=0)
    white = _FULL_SCALES.get(usual) or pixels.full_scale(highest, usual)
    schema = reading.decided(value_type=usual, white=white)
    for index, type_name in types.items():
        image = stored[index : index + 1]
        as_in_training = type_name == schema.value_type == "uint16"
        fixed = None if as_in_training else _FULL_SCALES.get(type_name)
        image /= fixed or pixels.full_scales(image, type_name, schema)
    return schema
