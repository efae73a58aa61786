"""A found mask as a file: on its input's grid, and with the values of the training masks."""

import gzip
import io
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from capskit.data.schema import MaskLayout


def encoded(classes: NDArray[Any], layout: MaskLayout, nifti: Any) -> tuple[str, bytes]:
    """The suffix and the content, from indices of classes and any NIfTI header of the input."""
    table = np.array(layout.mask_values)
    dtype = np.result_type(*map(np.min_scalar_type, (table.min(), table.max())))
    if nifti is not None:
        return ".nii.gz", _as_nifti(table.astype(dtype)[classes], nifti)
    values = (_unpacked(table) if layout.form == "colours" else table.astype(dtype))[classes]
    content = io.BytesIO()
    if classes.ndim == 3 or values.dtype not in (np.uint8, np.uint16):  # which PNG cannot hold
        import tifffile

        meaning = "rgb" if layout.form == "colours" else "minisblack"
        tifffile.imwrite(content, values, photometric=meaning, compression="zlib")
        return ".tif", content.getvalue()
    image = Image.fromarray(values)
    if layout.form == "palette":
        palette = np.zeros((256, 3), np.uint8)
        palette[table] = _unpacked(np.array(layout.palette))
        image.putpalette(palette.tobytes())
    image.save(content, "png")
    return ".png", content.getvalue()


def _unpacked(colours: NDArray[Any]) -> NDArray[np.uint8]:
    return (colours[:, None] >> np.array([16, 8, 0]) & 255).astype(np.uint8)


def _as_nifti(values: NDArray[Any], header: Any) -> bytes:
    """The voxels are turned back to the order that the input's file has."""
    import nibabel
    from nibabel import orientations

    affine, shape = header.get_best_affine(), header.get_data_shape()[:3]
    if len(shape) == 3:
        own = orientations.io_orientation(affine)
        turned = [shape[at] for at in own[:, 0].argsort()]
        turned[-1] = values.size // (turned[0] * turned[1])  # of a cube, the bands are gone
        back = orientations.ornt_transform(orientations.axcodes2ornt("RAS"), own)
        values = orientations.apply_orientation(values.reshape(turned), back)
    kind = nibabel.Nifti2Image if isinstance(header, nibabel.Nifti2Header) else nibabel.Nifti1Image
    image = kind(values, affine, header, dtype=values.dtype)
    image.header["cal_min"] = image.header["cal_max"] = 0  # the input's display range
    return gzip.compress(image.to_bytes(), compresslevel=3, mtime=0)
