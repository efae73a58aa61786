"""The MATLAB files of Tijmen Tieleman's affNIST: digits of 40x40 under affine maps."""

import collections
import io
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data.examples import Splits, unlabelled
from capskit.data.readers import labels
from capskit.data.readers.names import split_of
from capskit.data.readers.tree import Tree

SIDE = 40


def read_file(path: Path) -> Splits | None:
    return _read_all(Tree(path.parent), [path.name], "") if _is_matlab(path.name) else None


def read_tree(tree: Tree) -> Splits | None:
    """A folder or archive that holds nothing but .mat files. Their names give the splits."""
    fits = tree.names and all(map(_is_matlab, tree.names))
    return _read_all(tree, tree.names, tree.root.name) if fits else None


def _is_matlab(name: str) -> bool:
    return name.lower().endswith(".mat")


def _read_all(tree: Tree, names: list[str], above: str) -> Splits:
    found = collections.defaultdict(list)
    for name in names:
        found[split_of(f"{above}/{name}")].append(_read_one(tree, name))
    splits = {}
    for split, pieces in found.items():
        images, digits = (np.concatenate(each) for each in zip(*pieces, strict=True))
        examples = unlabelled(torch.from_numpy(images))
        splits[split] = labels.with_array(examples, digits, "image", f"label_int in {tree.root}")
    return splits


def _read_one(tree: Tree, name: str) -> tuple[NDArray[np.uint8], NDArray[Any]]:
    from scipy.io import loadmat

    try:
        with tree.open(name) as file:
            record = loadmat(io.BytesIO(file.read()), simplify_cells=True)["affNISTdata"]
        images = record["image"].T.reshape(-1, 1, SIDE, SIDE).astype(np.uint8, order="C")
        return images, np.reshape(record["label_int"], len(images))
    except Exception as error:  # SciPy raises all kinds for a damaged file
        raise CapskitError(
            f"{tree.shown(name)} is damaged, or is no affNIST file ({error!r:.80}). Save other "
            "MATLAB data as an .npz file."
        ) from error
