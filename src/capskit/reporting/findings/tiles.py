"""Examples and drawings as small pictures, which both the page and the figures can show."""

import dataclasses
from dataclasses import dataclass
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.palette import PALETTE
from capskit.core.task import real_steps
from capskit.data.text import RESERVED, tokenise
from capskit.reporting.report_data import ReportData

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


def example_tile(report_data: ReportData, example: int, caption: str = "") -> Tile:
    examples, x = report_data.sample.examples, report_data.input(example)
    name = "" if examples.names is None else examples.names[example]
    if examples.kind == "text":
        written = dict(enumerate(tokenise(name)))
        words = [
            examples.words[word] if word >= len(RESERVED) else written.get(at, examples.words[word])
            for at, word in enumerate(x[0, :MOST_WORDS].tolist())
        ]
        more = max(0, x.shape[1] - MOST_WORDS)
        return Tile("words", torch.empty(0), caption, tuple(words), name, more)
    if examples.kind == "signal":
        lines = x[real_steps(x)].T
        low, high = lines.aminmax(dim=1, keepdim=True)  # channels may differ in their units
        x = ((lines - low) / (high - low).clamp_min(1e-30))[None]
    return dataclasses.replace(grid_tile(x[0], caption), name=name)
