"""One picture as people save it: in any mode, bit depth and orientation."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps


class Picture:
    """What is known of it before it is decoded. This class is for those that Pillow opens."""

    is_photo = True  # grey or in colour; otherwise its channels are separate measurements
    channels = depth = 1
    has_depth = False  # whether the file says that its pages are slices, and not channels

    def __init__(self, image: Image.Image) -> None:
        self.image = image
        # To find a PNG's EXIF, which may follow its pixels, Pillow decodes it.
        has_exif = image.format != "PNG" or "exif" in image.info
        turned = has_exif and image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        self.size: tuple[int, ...] = image.size if turned else image.size[::-1]  # height, width
        self.value_type = {"I": "int", "F": "float"}.get(image.mode, "uint8")
        if image.mode.startswith("I;16") or (image.mode == "I" and image.format == "PPM"):
            self.value_type = "uint16"
        # A camera's JPEG may hold a preview as a second frame, which is no loss.
        self.unread_frames = image.format != "MPO" and getattr(image, "is_animated", False)

    def slices(
        self, background: float | None, largest: int | None = None
    ) -> list[list[Image.Image]]:
        """For each slice, the images that hold its channels. They will be shrunk to `largest`."""
        stored_size = self.image.size
        if largest:
            self.image.draft(None, (4 * largest,) * 2)  # a JPEG can skip detail that would be lost
        self.image.load()
        turned = self.image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)
        self.size = stored_size if turned else stored_size[::-1]
        return [[flattened(ImageOps.exif_transpose(self.image), background)]]

    def decode(self, background: float | None, size: Sequence[int] = ()) -> NDArray[Any]:
        """`(channels, *size)` in the file's own units. With two sides, its pages are channels."""

        def planes(image: Image.Image) -> NDArray[Any]:
            image = image.resize((size[-1], size[-2]), Image.Resampling.BILINEAR) if size else image
            return np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)

        slices = self.slices(background, max(size, default=None))
        values = np.stack([np.concatenate(list(map(planes, each))) for each in slices], 1)
        if len(size) == 3:
            stack = torch.from_numpy(values.astype(np.float32))
            return F.interpolate(stack[None], size, mode="area")[0].numpy()
        if self.depth > 1 and self.is_photo and (values != values[0]).any():
            raise ValueError("its pages are in colour, and so are no channels. Read it as a volume")
        values = values[:1] if self.depth > 1 and self.is_photo else values
        return values.reshape(-1, *values.shape[2:])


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
