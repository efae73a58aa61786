"""One picture as people save it: in any mode, bit depth and orientation."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps


class Header(NamedTuple):
    """What is known of a picture before it is decoded."""

    size: tuple[int, ...]  # height and width
    value_type: str
    channels: int = 0  # that are separate measurements; 0 for a photo, in grey or in colour
    depth: int = 1
    is_volume: bool = False


class Picture:
    """This class is for those that Pillow opens."""

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        value_type = {"I": "int", "F": "float"}.get(image.mode, "uint8")
        if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
            value_type = "uint16"
        # To find a PNG's EXIF, which may follow its pixels, Pillow decodes it.
        turned = (image.format != "PNG" or "exif" in image.info) and _is_turned(image)
        self.header = Header(image.size if turned else image.size[::-1], value_type)

    def slices(self, background: float | None, largest: int) -> list[list[Image.Image]]:
        """For each slice, the images that hold its channels. They will be shrunk to `largest`."""
        size = self.image.size
        if largest:
            self.image.draft(None, (4 * largest,) * 2)  # a JPEG can skip detail that would be lost
        self.image.load()
        self.header = self.header._replace(size=size if _is_turned(self.image) else size[::-1])
        return [[flattened(ImageOps.exif_transpose(self.image), background)]]

    def decode(self, background: float | None, size: Sequence[int] = ()) -> NDArray[Any]:
        """`(channels, *size)` in the file's own units. With two sides, its pages are channels."""

        def planes(image: Image.Image) -> NDArray[Any]:
            image = image.resize((size[-1], size[-2]), Image.Resampling.BILINEAR) if size else image
            return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

        slices = self.slices(background, max(size, default=0))
        values = np.stack([np.concatenate(list(map(planes, each))) for each in slices], 1)
        if len(size) == 3:
            stack = torch.from_numpy(values.astype(np.float32))
            return F.interpolate(stack[None], size, mode="area")[0].numpy()
        if self.header.depth > 1 and not self.header.channels:
            if (values != values[0]).any():
                raise ValueError("its pages are in colour, and so no channels. Read it as a volume")
            values = values[:1]
        return values.reshape(-1, *values.shape[2:])


def _is_turned(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def flattened(image: Image.Image, background: float | None) -> Image.Image:
    """Grey or RGB bytes, or floats."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, dtype=np.float32)
        if not np.isfinite(values).all():
            raise ValueError("it has pixels that are missing or infinite")
        return Image.fromarray(values)
    mode = "L" if image.mode in ("1", "L", "LA") else "RGB"
    if image.has_transparency_data:
        grey = 255 if background is None else round(255 * background)
        canvas = Image.new("RGBA", image.size, (grey, grey, grey, 255))
        image = Image.alpha_composite(canvas, image.convert("RGBA"))
    return image.convert(mode)
