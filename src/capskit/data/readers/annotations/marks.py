"""What the reader of each format hands over: images by name, with their marks."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple, Self

from capskit.core.errors import CapskitError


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


@dataclass
class MarkedImage:
    name: str  # in the tree
    source: str  # the file of its marks, as messages show it
    marks: list[Mark] = field(default_factory=list)
    split: str | None = None
    stated_size: tuple[float, float] | None = None  # the width and height that the source gives


class Annotations(NamedTuple):
    format: str
    images: list[MarkedImage]
    points: bool = False  # and no boxes
    relative: bool = False  # whether coordinates are shares of the image's width and height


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
