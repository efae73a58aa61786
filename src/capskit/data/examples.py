"""Examples in memory, and the splits that a reader finds."""

import dataclasses
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import torch
from torch import Tensor

from capskit.core.task import Batch, InputKind

UNKNOWN = -1  # the label of an example that has none, or one that a model lacks


@dataclass(frozen=True, eq=False)
class Examples:
    # Images (count, channels, height, width), as uint8 or as float32 in [0, 1]; or points
    # (count, point, 3).
    inputs: Tensor
    labels: Tensor  # indices into classes: (count,), or one for each point
    classes: tuple[str, ...]  # none, if there are no labels
    views: Mapping[str, Tensor] = field(default_factory=dict)  # (count,) degrees, by axis
    settings: Mapping[str, object] = field(default_factory=dict)  # defaults that suit this data

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def kind(self) -> InputKind:
        return "image" if self.inputs.ndim == 4 else "points"

    def unlabelled(self) -> Self:
        return dataclasses.replace(self, labels=torch.full((len(self),), UNKNOWN), classes=())

    def take(self, indices: Tensor | slice) -> Self:
        views = {axis: degrees[indices] for axis, degrees in self.views.items()}
        inputs, labels = self.inputs[indices], self.labels[indices]
        return dataclasses.replace(self, inputs=inputs, labels=labels, views=views)

    def batch(self, indices: Tensor | slice) -> Batch:
        return Batch(as_floats(self.inputs[indices]), self.labels[indices])

    def batches(self, size: int, device: torch.device) -> Iterator[Batch]:
        for start in range(0, len(self), size):
            x, target = self.batch(slice(start, start + size))
            yield Batch(x.to(device), target.to(device))

    def relabelled(self, classes: Sequence[str]) -> Self:
        """The same examples with labels that index `classes`, matched by name."""
        index = {name: position for position, name in enumerate(classes)}
        table = torch.tensor([index.get(name, UNKNOWN) for name in self.classes] + [UNKNOWN])
        return dataclasses.replace(self, labels=table[self.labels], classes=tuple(classes))

    def fingerprints(self) -> Tensor:
        """`(count,)` 64-bit hashes of the inputs, which recognise one in another file."""
        rows = self.inputs.flatten(1).numpy()
        digests = b"".join(hashlib.blake2b(row.tobytes(), digest_size=8).digest() for row in rows)
        return torch.from_numpy(np.frombuffer(digests, dtype="<i8").astype(np.int64))


# By name: "train", "validation" and "test", as far as the data has them.
Splits = dict[str, Examples]


def as_floats(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images


def split_to_score(splits: Splits) -> tuple[str, Examples]:
    """The most held-out split and its name; "all" for data that has no splits."""
    for name in ("test", "validation"):
        if name in splits:
            return name, splits[name]
    return "all", splits["train"]
