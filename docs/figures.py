"""Draws the figures of capsules.md, and the demo's scene: make figures"""

from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.patches import Polygon

from capskit.data.datasets import toy_drawings
from capskit.nn import CapsuleLinear, squash
from capskit.reporting.figures.style import BLUE, GREY, ORANGE
from capskit.routing import DynamicRouting

IMAGES = Path(__file__).parent / "images"
GREEN = "#2f9e5b"
# In the house's own frame.
PARTS = {
    "roof": (ORANGE, [(-1.2, 0.5), (1.2, 0.5), (0, 1.5)]),
    "wall": (BLUE, [(-1, -1), (1, -1), (1, 0.5), (-1, 0.5)]),
    "door": (GREEN, [(0.1, -1), (0.6, -1), (0.6, -0.1), (0.1, -0.1)]),
}
HOUSE = [(-1, -1), (1, -1), (1, 0.5), (1.2, 0.5), (0, 1.5), (-1.2, 0.5), (-1, 0.5)]


def placed(points, degrees, scale, shift):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return scale * np.array(points) @ [[cos, sin], [-sin, cos]] + shift


def agreement():
    scenes = {
        "A house: the votes agree": [(0, 1.3, (0, -0.2))] * 3,
        "Turned and shrunk: they still agree": [(40, 0.9, (0.5, 0.2))] * 3,
        "The same parts, scrambled: they do not": [
            (170, 0.9, (-0.6, -0.3)),
            (15, 0.9, (-0.7, 0.9)),
            (-60, 0.9, (1.3, 0.6)),
        ],
    }
    figure = Figure((10.5, 3.6), layout="constrained")
    for axes, (title, poses) in zip(figure.subplots(1, 3), scenes.items(), strict=True):
        for index, ((colour, outline), pose) in enumerate(zip(PARTS.values(), poses, strict=True)):
            axes.add_patch(Polygon(placed(outline, *pose), color=colour, alpha=0.5, linewidth=0))
            dashes = (2 * index, (2, 4))  # offset, so that votes that coincide all show
            vote = Polygon(placed(HOUSE, *pose), fill=False, color=colour, linewidth=2)
            axes.add_patch(vote).set_linestyle(dashes)
        axes.set(xlim=(-2.7, 2.9), ylim=(-2, 2.5), aspect="equal")
        axes.set_title(title, fontsize=11)
        axes.axis("off")
    return figure


def gentle(sums):
    """Or the sum of so few long votes would saturate at once."""
    return squash(sums / 5)


@torch.no_grad()
def routing():
    """A real layer, whose weights are set to the votes: 12 children agree on the first parent."""
    torch.manual_seed(3)
    votes = 2.6 * torch.rand(20, 2, 2) - 1.3
    votes[:12, 0] = torch.tensor([0.9, 0.7]) + 0.13 * torch.randn(12, 2)
    votes[:, 1] -= votes[:, 1].mean(0) - 0.01
    figure = Figure((10.5, 6), layout="constrained")
    grid = figure.subplots(2, 3)
    for iterations, column in enumerate(grid.T, 1):
        layer = CapsuleLinear(20, 1, 2, 2, routing=DynamicRouting(iterations, squash=gentle))
        layer.weight.copy_(votes[..., None])
        out, couplings = layer(torch.ones(1, 20, 1), couplings=True)
        column[0].set_title(f"Iteration {iterations}", fontsize=11)
        for parent, (axes, colour) in enumerate(zip(column, (BLUE, ORANGE), strict=True)):
            sizes = 150 * couplings[-1, 0, :, parent]
            axes.scatter(*votes[:, parent].T, s=sizes, color=colour, alpha=0.55, linewidth=0)
            axes.quiver(0, 0, *out.pose[0, parent], angles="xy", scale_units="xy", scale=1)
            presence = f"presence {out.activation[0, parent]:.2f}"
            axes.text(0.03, 0.04, presence, transform=axes.transAxes)
            axes.set(xlim=(-2.1, 2.1), ylim=(-1.7, 1.7), aspect="equal", xticks=[], yticks=[])
            axes.spines[:].set_color(GREY)
    for axes, name in zip(grid[:, 0], ("house", "boat"), strict=True):
        axes.set_ylabel(f"votes for the {name}", fontsize=11)
    return figure


for draw, name in ((agreement, "agreement"), (routing, "clustering")):
    draw().savefig(IMAGES / f"{name}.png", dpi=100, metadata={"Software": None})
toy_drawings.scene(columns=9, rows=3, seed=0).save(IMAGES / "scene.png")
