"""The binary versions of CIFAR-10 and CIFAR-100 (Krizhevsky 2009)."""

import posixpath
import re

import numpy as np
import torch

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits
from capskit.data.readers.names import split_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.text_files import read_bytes
from capskit.data.readers.tree import Tree

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_PIXELS = 3 * 32 * 32


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    """A record is a label and three planes of 32x32. CIFAR-100 has a coarse label before that."""
    classes: tuple[str, ...]
    by_file = {posixpath.basename(name): name for name in tree.names}
    if names := [
        name for name in tree.names if re.search(r"(data_batch_\d|test_batch)\.bin$", name)
    ]:
        label_bytes, classes = 1, CLASSES
    elif by_file.keys() >= {"train.bin", "fine_label_names.txt"}:
        names = [by_file[each] for each in ("train.bin", "test.bin") if each in by_file]
        listed = read_bytes(tree, by_file["fine_label_names.txt"]).decode(errors="replace")
        label_bytes, classes = 2, tuple(listed.split())
    else:
        return None
    found: dict[str, list[np.ndarray]] = {}
    for name in names:
        with tree.open(name) as file:
            content = np.frombuffer(file.read(), np.uint8)
        labels = content[label_bytes - 1 :: label_bytes + _PIXELS]
        if (
            not len(content)
            or len(content) % (label_bytes + _PIXELS)
            or labels.max() >= len(classes)
        ):
            raise CapskitError(
                f"{tree.shown(name)} is damaged, or is no CIFAR file. Copy it again."
            )
        found.setdefault(split_of(posixpath.basename(name)), []).append(content)
    splits = {}
    for split, pieces in found.items():
        records = torch.from_numpy(np.concatenate(pieces)).view(-1, label_bytes + _PIXELS)
        images = records[:, label_bytes:].unflatten(1, (3, 32, 32))
        splits[split] = Examples(images, records[:, label_bytes - 1].long(), classes)
    return splits
