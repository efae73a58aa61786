"""What all figures share."""

import io

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from capskit.core.errors import printable

BLUE, ORANGE, GREY = "#2563c9", "#e8650c", "#687385"


class ShownFigure(Figure):
    """Jupyter draws an ordinary figure only once pyplot has been used."""

    def _repr_png_(self) -> bytes:
        self.savefig(content := io.BytesIO(), format="png")
        return content.getvalue()


def plain(text: str, most: int = 24) -> str:
    """A user's words, safe from being read as a formula. Long ones lose their middle."""
    text, half = printable(text), most // 2
    return (text if len(text) <= most else f"{text[: half - 1]}…{text[-half:]}").replace("$", r"\$")


def chart(width: float, height: float, count: int = 1) -> tuple[Figure, list[Axes]]:
    """`count` charts of that size side by side, with little ink."""
    figure = ShownFigure((width * count, height), layout="constrained")
    charts = list(figure.subplots(1, count, squeeze=False)[0])
    for axes in charts:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color(GREY)
        axes.tick_params(color=GREY, labelsize=9)
        axes.set_axisbelow(True)
    return figure, charts


def place(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    """Bare axes, in inches from the top left corner."""
    across, down = figure.get_size_inches()
    bottom = 1 - (top + height) / down
    axes = figure.add_axes((left / across, bottom, width / across, height / down))
    axes.set(xticks=[], yticks=[], frame_on=False)
    return axes
