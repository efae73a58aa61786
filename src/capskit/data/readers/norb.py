"""smallNORB (LeCun, Huang and Bottou 2004): stereo pairs of toys, from known viewpoints."""

import struct

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits
from capskit.data.readers import binary
from capskit.data.readers.names import uppermost
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

CLASSES = ("animal", "human", "plane", "truck", "car")
# Hinton, Sabour and Frosst 2018: standardise at 48x48, then train on any crop of 32x32. The paper
# gives no ranges for brightness and contrast. That of contrast is from the authors' code.
SETTINGS = {"standardise": True, "crop": 32 / 48, "shift": 8 / 48, "whole_pixels": True}
SETTINGS |= {"zoom": 0, "rotate": 0, "brightness": 0.1, "contrast": 0.8}

_SIDE = 48
_DTYPES = {0x1E3D4C51: "<f4", 0x1E3D4C53: "<f8", 0x1E3D4C54: "<i4", 0x1E3D4C55: "u1"}
_DTYPES |= {0x1E3D4C56: "<i2"}


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    """The splits in a folder of `*-training-dat.mat` and the like; None if it has no such file."""
    splits = {}
    for split, word in ("train", "training"), ("test", "testing"):
        roles = [f"{word}-{role}.mat" for role in ("dat", "cat", "info")]
        found = {role: uppermost([it for it in tree.names if role in it.lower()]) for role in roles}
        if any(found.values()):
            splits[split] = _read_split(tree, [binary.one_of(tree, found[it], it) for it in roles])
    return splits or None


def _read_split(tree: Tree, names: list[str]) -> Examples:
    """Each pair as two channels of 48x48."""
    pairs, labels, facts = (binary.read_array(tree, name, _header) for name in names)
    dat, cat, info = map(tree.shown, names)
    if pairs.ndim != 4 or pairs.shape[1] != 2 or pairs.dtype != np.uint8:
        raise CapskitError(
            f"{dat} should hold bytes (count, 2, height, width), not {pairs.dtype} {pairs.shape}."
        )
    for path, array, shape in ((cat, labels, (len(pairs),)), (info, facts, (len(pairs), 4))):
        if array.shape != shape:
            raise CapskitError(
                f"{dat} has {len(pairs):,} pairs, so {path} should be {shape}, not {array.shape}."
            )
    if not np.isin(labels, range(len(CLASSES))).all():
        raise CapskitError(f"{cat} has categories outside 0 to 4, so it is not smallNORB's.")
    _, elevation, azimuth, _ = torch.from_numpy(facts.astype(np.float32)).unbind(1)
    return Examples(
        torch.cat([_shrink(piece) for piece in torch.from_numpy(pairs).split(256)]),
        torch.from_numpy(labels.astype(np.int64)),
        CLASSES,
        views={"azimuth": 10 * azimuth, "elevation": 30 + 5 * elevation},
        settings=SETTINGS,
    )


def _header(take: binary.Take) -> binary.Layout:
    magic, axes = struct.unpack("<2I", take(8))
    if magic not in _DTYPES or not 0 < axes <= 8:
        raise ValueError(f"it is not a plain NORB matrix: its magic number is {magic:#x}")
    sizes = np.frombuffer(take(4 * max(3, axes)), "<u4")  # at least three are stored
    return sizes[:axes].tolist(), np.dtype(_DTYPES[magic])


def _shrink(pairs: Tensor) -> Tensor:
    return F.interpolate(pairs.float(), (_SIDE, _SIDE), mode="area").round().to(torch.uint8)
