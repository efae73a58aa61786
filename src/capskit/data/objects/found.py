"""The objects that a detector found in one image."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Found(NamedTuple):
    """The best first. Lengths are in the image's pixels, from its top left corner."""

    label: Tensor  # (object,)
    score: Tensor  # (object,)
    centre: Tensor  # (object, 2)
    angle: Tensor  # (object,), in radians
    scale: Tensor  # (object,)
    box: Tensor  # (object, 2): its width and height
    level: Tensor  # (object,): that of the image pyramid at which it scored best
    number: Tensor  # (object,): its place among the candidates, by which its parts know it

    @classmethod
    def joined(cls, pieces: Sequence["Found"]) -> "Found":
        return cls(*map(torch.cat, zip(*pieces, strict=True)))

    def take(self, chosen: Tensor | slice) -> "Found":
        return Found(*(each[chosen] for each in self))

    def best_scores(self, classes: int) -> Tensor:
        """`(classes,)`: the score of the best object of each."""
        return torch.zeros(classes).scatter_reduce(0, self.label, self.score, "amax")
