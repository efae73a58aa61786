"""TIFF files, by their own axes, sample types and tags."""

import math
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from capskit.data import limits
from capskit.data.readers import pixels
from capskit.data.readers.pictures import Header, Picture, flattened

STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_INVERTED_GREY, _GREY, _PALETTE, _CMYK, _YCBCR, _LAB = 0, 1, 3, 5, 6, 8  # photometric codes
_ALPHAS = (1, 2)  # codes of extra samples
_ORIENTATION, _JPEG = 274, 7
_MODES = {_CMYK: "CMYK", _LAB: "LAB", _YCBCR: "YCbCr"}
_MOST_CHANNELS = 4  # more pages than this are a volume, unless the file says what they are


class Tiff(Picture):
    """Its samples and its axis C are channels. All other axes but X and Y make the depth."""

    def __init__(self, file: IO[bytes]) -> None:
        import tifffile

        everything = tifffile.TiffFile(file, name="image").series
        first = everything[0]
        # Pages that were appended one by one each make a series.
        self.series = [each for each in everything if each.shape == first.shape]
        self.page, sides = first.keyframe, dict(zip(first.axes, first.shape, strict=True))
        self.orientation = int(self.page.tags.valueof(_ORIENTATION, 1))
        # Writers call any fourth sample alpha. Only in a photo of bytes is that likely to be true.
        extras = self.page.extrasamples
        self.has_alpha = first.dtype == np.uint8 and len(extras) == 1 and extras[0] in _ALPHAS
        self.channels = sides.get("C", 1) * sides.get("S", 1)
        size = (sides["Y"], sides["X"])[:: -1 if self.orientation > 4 else 1]
        depth = len(self.series) * first.size // math.prod(size) // self.channels
        in_colour = self.page.photometric not in (_INVERTED_GREY, _GREY)
        is_plain = len(extras) == self.has_alpha and (in_colour or self.channels <= 1 + len(extras))
        self.is_photo = "C" not in sides and is_plain
        has_slices = not self.is_photo or "Z" in sides or "T" in sides
        is_volume = depth > (1 if has_slices else _MOST_CHANNELS)
        as_bytes = first.dtype == bool or self.page.photometric == _PALETTE
        value_type = "uint8" if as_bytes else pixels.value_type(first.dtype)
        measurements = 0 if self.is_photo else self.channels
        self.header = Header(size, value_type, measurements, depth, is_volume)

    def slices(self, background: float | None, largest: int) -> list[list[Image.Image]]:
        first = self.series[0]
        limits.require_memory("it", 4 * first.nbytes * len(self.series), "Save it in smaller tiles")
        last = [first.axes.index(axis) + 1 for axis in "YXCS" if axis in first.axes]
        values = np.stack([each.asarray() for each in self.series])
        values = np.moveaxis(values, last, range(-len(last), 0))
        values = values.reshape(self.header.depth, self.page.imagelength, -1, self.channels)
        return [self._images(self._upright(each), background) for each in values]

    def _upright(self, values: NDArray[Any]) -> NDArray[Any]:
        values = values.swapaxes(0, 1) if self.orientation > 4 else values
        values = values[::-1] if self.orientation in (3, 4, 7, 8) else values
        return values[:, ::-1] if self.orientation in (2, 3, 6, 7) else values

    def _images(self, values: NDArray[Any], background: float | None) -> list[Image.Image]:
        """From `(height, width, channels)`."""
        meaning, highest = self.page.photometric, 2 ** int(np.max(self.page.bitspersample)) - 1
        if meaning == _INVERTED_GREY and values.dtype.kind in "bu":
            values = highest - values.astype(np.uint8 if highest == 1 else values.dtype)
        if meaning == _PALETTE:
            colours = np.asarray(self.page.colormap).T
            values = (colours >> 8 * int(colours.max() > 255)).astype(np.uint8)[values[..., 0] * 1]
        elif highest < 255:
            values = values.astype(np.uint8) * (255 // highest)
        if self.is_photo and values.dtype == np.uint8:
            plain = ("L" if values.shape[2] < 3 else "RGB") + "A" * self.has_alpha
            is_converted = meaning == _YCBCR and self.page.compression == _JPEG
            mode = plain if is_converted else _MODES.get(meaning, plain)
            samples = values[..., : Image.getmodebands(mode)].tobytes()
            return [flattened(Image.frombytes(mode, values.shape[1::-1], samples), background)]
        values = values if values.dtype == np.uint8 else values.astype(np.float32)
        return [flattened(Image.fromarray(each), None) for each in values.transpose(2, 0, 1)]
