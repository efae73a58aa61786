"""Image files as people save them: any size, mode, bit depth and orientation."""

import logging
import os
import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageOps, UnidentifiedImageError
from torch import Tensor

from capskit.core.errors import CapskitError, some
from capskit.data.preprocessing import Preprocessing, border_level
from capskit.data.sources import Source

log = logging.getLogger(__name__)

# Pillow opens more, but some of those start other programs (EPS) or are no pictures (HDF5).
_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".png", ".jpg", ".jpeg", ".jpe", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".pbm", ".pgm", ".ppm", ".pnm"}
_SYSTEM_FILES = {"thumbs.db", "desktop.ini", "__macosx"}


def find_images(inputs: Iterable[Source]) -> list[str]:
    """Each file as it was given, and the images below each folder in sorted order."""
    found = []
    for given in (os.fspath(each) for each in inputs):
        if os.path.isdir(given):
            found += _images_below(given)
        elif os.path.exists(given):
            found.append(given)
        else:
            raise CapskitError(f"There is no file or folder {given!r}.")
    return found


def _images_below(folder: str) -> list[str]:
    images: list[str] = []
    others: list[str] = []
    for path in sorted(Path(folder).rglob("*")):
        parts = path.relative_to(folder).parts
        if path.is_dir() or any(p.startswith(".") or p.lower() in _SYSTEM_FILES for p in parts):
            continue
        (images if path.suffix.lower() in _SUFFIXES else others).append(str(path))
    if not images:
        raise CapskitError(f"{folder} holds no image files ({', '.join(_FORMATS)}).")
    if others:
        log.warning("Skipped what is not named as an image (%d): %s", len(others), some(others, 3))
    return images


def read_image(path: str, preprocessing: Preprocessing) -> Tensor:
    """The file as `preprocessing.shape` floats in [0, 1]."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # about metadata and size; what matters raises
            # Given a name, Pillow maps an uncompressed TIFF, and then turns it wrongly.
            with open(path, "rb") as stream, Image.open(stream, formats=_FORMATS) as file:
                file.load()
                bands = _bands(ImageOps.exif_transpose(file), preprocessing.background)
    except UnidentifiedImageError as error:
        raise CapskitError(f"{path} is not an image ({', '.join(_FORMATS)}).") from error
    except (OSError, ValueError, SyntaxError, EOFError, Image.DecompressionBombError) as error:
        raise CapskitError(f"Cannot read the image {path}: {error}") from error
    if preprocessing.shape[0] == 2:  # such as a stereo pair, which no picture file holds
        bands = (Image.merge("RGB", bands).convert("L"),) if len(bands) == 3 else bands
    elif preprocessing.shape[0] == 4:
        raise CapskitError(
            f"The model takes 4 channels, and {path} gives 1 or 3. Use capskit.load."
        )
    size = preprocessing.frame[1], preprocessing.frame[0]
    small = [np.array(band.convert("F").resize(size, Image.Resampling.BILINEAR)) for band in bands]
    return preprocessing.apply(torch.from_numpy(np.stack(small))[None] / 255)[0]


def _bands(image: Image.Image, background: float | None) -> tuple[Image.Image, ...]:
    """One grey or three colour bands, with values from 0 to 255."""
    if image.mode.startswith(("I", "F")):  # Pillow would clip these, not scale them
        values = np.asarray(image, dtype=np.float32)
        low, high = values.min(), values.max()
        if image.mode == "F":
            white = 1 if high <= 1 else 255
        else:
            white = 255 if image.mode == "I" and high <= 255 else 65535
        if not (low >= 0 and high <= white):
            raise ValueError(f"its values run from {low:g} to {high:g}, outside 0 to {white}")
        return (Image.fromarray(values * np.float32(255 / white)),)
    if image.has_transparency_data:
        grey = 255 if background is None else round(255 * background)
        canvas = Image.new("RGBA", image.size, (grey, grey, grey, 255))
        image = Image.alpha_composite(canvas, image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB").split()


def unlike_training(image: Tensor, preprocessing: Preprocessing) -> str | None:
    """Why the scores of a `(channels, H, W)` image may mean little, if there is a plain reason."""
    background = preprocessing.background
    if background is None:
        return None
    shade = "dark" if background < 0.5 else "light"
    if image.max() - image.min() < 0.1:
        return f"is blank or very faint (transparent parts count as {shade})"
    if abs(float(border_level(image[None])) - background) > 0.3:
        return f"lacks the {shade} background of the training images; it may need inverting"
    return None
