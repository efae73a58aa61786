"""Many image files as examples of one size and one scale."""

import contextlib
import dataclasses
import logging
import math
import os
import statistics
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, UnidentifiedImageError
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.task import InputKind
from capskit.data import limits, store
from capskit.data.examples import Examples, as_floats, unlabelled
from capskit.data.readers import pictures, pixels
from capskit.data.readers.pictures import Picture
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import DAMAGE, Tree
from capskit.data.schema import Schema

log = logging.getLogger(__name__)

# Pillow opens more, but some of those start other programs (EPS) or are no pictures (HDF5).
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
_UNREADABLE = (
    *DAMAGE,
    SyntaxError,
    TypeError,
    LookupError,
    struct.error,
    Image.DecompressionBombError,
)
_MOST_CHANNELS = 4  # more pages than this are a volume
_FULL_SCALES = {"uint8": 255, "uint16": 65535}
_SAMPLE, _PER_TASK, _MOST_THREADS = 200, 32, 8

# Opens the picture of that index, or raises CapskitError.
Opener = Callable[[int], contextlib.AbstractContextManager[Picture]]


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_unread_photo(name: str) -> bool:
    return name.lower().endswith(_UNREAD_SUFFIXES)


class _Header(NamedTuple):
    size: tuple[int, ...]  # height and width
    value_type: str
    pages: int


class _Decoded(NamedTuple):
    images: Tensor  # (count, *shape), with the values as the files have them
    file_sizes: Tensor  # (count, 2): width and height
    faults: dict[int, str]  # by index
    coloured: bool  # whether any file is


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Examples:
    """See `decode_all`."""
    examples = decode_all(lambda index: _opened(tree, names[index]), len(names), reading)
    assert examples.rows is not None
    return examples.named([names[row] for row in examples.rows.tolist()])


def read_whole(tree: Tree, name: str, reading: Reading) -> Tensor:
    """`(channels, H, W)`, upright and at full size: uint8, or float32 with a full scale of 1."""
    with warnings.catch_warnings(action="ignore"):  # about metadata and size; what matters raises
        return _whole(tree, name, reading)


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
        whole = _whole(tree, names[row], reading)[: small.shape[0]]
        wholes[row].numpy()[:] = whole if whole.dtype == small.store.dtype else as_floats(whole)

    with warnings.catch_warnings(action="ignore"):
        _in_threads(fill, rows)
    return wholes


def whole_of(picture: Picture, reading: Reading) -> Tensor:
    """As `read_whole`, for a picture that is open."""
    background = reading.like.background if reading.like else None
    type_name = pictures.value_type(picture)
    pages = pictures.count_pages(picture)
    whole = torch.from_numpy(pictures.decode_whole(picture, pages, background))
    if type_name == "uint8":
        return whole.byte()
    _scale(whole[None], {0: type_name}, reading)
    return whole


def _whole(tree: Tree, name: str, reading: Reading) -> Tensor:
    with _opened(tree, name) as picture:
        return whole_of(picture, reading)


