"""The binary version of CIFAR-10 (Krizhevsky 2009)."""

import tarfile
from pathlib import Path

import numpy as np
import torch

from capskit.data.examples import Examples, Splits

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_BATCHES = {"train": [f"data_batch_{number}" for number in range(1, 6)], "test": ["test_batch"]}


def read_archive(path: Path) -> Splits:
    """From an archive whose checksum was right. A record is a label and three planes of 32x32."""
    with tarfile.open(path, "r|*") as archive:
        files = {
            Path(member.name).stem: file.read()
            for member in archive
            if member.name.endswith(".bin") and (file := archive.extractfile(member))
        }
    splits = {}
    for split, names in _BATCHES.items():
        content = np.concatenate([np.frombuffer(files[name], np.uint8) for name in names])
        records = torch.from_numpy(content).view(-1, 1 + 3 * 32 * 32)
        splits[split] = Examples(
            records[:, 1:].unflatten(1, (3, 32, 32)), records[:, 0].long(), CLASSES
        )
    return splits
