"""An input with the evidence for its answer drawn on it."""

from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from capskit.core.errors import printable

if TYPE_CHECKING:  # Matplotlib is slow to import
    from matplotlib.figure import Figure

_COLOURS = "RdBu_r"  # red speaks for the answer, and blue against it
_MOST_LINES, _MOST_FEATURES = 12, 20
_LINE_PIXELS = 26


def shades(evidence: Tensor) -> Tensor:
    """From -1 to 1."""
    return evidence / evidence.abs().max().clamp_min(1e-9)


def on_image(figure: "Figure", image: Tensor, evidence: Tensor) -> None:
    """Of a volume, the slice with the most evidence."""
    if (shade := shades(evidence)).ndim == 3:
        depth = int(shade.flatten(1).amax(1).argmax())
        image, shade = image[:, depth], shade[depth]
    plain, marked = figure.subplots(1, 2, gridspec_kw={"wspace": 0.04})
    pixels = image.permute(1, 2, 0) if len(image) == 3 else image[0]
    plain.imshow(pixels.numpy(), "gray", vmin=0, vmax=1)
    marked.imshow(image.mean(0).numpy(), "gray", vmin=-0.3, vmax=1.3)
    marked.imshow(shade.numpy(), _COLOURS, vmin=-1, vmax=1, alpha=0.75 * shade.abs().numpy())
    for axes in (plain, marked):
        axes.axis("off")


def on_lines(figure: "Figure", channels: Tensor, evidence: Tensor) -> None:
    """Each channel has its own scale."""
    figure.set_layout_engine("constrained")
    axes, lines, shade = figure.subplots(), channels[:_MOST_LINES], shades(evidence)
    low, high = lines.aminmax(dim=1, keepdim=True)
    lines = 0.9 * (lines - low) / (high - low).clamp_min(1e-30) - torch.arange(len(lines))[:, None]
    extent = 0.5, len(shade) + 0.5, 0.9 - len(lines), 1
    axes.imshow(shade[None].numpy(), _COLOURS, vmin=-1.3, vmax=1.3, aspect="auto", extent=extent)
    axes.plot(range(1, len(shade) + 1), lines.T.numpy(), color="black", linewidth=1)
    axes.set(xlabel="step", yticks=[])


def as_bars(figure: "Figure", names: list[str], evidence: Tensor) -> None:
    chosen = evidence.abs().argsort(descending=True, stable=True)[:_MOST_FEATURES].tolist()
    chosen = [at for at in chosen if names[at]]
    labels = [printable(names[at][:40]) for at in chosen]
    figure.set_layout_engine("constrained")
    axes, values = figure.subplots(), evidence[chosen].numpy()
    axes.barh(range(len(chosen)), values, color=np.where(values > 0, "#c43c39", "#3a7db8"))
    axes.set_yticks(range(len(chosen)), labels, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("how much the answer rests on it")


def on_words(figure: "Figure", words: list[str], evidence: Tensor) -> None:
    from matplotlib import colormaps

    axes, x, line = figure.add_axes((0, 0, 1, 1)), 0.0, 0
    for word, value in zip(words, shades(evidence).tolist(), strict=False):
        box = {"facecolor": colormaps[_COLOURS](0.5 + 0.33 * value), "edgecolor": "none", "pad": 2}
        text = axes.text(0, 0, printable(word[:40]), fontsize=11, bbox=box, parse_math=False)
        width = text.get_window_extent().width
        x, line = (0.0, line + 1) if x and x + width > figure.bbox.width else (x, line)
        text.set_position((x, line + 0.7))
        x += width + 10
    figure.set_figheight((line + 1) * _LINE_PIXELS / 100)
    axes.set(xlim=(0, figure.bbox.width), ylim=(line + 1, 0))
    axes.axis("off")
