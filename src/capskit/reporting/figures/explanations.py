"""Routings drawn over their input."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.patches import ConnectionPatch, Rectangle
from numpy.typing import NDArray
from torch import Tensor

from capskit.inputs.tiles import Tile
from capskit.reporting.figures.galleries import SIZES, draw_tile
from capskit.reporting.figures.style import BLUE, GREY, ORANGE, ShownFigure, chart, place, plain
from capskit.reporting.findings.routes import Node, Routes

_MOST_WORDS = 40


def iterations(tile: Tile, routes: Routes) -> Figure:
    """Orange places send a parent more than an even share, and blue ones less."""
    if tile.kind == "words":
        return _over_words(tile, routes)
    (width, height), count = SIZES[tile.kind], len(routes.parents[0].shares)
    figure = ShownFigure(
        (0.4 + len(routes.parents) * (width + 0.06), 0.7 + count * (height + 0.06))
    )
    figure.text(0.5, 0.01, _key(routes), ha="center", va="bottom", fontsize=8)
    for column, parent in enumerate(routes.parents):
        for row, shares in enumerate(parent.shares):
            left, top = 0.35 + column * (width + 0.06), 0.4 + row * (height + 0.06)
            axes = place(figure, left, top, width, height)
            draw_tile(axes, tile)
            axes.pcolormesh(routes.columns, routes.rows, _heat(shares, routes.reach))
            title = f"{plain(parent.name, 14)}\n{parent.activations[-1]:.2f}"
            axes.set_title(title * (row == 0), fontsize=8, pad=3)
            axes.set_ylabel(f"iteration {row + 1}" * (column == 0), fontsize=8)
    return figure


def _over_words(tile: Tile, routes: Routes) -> Figure:
    words, count = tile.words[:_MOST_WORDS], len(routes.parents[0].shares)
    figure, charts = chart(1.4 + 0.3 * len(routes.parents), 1.4 + 0.22 * len(words), count)
    for iteration, axes in enumerate(charts):
        rows = [
            _heat(each.shares[iteration, 0, : len(words)], routes.reach) for each in routes.parents
        ]
        axes.imshow(np.stack(rows, 1), aspect="auto")
        axes.set_yticks(range(len(words)), [plain(word, 16) for word in words])
        axes.set_xticks(range(len(rows)), [plain(each.name, 12) for each in routes.parents])
        axes.tick_params("x", rotation=90)
        axes.set_title(f"iteration {iteration + 1}", fontsize=10)
    cut = f" The first {len(words)} words." * (len(words) < len(tile.words))
    figure.supxlabel(_key(routes) + cut, fontsize=8)
    return figure


def _key(routes: Routes) -> str:
    return f"Full orange: {1 + routes.reach:.2f} times an even share. Blue: less than even."


def _heat(shares: Tensor, reach: float) -> NDArray[np.float64]:
    """`(...)` to `(..., 4)`: red, green, blue and opacity."""
    excess = (shares.numpy()[..., None] - 1) / reach
    colours = np.where(excess > 0, to_rgb(ORANGE), to_rgb(BLUE))
    return np.concatenate([colours, 0.85 * np.abs(excess).clip(0, 1)], -1)


def tree(tile: Tile, root: Node) -> Figure:
    (width, height), gap = SIZES[tile.kind], 0.08
    figure = ShownFigure((_leaves(root) * (width + gap) + gap, _levels(root) * (height + 0.7)))

    def draw(node: Node, start: int, level: int) -> Axes:
        left = gap + (start + (_leaves(node) - 1) / 2) * (width + gap)
        axes = place(figure, left, 0.2 + level * (height + 0.7), width, height)
        draw_tile(axes, tile)
        figures = f"{node.activation:.2f}" + f" · {node.share:.0%}" * bool(level)
        axes.set_xlabel(f"{plain(node.name, 12)}\n{figures}", fontsize=8, labelpad=2)
        if node.box:
            x, y, right, bottom = node.box
            axes.add_patch(Rectangle((x, y), right - x, bottom - y, fill=False, color=ORANGE, lw=2))
        for child in node.children:
            ends = (0.5, -0.36), (0.5, 1), axes.transAxes, draw(child, start, level + 1).transAxes
            figure.add_artist(ConnectionPatch(*ends, color=GREY))
            start += _leaves(child)
        return axes

    draw(root, 0, 0)
    return figure


def _leaves(node: Node) -> int:
    return max(1, sum(map(_leaves, node.children)))


def _levels(node: Node) -> int:
    return 1 + max(map(_levels, node.children), default=0)
