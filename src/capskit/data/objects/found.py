"""The objects that a detector found in one image."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

_CORNERS = ((-1, -1), (1, -1), (1, 1), (-1, 1))


class Found(NamedTuple):
    """The best first. Lengths are in the image's pixels, from its top left corner."""

    label: Tensor  # (object,)
    score: Tensor  # (object,)
    centre: Tensor  # (object, 2)
    angle: Tensor  # (object,), in radians
    scale: Tensor  # (object,)
    box: Tensor  # (object, 2): the width and height of its upright box
    sides: Tensor  # (object, 2): those of the box that turns with it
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

    def corners(self, oriented: Tensor) -> Tensor:
        """`(object, 4, 2)`, clockwise from what was the top left in training.

        The box of a class that is not `oriented`, bool `(classes,)`, stays upright.
        """
        turned = oriented.cpu()[self.label]
        half = self.sides.where(turned[:, None], self.box) / 2
        across, down = (half[:, None] * torch.tensor(_CORNERS)).unbind(2)
        angle = (self.angle * turned)[:, None]
        cos, sin = angle.cos(), angle.sin()
        offsets = torch.stack([cos * across + sin * down, cos * down - sin * across], 2)
        return self.centre[:, None] + offsets

    def described(self, classes: Sequence[str], oriented: Tensor) -> list[dict[str, Any]]:
        """As `detect` gives them. Only the classes that are `oriented` get an angle."""
        boxes = torch.cat([self.centre - self.box / 2, self.centre + self.box / 2], 1)
        fields = self.label, self.score, self.centre, self.angle, self.scale, boxes
        rows = zip(*(each.tolist() for each in (*fields, self.corners(oriented))), strict=True)
        return [
            {
                "label": classes[label],
                "score": round(score, 6),
                "x": round(x, 2),
                "y": round(y, 2),
                "angle": in_degrees(angle) if oriented[label] else None,
                "scale": round(scale, 3),
                "box": _rounded(box),
                "corners": [_rounded(corner) for corner in corners],
            }
            for label, score, (x, y), angle, scale, box, corners in rows
        ]


def _rounded(lengths: Sequence[float]) -> list[float]:
    return [round(each, 2) for each in lengths]


def in_degrees(angle: float) -> float:
    """From -180 to 180."""
    return round(math.degrees(math.remainder(angle, math.tau)), 1)
