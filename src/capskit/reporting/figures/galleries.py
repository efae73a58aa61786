"""Tiles, and groups of them."""

import math
import textwrap

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capskit.core.palette import PALETTE
from capskit.inputs.tiles import Gallery, Tile, colours_of
from capskit.reporting.figures.style import ShownFigure, place, plain

SIZES = {"image": (0.9, 0.9), "points": (1.4, 1.4), "lines": (1.8, 0.9), "words": (3.8, 0.5)}
_WIDTH, _GAP, _LINE = 9.5, 0.06, 0.2  # inches


def draw_tile(axes: Axes, tile: Tile) -> None:
    """On axes that run from 0 to 1, rightwards and downwards."""
    if tile.kind == "image":
        pixels = tile.values.expand(3, -1, -1).permute(1, 2, 0).numpy()
        axes.imshow(pixels, extent=(0, 1, 1, 0), interpolation="nearest")
        axes.set_aspect(pixels.shape[0] / pixels.shape[1])
    elif tile.kind == "lines":
        for index, line in enumerate(tile.values.numpy()):
            steps = [(at + 0.5) / len(line) for at in range(len(line))]
            axes.plot(steps, 0.95 - 0.9 * line, color=PALETTE[index], linewidth=0.8)
    elif tile.kind == "points":
        x, y = 0.5 + 0.45 * tile.values[:, :2].numpy().T
        axes.scatter(x, y, 16, colours_of(tile.values[:, 2].long()).numpy())
        axes.set_frame_on(True)
    else:
        lines = textwrap.wrap(tile.name or " ".join(tile.words), 60, max_lines=3)
        text = "\n".join(plain(each, 60) for each in lines)
        axes.text(0.5, 0.5, text, ha="center", va="center", fontsize=8)
    axes.set(xlim=(0, 1), ylim=(1, 0))


def gallery(groups: Gallery, titles_beside: bool = False) -> Figure:
    """As many groups in a row as fit."""
    if not groups:
        figure = ShownFigure((3, 0.6))
        figure.text(0.5, 0.5, "There are none.", ha="center", va="center", fontsize=10)
        return figure
    width, height = SIZES[groups[0].tiles[0].kind]
    longest = max(len(group.tiles) for group in groups)
    titled = any(group.title for group in groups)
    beside, above = (1.0, 0.0) if titles_beside else (0.0, _LINE * titled)
    across = beside + longest * (width + _GAP) + (0.25 if longest > 1 or titled else 0)
    down = above + height + _GAP + _LINE * any(tile.caption for tile in groups[0].tiles)
    columns = min(len(groups), max(1, int(_WIDTH // across)))
    figure = ShownFigure((columns * across + _GAP, math.ceil(len(groups) / columns) * down + _LINE))
    for index, group in enumerate(groups):
        row, column = divmod(index, columns)
        for at, tile in enumerate(group.tiles):
            left = _GAP + column * across + beside + at * (width + _GAP)
            axes = place(figure, left, _GAP + row * down + above, width, height)
            draw_tile(axes, tile)
            axes.set_xlabel(plain(tile.caption, int(22 * width)), fontsize=7, labelpad=2)
            if at == 0 and titles_beside:
                axes.set_ylabel(plain(group.title), rotation=0, ha="right", va="center", fontsize=8)
            elif at == 0:
                axes.set_title(plain(group.title, int(14 * across)), fontsize=8, loc="left", pad=3)
    return figure
