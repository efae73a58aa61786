"""An input with the evidence for its answer drawn on it."""

import io

import numpy as np
import torch
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image
from torch import Tensor

from capskit.core.errors import printable
from capskit.models.base import Model

_COLOURS = "RdBu_r"  # red speaks for the answer, and blue against it
_MOST_LINES, _MOST_FEATURES, _MOST_WORDS = 12, 20, 512
_LINE_PIXELS, _WIDTH_PIXELS = 26, 760
_LONGEST_TITLE = 70


def shades(evidence: Tensor) -> Tensor:
    """From -1 to 1."""
    return evidence / evidence.abs().max().clamp_min(1e-9)


def picture_of(model: Model, x: Tensor, evidence: Tensor, title: str) -> Image.Image:
    figure = figure_of(model, x, evidence, title)
    figure.savefig(content := io.BytesIO(), format="png", bbox_inches="tight")
    return Image.open(content)


def figure_of(model: Model, x: Tensor, evidence: Tensor, title: str) -> Figure:
    """`x` and `evidence` are as `evidence_in` takes and gives them."""
    preprocessing, shade = model.preprocessing, shades(evidence)
    figure = Figure((_WIDTH_PIXELS / 100, 3.2), dpi=100)
    FigureCanvasAgg(figure)
    if preprocessing.kind == "text":
        _words(figure, [preprocessing.vocabulary[each] for each in x[:_MOST_WORDS]], shade)
    elif preprocessing.kind != "signal":
        _image(figure, x, shade)
    elif preprocessing.schema.features:
        _features(figure.subplots(), preprocessing.schema.table.columns, evidence.flatten())
    else:
        _signal(figure.subplots(), x if preprocessing.frame else x.T, shade)
    figure.axes[0].set_title(printable(title[:_LONGEST_TITLE]), loc="left", parse_math=False)
    return figure


def _image(figure: Figure, image: Tensor, shade: Tensor) -> None:
    """Of a volume, the slice with the most evidence."""
    if shade.ndim == 3:
        depth = int(shade.flatten(1).amax(1).argmax())
        image, shade = image[:, depth], shade[depth]
    plain, marked = figure.subplots(1, 2, gridspec_kw={"wspace": 0.04})
    plain.imshow(
        (image.permute(1, 2, 0) if len(image) == 3 else image[0]).numpy(), "gray", vmin=0, vmax=1
    )
    marked.imshow(image.mean(0).numpy(), "gray", vmin=-0.3, vmax=1.3)
    marked.imshow(shade.numpy(), _COLOURS, vmin=-1, vmax=1, alpha=0.75 * shade.abs().numpy())
    for axes in (plain, marked):
        axes.axis("off")


def _signal(axes: Axes, channels: Tensor, shade: Tensor) -> None:
    """Each channel has its own scale."""
    lines = channels[:_MOST_LINES]
    low, high = lines.aminmax(dim=1, keepdim=True)
    lines = 0.9 * (lines - low) / (high - low).clamp_min(1e-30) - torch.arange(len(lines))[:, None]
    extent = -0.5, len(shade) - 0.5, 0.9 - len(lines), 1
    axes.imshow(shade[None].numpy(), _COLOURS, vmin=-1.3, vmax=1.3, aspect="auto", extent=extent)
    axes.plot(lines.T.numpy(), color="black", linewidth=1)
    axes.set(xlabel="step", yticks=[])


def _features(axes: Axes, names: tuple[str, ...], evidence: Tensor) -> None:
    chosen = evidence.abs().argsort(descending=True, stable=True)[:_MOST_FEATURES].tolist()
    named = len(names) == len(evidence)
    labels = [printable(names[at][:30]) if named else f"feature {at}" for at in chosen]
    values = evidence[chosen].numpy()
    axes.barh(range(len(chosen)), values, color=np.where(values > 0, "#c43c39", "#3a7db8"))
    axes.set_yticks(range(len(chosen)), labels, parse_math=False)
    axes.invert_yaxis()
    axes.set_xlabel("how much the answer rests on it")


def _words(figure: Figure, words: list[str], shade: Tensor) -> None:
    from matplotlib import colormaps

    axes, x, line = figure.add_axes((0, 0, 1, 1)), 0.0, 0
    for word, value in zip(words, shade.tolist(), strict=False):
        box = {"facecolor": colormaps[_COLOURS](0.5 + 0.33 * value), "edgecolor": "none", "pad": 2}
        text = axes.text(0, 0, printable(word[:40]), fontsize=11, bbox=box, parse_math=False)
        width = text.get_window_extent().width
        x, line = (0.0, line + 1) if x and x + width > _WIDTH_PIXELS else (x, line)
        text.set_position((x, line + 0.7))
        x += width + 10
    figure.set_figheight((line + 1) * _LINE_PIXELS / 100)
    axes.set(xlim=(0, _WIDTH_PIXELS), ylim=(line + 1, 0))
    axes.axis("off")
