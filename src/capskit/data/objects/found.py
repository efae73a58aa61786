"""The objects that a detector found in one image."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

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

    def described(self, classes: Sequence[str], oriented: Sequence[bool]) -> list[dict[str, Any]]:
        """As `detect` gives them. Only the classes that are `oriented` get an angle."""
        rows = zip(*(each.tolist() for each in self), strict=True)
        return [
            {
                "label": classes[label],
                "score": round(score, 6),
                "x": round(x, 2),
                "y": round(y, 2),
                "angle": in_degrees(angle) if oriented[label] else None,
                "scale": round(scale, 3),
                "box": [round(each, 2) for each in (x - w / 2, y - h / 2, x + w / 2, y + h / 2)],
            }
            for label, score, (x, y), angle, scale, (w, h), *_ in rows
        ]


def in_degrees(angle: float) -> float:
    """From -180 to 180."""
    return round(math.degrees(math.remainder(angle, math.tau)), 1)
