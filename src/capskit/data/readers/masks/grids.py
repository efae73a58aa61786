"""A file's pixels or voxels, at their own resolution: a picture, a NIfTI volume or an array."""

import re
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageOps
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.data import limits
from capskit.data.readers import array_files, image_files
from capskit.data.readers.account import matching
from capskit.data.readers.names import is_image_name
from capskit.data.readers.reading import Names, Reading
from capskit.data.readers.tables.formats import explained
from capskit.data.readers.tiff import Tiff
from capskit.data.readers.tree import Tree, unpacked

_NIFTI = (".nii", ".nii.gz")
_SECOND_NIFTI = b"n+2"  # after the first four bytes


class Grid(NamedTuple):
    name: str  # for messages
    values: NDArray[Any]  # with no axis of length 1
    colours: bool = False  # whether its last axis is red, green and blue
    palette: NDArray[Any] | None = None  # (index, 3), if the values are a picture's indices
    nifti: Any = None  # the file's header. The values are turned to face right, front and up
    may_be_stack: bool = False  # whether its first axis may count examples, as NumPy users have it
    turn: int = 1  # the EXIF orientation by which it was turned upright


def is_grid_name(name: str) -> bool:
    return is_image_name(name) or name.lower().endswith((*_NIFTI, *array_files.SUFFIXES))


def stem_of(name: str) -> str:
    return re.sub(r"(?i)(\.nii)?\.[^./]+$", "", name.rpartition("/")[2])


def read(tree: Tree, name: str, reading: Reading, is_mask: bool = False) -> Grid:
    shown = tree.shown(name)
    if name.lower().endswith(_NIFTI):
        return _read_nifti(tree, name)
    if name.lower().endswith(array_files.SUFFIXES):
        asked = reading.asked.label_column if is_mask else reading.asked.input_column
        array = _only_array(array_files.arrays_in(tree, name, reading), asked, shown, is_mask)
        return Grid(shown, array.squeeze(), may_be_stack=not name.lower().endswith(".mat"))
    with image_files.quietly(), image_files.opened(tree, name) as picture:
        image = getattr(picture, "image", None)
        turn = image.getexif().get(ExifTags.Base.Orientation, 1) if image else 1
        if is_mask and image and image.mode in ("P", "LA", "RGBA"):
            return _without_blending(shown, ImageOps.exif_transpose(image))._replace(turn=turn)
        has_band = isinstance(picture, Tiff) and picture.has_alpha and not is_mask
        if isinstance(picture, Tiff) and has_band:  # writers call near infrared alpha too
            picture.is_photo = False
        values, header = picture.decode(0 if is_mask else None), picture.header
    if has_band and header.depth == 1 and np.isin(values[-1], (0, 255)).all():
        values = values[:-1]
    pages = values.reshape(-1, header.depth, *values.shape[1:])
    pages = pages / np.float32(65535) if header.value_type == "uint16" and not is_mask else pages
    colours = len(pages) == 3 and not header.channels
    return Grid(shown, np.moveaxis(pages, 0, -1).squeeze(), colours, turn=turn)


def _without_blending(shown: str, mask: Image.Image) -> Grid:
    """What is transparent counts as 0. Beside that, opaque black counts as 1."""
    if mask.mode == "P":
        return Grid(shown, np.asarray(mask), palette=np.reshape(mask.getpalette() or [], (-1, 3)))
    colours, alpha = np.split(np.array(mask.convert("RGBA")), [3], 2)
    if not alpha.all():
        colours = np.where(colours.any(2, keepdims=True), colours, 1) * (alpha > 0)
    return Grid(shown, colours, colours=True)


def _read_nifti(tree: Tree, name: str) -> Grid:
    import nibabel

    shown = tree.shown(name)
    is_second = tree.start_of(name, 7)[4:] == _SECOND_NIFTI
    with explained(shown, "NIfTI file"), tree.open(name) as packed, unpacked(packed) as file:
        kind: Any = nibabel.Nifti2Image if is_second else nibabel.Nifti1Image
        image = kind.from_stream(file)
        limits.require_memory(shown, 12 * np.prod(image.shape, dtype=float), "Cut it up.")
        values = image.get_fdata(dtype=np.float32)
        if len(image.shape) > 2:
            values = nibabel.apply_orientation(values, nibabel.io_orientation(image.affine))
    return Grid(shown, values.squeeze(), nifti=image.header)


