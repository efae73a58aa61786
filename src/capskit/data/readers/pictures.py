"""One picture as people save it: in any mode, bit depth and orientation, with any pages."""

from collections.abc import Sequence
from typing import IO, Any

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps

from capskit.data import limits
from capskit.data.readers import pixels

Picture = Image.Image | NDArray[Any]  # the array is `(page, height, width)`

_TIFF_STARTS = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")


def scientific_planes(file: IO[bytes]) -> NDArray[Any] | None:
    """The planes of a TIFF whose samples Pillow would cut down or refuse; otherwise None."""
    start = file.read(4)
    file.seek(0)
    if start not in _TIFF_STARTS:
        return None
    import tifffile

    with tifffile.TiffFile(file, name="image") as tiff:
        page, planes = tiff.pages.first, None
        samples, bits = page.samplesperpixel, np.max(page.bitspersample)
        colour = page.photometric != tifffile.PHOTOMETRIC.MINISBLACK or samples == 2
        half_floats = page.dtype == np.float16
        if bits > 32 or half_floats or (samples > 1 and (bits > 8 or not colour)):
            series = tiff.series[0]
            limits.require_memory("it", 4 * series.nbytes, "Save it in tiles of less size")
            axes = [series.axes.index(axis) for axis in "YX"]
            values = np.moveaxis(series.asarray(), axes, (-2, -1))
            planes = values.reshape(-1, *values.shape[-2:])
    file.seek(0)
    return planes


def size_of(picture: Picture) -> tuple[int, ...]:
    """The height and width, once it is upright."""
    if not isinstance(picture, Image.Image):
        return picture.shape[1:]
    # Pillow gives a TIFF's size as it will be once turned, and decodes a PNG to find its EXIF.
    has_exif = picture.format != "TIFF" and (picture.format != "PNG" or "exif" in picture.info)
    return picture.size if has_exif and _lies_on_its_side(picture) else picture.size[::-1]


def exact_size_of(picture: Picture) -> tuple[int, ...]:
    """As `size_of`, but this decodes a PNG, whose EXIF may follow its pixels."""
    if isinstance(picture, Image.Image) and picture.format == "PNG" and _lies_on_its_side(picture):
        return picture.size
    return size_of(picture)


def _lies_on_its_side(image: Image.Image) -> bool:
    return image.getexif().get(ExifTags.Base.Orientation) in (5, 6, 7, 8)


def value_type(picture: Picture) -> str:
    if not isinstance(picture, Image.Image):
        return pixels.value_type(picture.dtype)
    if picture.mode.startswith("I;16") or (picture.mode == "I" and picture.format == "PPM"):
        return "uint16"
    return {"I": "int", "F": "float"}.get(picture.mode, "uint8")


def count_pages(picture: Picture) -> int:
    """Those of a TIFF, up to any of another size, such as a thumbnail."""
    if not isinstance(picture, Image.Image):
        return len(picture)
    if picture.format != "TIFF":
        return 1
    size, count = picture.size, 1
    for page in range(1, getattr(picture, "n_frames", 1)):
        picture.seek(page)
        if picture.size != size:
            break
        count += 1
    picture.seek(0)
    return count


def has_unread_frames(picture: Picture, pages: int) -> bool:
    """A camera's JPEG may hold a preview as a second frame, which is no loss."""
    return getattr(picture, "format", "") != "MPO" and getattr(picture, "n_frames", 1) > pages


def decode(
    picture: Picture, pages: int, size: Sequence[int], background: float | None
) -> NDArray[Any]:
    """`(channels, *size)` in the file's own units. With three sides, the pages are the depth."""
    planes = []
    for page in range(pages):
        if isinstance(picture, Image.Image):
            picture.draft(None, (4 * max(size),) * 2)  # a JPEG can skip detail that would be lost
        image = _page(picture, page, background)
        planes.append(_planes(image.resize((size[-1], size[-2]), Image.Resampling.BILINEAR)))
    if len(size) == 3:
        stack = torch.from_numpy(np.stack(np.broadcast_arrays(*planes), 1).astype(np.float32))
        return F.interpolate(stack[None], size, mode="area")[0].numpy()
    return _as_channels(planes)


def decode_whole(picture: Picture, pages: int, background: float | None) -> NDArray[Any]:
    """`(channels, H, W)` in the file's own units, as bytes or as float32."""
    planes = [_planes(_page(picture, page, background)) for page in range(pages)]
    grey_with_alpha = getattr(picture, "mode", "") == "LA" and pages == 1
    return _as_channels(planes)[: 1 if grey_with_alpha else None].copy()


def _page(picture: Picture, page: int, background: float | None) -> Image.Image:
    if not isinstance(picture, Image.Image):
        return _plain(Image.fromarray(picture[page].astype(np.float32)), None)
    picture.seek(page)
    picture.load()
    return _plain(ImageOps.exif_transpose(picture), background)


def _planes(image: Image.Image) -> NDArray[Any]:
    """`(channels, H, W)`"""
    values = np.asarray(image)
    return values[None] if values.ndim == 2 else values.transpose(2, 0, 1)


def _as_channels(planes: list[NDArray[Any]]) -> NDArray[Any]:
    """The channels of one page, or one channel for each of several."""
    if len(planes) > 1 and any((each != each[0]).any() for each in planes):
        raise ValueError("its pages are in colour, and so are no channels. Read it as a volume")
    return planes[0] if len(planes) == 1 else np.stack([each[0] for each in planes])


def _plain(image: Image.Image, background: float | None) -> Image.Image:
    """Grey or RGB bytes, or floats."""
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image, dtype=np.float32)
        if not np.isfinite(values).all():
            raise ValueError("it has pixels that are missing or infinite")
        return Image.fromarray(values)
    if image.has_transparency_data:
        grey = 255 if background is None else round(255 * background)
        canvas = Image.new("RGBA", image.size, (grey, grey, grey, 255))
        image = Image.alpha_composite(canvas, image.convert("RGBA"))
    return image.convert("L" if image.mode in ("1", "L") else "RGB")
