"""Charts of a run's numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter
from torch import Tensor

from capskit.reporting.figures.style import BLUE, GREY, ORANGE, chart, plain
from capskit.reporting.findings.activity import DEAD_BELOW, Activity
from capskit.reporting.findings.classes import MOST_NAMED, ClassFigures, Confusion
from capskit.reporting.findings.reliability import Curve

Records = Sequence[Mapping[str, Any]]

_CURVES = ("loss", "accuracy", "rmse", "mean_ap", "mean_dice", "squared_error", "parts_present")
_TITLES = {"rmse": "RMSE", "mean_ap": "Mean average precision", "mean_dice": "Mean Dice"}
_LEAST_RANGE = 0.03  # of accuracies, so that noise does not look like progress
_MOST_POINTS, _MOST_CELLS = 2000, 500


class _Decimals(LogFormatter):
    def __call__(self, x: float, pos: int | None = None) -> str:
        return f"{x:g}" if super().__call__(x, pos) else ""


def curve_names(records: Records) -> list[str]:
    """Stages have losses of different kinds, so each gets a chart, such as "loss: parts"."""
    names = [name for name in _CURVES if any(_points(records, name).values())]
    if stages := [f"loss: {stage}" for stage in _stage_ends(records)]:
        return [*stages, *(name for name in names if name != "loss")]
    return names


def _stage_ends(records: Records) -> dict[str, float]:
    """The last epoch of each named stage."""
    return {
        str(each["stage"]): each["epoch"]
        for each in records
        if "stage" in each and each["split"] == "train"
    }


def _mark_stages(axes: Axes, ends: dict[str, float]) -> None:
    for row, (stage, start) in enumerate(zip(ends, [0, *ends.values()], strict=False)):
        axes.axvline(start, color=GREY, linewidth=0.8, linestyle="--")
        place: dict[str, Any] = {"va": "bottom", "transform": axes.get_xaxis_transform()}
        axes.text(start, 0.07 * row, f" {plain(stage, 40)}", color=GREY, fontsize=8, **place)


def curves(records: Records, names: Sequence[str]) -> Figure:
    figure, charts = chart(4.4, 2.8, len(names))
    for axes, name in zip(charts, names, strict=True):
        lines, values = _points(records, name), list[float]()
        for (split, points), colour in zip(lines.items(), (BLUE, ORANGE), strict=True):
            if points:
                epochs, found = zip(*points[:: len(points) // _MOST_POINTS + 1], strict=True)
                marker = "o" if len(points) < 40 else ""
                axes.plot(epochs, found, color=colour, label=split, marker=marker, markersize=3)
                values += found
        if name == "accuracy":
            axes.yaxis.set_major_formatter(PercentFormatter(1))
        if name in ("accuracy", "mean_dice", "mean_ap"):
            low, high = axes.get_ylim()
            room = max(0, _LEAST_RANGE - (high - low)) / 2
            top = min(high + room, max(high, 1.002))
            axes.set_ylim(max(0, min(low, top - _LEAST_RANGE)), top)
        elif 0 < 10 * min(values) < max(values):
            axes.set_yscale("log")
            axes.yaxis.set_major_formatter(_Decimals())
            axes.yaxis.set_minor_formatter(_Decimals(minor_thresholds=(2, 0.4)))
            axes.tick_params(which="minor", labelsize=9)
        axes.set_xlabel("epoch")
        if ": " not in name:  # a stage's own chart shows only its epochs
            axes.set_xlim(0, None)
            _mark_stages(axes, _stage_ends(records))
        title = _TITLES.get(name) or plain(name.replace("_", " ").capitalize(), 40)
        axes.set_title(title, loc="left", fontsize=11)
        axes.grid(axis="y", alpha=0.25)
        axes.legend(frameon=False, fontsize=9)
    return figure


def true_and_predicted(names: Sequence[str], truth: Tensor, predicted: Tensor) -> Figure:
    """From `(examples, targets)` each; a chart for each of the first three targets."""
    figure, charts = chart(3.6, 3.4, min(len(names), 3))
    step = len(truth) // _MOST_POINTS + 1
    for axes, name, true, given in zip(charts, names, truth.T, predicted.T, strict=False):
        axes.axline((float(true.mean()),) * 2, slope=1, color=GREY, linewidth=1)
        axes.plot(true[::step], given[::step], "o", color=BLUE, markersize=3, alpha=0.7)
        axes.set(xlabel="true", ylabel="predicted")
        axes.set_title(plain(name), loc="left", fontsize=11)
    return figure


def _points(records: Records, name: str) -> dict[str, list[tuple[float, float]]]:
    figure, _, stage = name.partition(": ")

    def of_split(split: str, key: str) -> list[tuple[float, float]]:
        return [
            (each["epoch"], each[key])
            for each in records
            if each["split"] == split
            and (not stage or each.get("stage") == stage)
            and all(isinstance(each.get(needed), int | float) for needed in ("epoch", key))
        ]

    validated = "stage_loss" if stage else figure
    return {"training": of_split("train", figure), "validation": of_split("validation", validated)}


def roc(by_class: Mapping[str, Curve], pooled: Curve) -> Figure:
    """The class with the least area under its curve is named, unless that area is whole."""
    from sklearn.metrics import auc

    figure, [axes] = chart(4.4, 3.4)
    _diagonal(axes, "ROC", "false positive rate", "true positive rate")
    names = sorted(by_class, key=lambda name: auc(*by_class[name]))
    worst = [name for name in names[:1] if auc(*by_class[name]) < 1 - 1e-9]
    for index, name in enumerate(names[len(worst) :]):
        label = None if index else "the other classes" if worst else "each class"
        axes.plot(*by_class[name], color=GREY, linewidth=0.8, alpha=0.6, label=label)
    for name in worst:
        axes.plot(*by_class[name], color=ORANGE, label=f"the least area: {plain(name)}")
    axes.plot(*pooled, color=BLUE, linewidth=2, label="all classes")
    axes.legend(frameon=False, fontsize=9, loc="lower right")
    return figure


def calibration(curve: Curve, counts: Sequence[int]) -> Figure:
    figure, [axes] = chart(4.4, 3.4)
    _diagonal(axes, "Calibration", "predicted probability", "share that was right")
    axes.plot(*curve, "o-", color=BLUE, markersize=4)
    for x, y, count in zip(*curve, counts, strict=True):
        place: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "fontsize": 8}
        place["bbox"] = {"color": "white", "pad": 0.5}
        axes.annotate(f"{count:,}", (x, y), (0, -12 if y > 0.1 else 6), color=GREY, **place)
    return figure


def _diagonal(axes: Axes, title: str, across: str, up: str) -> None:
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=":")
    axes.set(xlabel=across, ylabel=up, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
    axes.set_title(title, loc="left", fontsize=11)


def confusion(found: Confusion) -> Figure:
    """Names and counts are written only where the classes are few."""
    count, shares = len(found.classes), found.shares(_MOST_CELLS)
    side = 5.2 if count > MOST_NAMED else 2.6 + 0.3 * count
    figure, [axes] = chart(side + 0.8, side)
    extent = -0.5, count - 0.5, count - 0.5, -0.5
    norm = PowerNorm(0.5, 0, 1)  # or rare errors would not show
    image = axes.imshow(shares.numpy(), "Blues", norm, extent=extent, interpolation="none")
    figure.colorbar(image, format=PercentFormatter(1), shrink=0.7, label="of the true class")
    if count > MOST_NAMED:
        axes.set(xlabel="given class, by number", ylabel="true class, by number")
        return figure
    names = [plain(name, 16) for name in found.classes]
    slanted = max(map(len, names)) > 3
    axes.set(xlabel="given", ylabel="true")
    axes.set_xticks(range(count), names, rotation=45 * slanted, ha="right" if slanted else "center")
    axes.set_yticks(range(count), names)
    for (true, given), number in found.counts.items():
        colour = "white" if shares[true, given] > 0.35 else "black"
        axes.text(given, true, str(number), ha="center", va="center", fontsize=8, color=colour)
    return figure


def by_class(figures: Sequence[ClassFigures]) -> Figure:
    shown = figures[:MOST_NAMED]
    figure, [axes] = chart(5.5, 1.2 + 0.3 * len(shown))
    for name, offset, colour in (("recall", -0.19, BLUE), ("precision", 0.19, ORANGE)):
        values = [getattr(each, name) or 0 for each in shown]
        places = [at + offset for at in range(len(shown))]
        drawn = axes.barh(places, values, 0.36, color=colour, label=name)
        axes.bar_label(drawn, [f"{each:.1%}" for each in values], fontsize=7, padding=2)
    axes.set_yticks(range(len(shown)), [plain(each.name) for each in shown])
    axes.set(xlim=(0, 1), ylim=(len(shown) - 0.4, -0.6))
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if len(shown) < len(figures):
        axes.set_xlabel(f"the worst {len(shown)} of {len(figures):,} classes")
    figure.legend(loc="outside upper center", ncols=2, frameon=False)
    return figure


def activations(layers: Sequence[Activity]) -> Figure:
    figure, charts = chart(4.4, 2.2, len(layers))
    for axes, layer in zip(charts, layers, strict=True):
        for values, label, colour in ((layer.peak, "peak", "#c3d6f5"), (layer.mean, "mean", BLUE)):
            if len(values) <= 64:
                axes.bar(range(len(values)), values.tolist(), color=colour, label=label)
            else:
                edges = [at - 0.5 for at in range(len(values) + 1)]
                axes.stairs(values.tolist(), edges, color=colour, label=label, fill=True)
        axes.axhline(DEAD_BELOW, color=GREY, linewidth=0.8, linestyle=":")
        axes.set(ylim=(0, 1), xlabel="capsule type", ylabel="activation")
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        # The page lists names as text, since the font here may lack their letters.
        legible = all(len(name) <= 3 and name.isascii() for name in layer.names)
        if legible and len(layer.names) <= MOST_NAMED:
            axes.set_xticks(range(len(layer.names)), list(map(plain, layer.names)))
        title = f"{layer.title.capitalize()}: {len(layer.dead)} dead"
        axes.set_title(title, loc="left", fontsize=11)
        where: dict[str, Any] = {"loc": "lower right", "bbox_to_anchor": (1.02, 0.96)}
        axes.legend(**where, ncols=2, frameon=False, fontsize=9, handlelength=1, columnspacing=1)
    return figure