def decode_all(opener: Opener, count: int, reading: Reading) -> Examples:
    """Unlabelled pictures at the working size. Its `rows` are the indices of the readable ones."""
    if reading.expected_kind not in (None, "image", "volume"):
        raise CapskitError(f"The data is images, where {reading.expected_kind} data is expected.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about metadata and size; what matters raises
        headers = _survey(opener, count)
        kind, shape = _layout(headers, count, reading)
        deep = any(each.value_type != "uint8" for each in headers.values())
        pages = _usual_pages(headers, reading) if kind == "image" else 0
        decoded = _decode_in_threads(opener, count, shape, deep, reading, pages)
    images, file_sizes, faults, coloured = decoded
    reading.faults.extend(faults[index] for index in sorted(faults))
    readable = torch.tensor([index for index in range(count) if index not in faults]).long()
    types = {index: headers[index].value_type for index in readable.tolist()}
    schema = (
        _scale(images, types, reading) if deep else reading.decided(value_type="uint8", white=255)
    )
    schema = reading.schema or dataclasses.replace(schema, pages=pages)
    # A run's own channels, where they lose nothing: an image then hashes alike in any company.
    all_channels = (
        coloured or pages > 1 or (reading.like is not None and reading.like.channels == 3)
    )
    examples = unlabelled(images if all_channels else images[:, :1], kind)
    return dataclasses.replace(examples, schema=schema, file_sizes=file_sizes).take(readable)


@contextlib.contextmanager
def _opened(tree: Tree, name: str) -> Iterator[Picture]:
    try:
        with tree.open(name) as file:
            if (planes := pictures.scientific_planes(file)) is not None:
                yield planes
                return
            # Given a name, Pillow maps an uncompressed TIFF, and then turns it wrongly.
            with Image.open(file, formats=FORMATS) as image:
                yield image
    except UnidentifiedImageError as error:
        raise CapskitError(f"{tree.shown(name)} is not an image ({', '.join(FORMATS)}).") from error
    except _UNREADABLE as error:
        reason = getattr(error, "strerror", None) or error
        raise CapskitError(f"Cannot read the image {tree.shown(name)}: {reason}") from error


def _survey(opener: Opener, count: int) -> dict[int, _Header]:
    headers, animations = {}, 0
    for index in range(count):
        with contextlib.suppress(CapskitError), opener(index) as picture:
            pages = pictures.count_pages(picture)
            headers[index] = _Header(pictures.size_of(picture), pictures.value_type(picture), pages)
            animations += pictures.has_unread_frames(picture, pages)
    if animations:
        log.warning("Read only the first frame of %d images that have several.", animations)
    return headers


def _usual_pages(headers: dict[int, _Header], reading: Reading) -> int:
    if reading.schema and reading.schema.pages:
        return reading.schema.pages
    return statistics.median_low([each.pages for each in headers.values()] or [1])


def _layout(
    headers: dict[int, _Header], count: int, reading: Reading
) -> tuple[InputKind, tuple[int, ...]]:
    """The kind, and the shape of one input: the median size, within the largest area."""
    pages, largest = _usual_pages(headers, reading), reading.largest_side
    sample = [each.size for at, each in headers.items() if at % (count // _SAMPLE + 1) == 0]
    native = [statistics.median_low(each) for each in zip(*sample or [(largest,) * 2], strict=True)]
    # By area, so that a long strip keeps some height.
    scale = min(1, largest / math.sqrt(math.prod(native)))
    usual = tuple(max(1, round(scale * side)) for side in native)
    volume = (reading.expected_kind or ("volume" if pages > _MOST_CHANNELS else "")) == "volume"
    if volume:
        usual, native = (min(pages, largest), *usual), [pages, *native]
    size = reading.like.frame if reading.like else reading.sides(len(usual)) or usual
    if reading.asked.size and not reading.like and math.prod(size) > math.prod(native):
        advice = f"Give a smaller {option('size')}."
        limits.require_memory("Enlarging the images", 12 * count * math.prod(size), advice)
    if volume:
        return "volume", (3, *size)
    return "image", (pages if pages > 1 else 3, *size)


def _decode_in_threads(
    opener: Opener, count: int, shape: tuple[int, ...], deep: bool, reading: Reading, pages: int
) -> _Decoded:
    images = store.allocate((count, *shape), torch.float32 if deep else torch.uint8)
    stored, coloured, faults = images.numpy(), np.zeros(count, bool), dict[int, str]()
    file_sizes = np.zeros((count, 2), np.int64)
    background = reading.like.background if reading.like else None

    def decode_some(start: int) -> None:
        for index in range(start, min(start + _PER_TASK, count)):
            try:
                with opener(index) as picture:
                    found = pictures.count_pages(picture)
                    if pages and found != pages:
                        raise ValueError(f"it has {found} pages, and the others have {pages}")
                    file_sizes[index] = pictures.exact_size_of(picture)[::-1]
                    values = pictures.decode(picture, found, shape[1:], background)
            except CapskitError as error:
                faults[index] = str(error)
                continue
            stored[index] = values if deep else values.round()
            coloured[index] = (values != values[0]).any()

    _in_threads(decode_some, range(0, count, _PER_TASK))
    return _Decoded(images, torch.from_numpy(file_sizes), faults, bool(coloured.any()))


def _in_threads(task: Callable[[int], None], indices: Sequence[int]) -> None:
    pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
    try:
        list(pool.map(task, indices))
    finally:
        pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every picture


def _scale(images: Tensor, types: dict[int, str], reading: Reading) -> Schema:
    """Divides each of `images` by its full scale, in place."""
    stored, usual = images.numpy(), statistics.mode(types.values() or ["float"])
    highest = max((stored[at].max() for at in types if types[at] == usual), default=0)
    white = _FULL_SCALES.get(usual) or pixels.full_scale(highest, usual)
    schema = reading.decided(value_type=usual, white=white)
    for index, type_name in types.items():
        image = stored[index : index + 1]
        if type_name == "uint8":
            image /= 255
        elif type_name == "uint16" and schema.value_type != "uint16":
            image /= _FULL_SCALES[type_name]
        else:
            image /= pixels.full_scales(image, type_name, schema)
    return schema
