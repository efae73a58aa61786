"""Examples and drawings as small pictures, which both the page and the figures can show."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.palette import PALETTE

MOST_WORDS = 512
_LARGEST_SIDE, _MOST_STEPS, _MOST_LINES = 160, 200, 12


@dataclass(frozen=True, eq=False)
class Tile:
    """By `kind`, `values` are an image `(1 or 3, H, W)`, lines `(line, step)`, both from 0 to 1,
    or points `(point, 3)` with each one's x, y and colour. Words have no values.
    """

    kind: Literal["image", "lines", "points", "words"]
    values: Tensor
    caption: str = ""
    words: tuple[str, ...] = ()
    name: str = ""  # the file that it came from, or the text as it was written
    more: int = 0  # words that are not shown


class Group(NamedTuple):
    title: str
    tiles: list[Tile]


Gallery = list[Group]


def colours_of(indices: Tensor) -> Tensor:
    """`(...)` to `(..., 3)` from the palette."""
    table = torch.tensor([list(bytes.fromhex(each[1:])) for each in PALETTE]) / 255
    return table[indices % len(table)]


def shown_part(grid: Tensor) -> Tensor:
    """Of `(channels, *size)`: a volume's middle slice, and one channel unless there are three."""
    if grid.ndim == 2:
        return grid[:_MOST_LINES]
    flat = grid[:, grid.shape[1] // 2] if grid.ndim == 4 else grid
    return flat if len(flat) == 3 else flat[:1]


def grid_tile(grid: Tensor, caption: str = "") -> Tile:
    """An image, a volume or a framed signal, `(channels, *size)` from 0 to 1."""
    values = shown_part(grid).float()
    largest = _MOST_STEPS if values.ndim == 2 else _LARGEST_SIDE
    if (scale := largest / max(values.shape[1:])) < 1:
        size = [max(1, round(side * scale)) for side in values.shape[1:]]
        values = F.interpolate(values[None], size, mode="area")[0]
    return Tile("lines" if values.ndim == 2 else "image", values.clamp(0, 1), caption)