def _only_array(arrays: dict[str, Any], asked: Names | None, shown: str, is_mask: bool) -> Any:
    keys = [key for key, each in arrays.items() if each.squeeze().ndim > 1]
    keys = [keys[at] for at in matching(str(asked), keys)] if asked else keys
    if len(keys) != 1:
        listed = ", ".join(f"{key!r} {each.shape}" for key, each in arrays.items())
        raise CapskitError(
            f"Cannot tell which array of {shown} to read. It holds {listed}. Name one with "
            f"{option('label_column' if is_mask else 'input_column')}."
        )
    return arrays[keys[0]]


def beside_mask(image: Grid, mask: Grid, size: tuple[int, ...]) -> Tensor:
    """`(channels, *size)`, of an image whose mask has that size."""
    shape = image.values.shape
    if size not in (shape, shape[:-1], shape[1:]):
        raise CapskitError(
            f"{mask.name} has the size {size}, but its image {image.name} has {shape}. A mask is "
            "never resized; save it on the grid of its image."
        )
    if image.nifti is not None and mask.nifti is not None and not _on_one_grid(image, mask):
        raise CapskitError(
            f"{mask.name} has another affine than its image {image.name}, so their voxels are not "
            "in the same places. Resample it to the grid of its image, by nearest neighbours."
        )
    sizes_tell = {image.turn, mask.turn} & {5, 6, 7, 8} and size[0] != size[1]
    if _is_turned(image) != _is_turned(mask) and not sizes_tell:
        raise CapskitError(
            f"Only one of {image.name} and {mask.name} is turned by its EXIF tag or its NIfTI "
            "affine, so it is unclear whether they match. Save both upright, or both alike."
        )
    return _channels_first(image, len(size), is_last=shape[:-1] == size)


def _is_turned(grid: Grid) -> bool:
    import nibabel

    if grid.nifti is None or len(grid.nifti.get_data_shape()) < 3:
        return grid.turn > 1
    return nibabel.aff2axcodes(grid.nifti.get_best_affine()) != ("R", "A", "S")


def _on_one_grid(image: Grid, mask: Grid) -> bool:
    return np.allclose(image.nifti.get_best_affine(), mask.nifti.get_best_affine(), 1e-4, 1e-2)


def for_model(image: Grid, shape: tuple[int, ...]) -> list[Tensor]:
    """`(channels, *size)` for a model whose crops have that shape; several, of a stack."""
    values, channels, axes = image.values, shape[0], len(shape) - 1
    allowed = {channels, 3} if channels == 1 and axes == 2 and image.nifti is None else {channels}
    may_be_first = image.nifti is None and values.shape[:1] == (channels,)
    if values.ndim == axes and not image.colours and channels in (1, 3):
        return [_channels_first(image, axes, False)]
    if values.ndim == axes + 1 and (may_be_first or values.shape[-1] in allowed):
        return [_channels_first(image, axes, is_last=values.shape[-1] in allowed)]
    if image.may_be_stack and values.ndim == axes + 1 + (channels > 1):
        return [for_model(Grid(image.name, each), shape)[0] for each in values]
    raise CapskitError(
        f"{image.name} has the shape {values.shape}, but the model takes "
        f"{'volumes' if axes == 3 else 'images'} of {channels} channel{'s' * (channels > 1)}."
    )


def _channels_first(image: Grid, axes: int, is_last: bool) -> Tensor:
    """As uint8 or float32."""
    values = image.values
    if values.dtype.kind not in "biuf" or not np.isfinite([values.min(), values.max()]).all():
        raise CapskitError(f"{image.name} has pixels that are missing, infinite or no numbers.")
    values = values[None] if values.ndim == axes else np.moveaxis(values, -1 * is_last, 0)
    dtype = np.uint8 if values.dtype == np.uint8 else np.float32
    return torch.from_numpy(np.require(values, dtype, ["C", "W"]))
