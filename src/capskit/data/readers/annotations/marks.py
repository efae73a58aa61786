"""What the reader of each format hands over: images by name, with their marks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from capskit.core.errors import CapskitError

MAX_SHARE = 1.25  # of an image's side; a box may reach a little beyond the edge


class Mark(NamedTuple):
    label: str
    x: float  # of the centre
    y: float
    width: float = 0.0
    height: float = 0.0

    @classmethod
    def between(cls, label: str, left: float, top: float, right: float, bottom: float) -> Self:
        """A box that was drawn from its far corner is the same box."""
        centre = (left + right) / 2, (top + bottom) / 2
        return cls(label, *centre, abs(right - left), abs(bottom - top))

    @classmethod
    def from_corner(cls, label: str, left: float, top: float, width: float, height: float) -> Self:
        return cls(label, left + width / 2, top + height / 2, width, height)

    @classmethod
    def around(cls, label: str, polygon: Sequence[float]) -> Self:
        """`polygon` has each corner's x and y in turn."""
        xs, ys = polygon[::2], polygon[1::2]
        return cls.between(label, min(xs), min(ys), max(xs), max(ys))

    @property
    def is_flat(self) -> bool:
        return self.width <= 0 or self.height <= 0

    def turned(self, degrees: object) -> Self:
        """CVAT writes a turned box as an upright one with a rotation. This is the box around it."""
        angle = math.radians(number(degrees or 0, "a rotation"))
        cos, sin, (width, height) = abs(math.cos(angle)), abs(math.sin(angle)), self[3:]
        return self._replace(width=cos * width + sin * height, height=sin * width + cos * height)


@dataclass
class MarkedImage:
    name: str  # in the tree
    source: str  # the file of its marks, as messages show it
    marks: list[Mark] = field(default_factory=list)
    split: str | None = None
    stated_size: tuple[float, float] = (0, 0)  # the width and height, if the source gives them
    crowds: list[Mark] = field(default_factory=list)  # regions whose objects are not marked

    def marks_within(self, width: int, height: int, relative: bool) -> list[Mark]:
        """In pixels, for an image that turned out to have this size."""
        if min(stated := self.stated_size) > 0 and stated != (width, height):
            cause = "turned, perhaps by its EXIF tag," if stated == (height, width) else "resized"
            raise CapskitError(
                f"it gives {self.name} a size of {stated[0]:g}x{stated[1]:g}, but the image is "
                f"{width}x{height}, and may have been {cause} since it was marked"
            )
        sx, sy = (width, height) if relative else (1, 1)
        marks = [Mark(label, x * sx, y * sy, w * sx, h * sy) for label, x, y, w, h in self.marks]
        for label, x, y, *_ in marks:
            if not (0 <= x <= width and 0 <= y <= height):
                raise CapskitError(
                    f"the centre of a {label!r}, at x={x:g} and y={y:g}, lies outside {self.name}, "
                    f"which is {width}x{height}"
                )
        return marks


class Annotations(NamedTuple):
    format: str
    images: list[MarkedImage]
    points: bool = False  # and no boxes
    relative: bool = False  # whether coordinates are shares of the image's width and height
    label_column: str = ""  # of a table


def number(value: object, what: str) -> float:
    """Some programs write a decimal comma where the computer's language has one."""
    try:
        parsed = float(str(value).replace(",", "."))
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        problem = "missing" if value in (None, "") else f"{str(value)[:40]!r}, which is no number"
        raise CapskitError(f"{what} is {problem}")
    return parsed
