"""Image files as people save them: any size, mode, bit depth and orientation."""

import contextlib
import math
import os
import statistics
import struct
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import IO, Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from capskit.core.errors import CapskitError
from capskit.data import store
from capskit.data.examples import Examples, unlabelled
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import DAMAGE, Tree

# Pillow opens more, but some of those start other programs (EPS) or are no pictures (HDF5).
FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "AVIF", "PPM")
_SUFFIXES = (
    *(".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"),
    *(".avif", ".pbm", ".pgm", ".ppm", ".pnm"),
)
_UNREAD_SUFFIXES = (".heic", ".heif", ".jxl", ".dng", ".cr2", ".cr3", ".nef", ".arw")
_UNREADABLE = (*DAMAGE, SyntaxError, TypeError, struct.error, Image.DecompressionBombError)
_SAMPLE, _PER_TASK, _MOST_THREADS = 200, 32, 8

# Opens the picture of that index, or raises CapskitError.
Opener = Callable[[int], contextlib.AbstractContextManager[Image.Image]]


def is_image_name(name: str) -> bool:
    return name.lower().endswith(_SUFFIXES)


def is_unread_photo(name: str) -> bool:
    return name.lower().endswith(_UNREAD_SUFFIXES)


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Examples:
    """See `decode_all`."""

    def opener(index: int) -> contextlib.AbstractContextManager[Image.Image]:
        return _opened(lambda: tree.open(names[index]), lambda: tree.shown(names[index]))

    pictures = decode_all(opener, len(names), reading)
    assert pictures.rows is not None
    return pictures.named([names[row] for row in pictures.rows.tolist()])


def decode_all(opener: Opener, count: int, reading: Reading) -> Examples:
    """Unlabelled pictures at the working size. Its `rows` are the indices of the readable ones."""
    like = reading.like
    if reading.expected_kind not in (None, "image"):
        raise CapskitError(f"The data is images, where {reading.expected_kind} data is expected.")
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about metadata and size; what matters raises
        usual, deep = _survey(opener, count, reading.largest_side)
        size = like.frame if like else reading.sides(2) or usual
        images = store.allocate((count, 3, *size), torch.float32 if deep else torch.uint8)
        pixels, coloured, faults = images.numpy(), np.zeros(count, bool), dict[int, str]()

        def decode_some(start: int) -> None:
            for index in range(start, min(start + _PER_TASK, count)):
                try:
                    with opener(index) as image:
                        values = _decode(image, size, like.background if like else None)
                except CapskitError as error:
                    faults[index] = str(error)
                    continue
                pixels[index] = values / 255 if deep else values.round()
                coloured[index] = (values != values[0]).any()

        pool = ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS))
        try:
            list(pool.map(decode_some, range(0, count, _PER_TASK)))
        finally:
            pool.shutdown(cancel_futures=True)  # or Ctrl-C would wait for every picture
    reading.faults.extend(faults[index] for index in sorted(faults))
    readable = torch.tensor(
        [index for index in range(count) if index not in faults], dtype=torch.long
    )
    # A run's own channels, where they lose nothing: an image then hashes alike in any company.
    colour = coloured.any() or (like is not None and like.shape[0] == 3)
    return unlabelled(images if colour else images[:, :1]).take(readable)


@contextlib.contextmanager
def _opened(stream: Callable[[], IO[bytes]], name: Callable[[], str]) -> Iterator[Image.Image]:
    try:
        # Given a name, Pillow maps an uncompressed TIFF, and then turns it wrongly.
        with stream() as file, Image.open(file, formats=FORMATS) as image:
            yield image
    except UnidentifiedImageError as error:
        raise CapskitError(f"{name()} is not an image ({', '.join(FORMATS)}).") from error
    except _UNREADABLE as error:
        reason = getattr(error, "strerror", None) or error
        raise CapskitError(f"Cannot read the image {name()}: {reason}") from error


def _survey(opener: Opener, count: int, largest: int) -> tuple[tuple[int, ...], bool]:
    """From some headers: the median size within `largest`, and whether any has over 8 bits."""
    sizes, deep = [], False
    for index in range(0, count, count // _SAMPLE + 1):
        with contextlib.suppress(CapskitError), opener(index) as image:
            # Pillow gives a TIFF's size as it will be once turned.
            turned = (
                image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
            )
            sizes.append(image.size if turned else image.size[::-1])
            deep |= image.mode.startswith(("I", "F"))
    sides = [statistics.median_low(each) for each in zip(*sizes or [(largest,) * 2], strict=True)]
    # By area, so that a long strip keeps some height.
    scale = min(1, largest / math.sqrt(math.prod(sides)))
    return tuple(max(1, round(scale * side)) for side in sides), deep


def _decode(image: Image.Image, size: Sequence[int], background: float | None) -> NDArray[Any]:
    """`(1 or 3, *size)` values from 0 to 255."""
    image.draft(None, (4 * max(size),) * 2)  # a JPEG can skip detail that would be averaged away
    image.load()
    image = _plain(ImageOps.exif_transpose(image), background)
    values = np.asarray(image.resize((size[1], size[0]), Image.Resampling.BILINEAR))
    return values[None] if values.ndim == 2 else values.transpose(2, 0, 1)


def _plain(image: Image.Image, background: float | None) -> Image.Image:
    """Grey or RGB, with values from 0 to 255."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip these, not scale them
        values = np.asarray(image, dtype=np.float32)
        low, high = values.min(), values.max()
        if image.mode == "F":
            white = 1 if high <= 1 else 255
        else:
            white = 255 if image.mode == "I" and high <= 255 else 65535
        if not (low >= 0 and high <= white):
            raise ValueError(f"its values run from {low:g} to {high:g}, outside 0 to {white}")
        return Image.fromarray(values * np.float32(255 / white))
    if image.has_transparency_data:
        grey = 255 if background is None else round(255 * background)
        canvas = Image.new("RGBA", image.size, (grey, grey, grey, 255))
        image = Image.alpha_composite(canvas, image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")
