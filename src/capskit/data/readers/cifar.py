"""The binary versions of CIFAR-10 and CIFAR-100 (Krizhevsky 2009)."""

import posixpath
import re

import numpy as np
import torch

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, Splits
from capskit.data.readers.names import SPLIT_WORDS, split_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.text_files import read_lines
from capskit.data.readers.tree import Tree

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_PIXELS = 3 * 32 * 32


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    """A record is a label and three planes of 32x32. CIFAR-100 has a coarse label before that."""
    if listing := next((it for it in tree.names if it.endswith("fine_label_names.txt")), None):
        pattern, label_bytes = r"\b(train|test)\.bin$", 2
    else:
        pattern, label_bytes = r"(data_batch_\d|test_batch)\.bin$", 1
    classes = tuple(read_lines(tree, listing, reading)) if listing else CLASSES
    names = list(filter(re.compile(pattern).search, tree.names))
    splits = {}
    for split in SPLIT_WORDS:
        if members := [name for name in names if split_of(posixpath.basename(name)) == split]:
            records = torch.cat([_records(tree, it, label_bytes, len(classes)) for it in members])
            images = records[:, label_bytes:].unflatten(1, (3, 32, 32))
            splits[split] = Examples(images, records[:, label_bytes - 1].long(), classes)
    return splits or None


def _records(tree: Tree, name: str, label_bytes: int, classes: int) -> torch.Tensor:
    """`(count, label_bytes + _PIXELS)`."""
    with tree.open(name) as file:
        content = np.frombuffer(file.read(), np.uint8)
    width = label_bytes + _PIXELS
    if (
        not len(content)
        or len(content) % width
        or content[label_bytes - 1 :: width].max() >= classes
    ):
        raise CapskitError(f"{tree.shown(name)} is damaged, or is no CIFAR file. Copy it again.")
    return torch.tensor(content).view(-1, width)
