"""Charts of experiments, from their results by model."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter

from capskit.reporting.figures.style import BLUE, GREY, ORANGE, chart

Models = Mapping[str, Mapping[str, Any]]

_COLOURS = (BLUE, ORANGE, "#2f9e5b", "#8a56d6", "#c4356b", "#b08a12", "#1a9fa8")
_MEASURES = {"explained": "Variance explained", "case_dice": "Dice", "accuracy": "Accuracy"}
_NAMES = dict.fromkeys(_MEASURES, "undistorted") | {"mean_ap": "mean average precision"}
_DISTORTIONS = ("rotated", "scaled", "shuffled")


def intervals(models: Models) -> Figure:
    figure, [axes] = chart(6.5, 1.2 + 0.4 * len(models))
    _intervals(axes, models)
    return figure


def bars(models: Models, title: str) -> Figure:
    figure, [axes] = chart(6.5, 3.4)
    _bars(axes, models, list(next(iter(models.values()))), title)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    return figure


def curves(
    lines: Mapping[tuple[str, str], Sequence[float]], xs: Sequence[float], label: str
) -> Figure:
    """Accuracies, by the title of their chart and by model."""
    titles, names = (list(dict.fromkeys(each)) for each in zip(*lines, strict=True))
    figure, charts = chart(4.2, 3.2, len(titles))
    for axes, title in zip(charts, titles, strict=True):
        for name, colour in _coloured(names):
            axes.plot(xs, lines[title, name], "o-", color=colour, label=name)
        _finish(axes, title)
        axes.set(xlabel=label, xticks=xs, ylim=(-0.02, 1.02))
    charts[0].legend(frameon=False)
    return figure


def comparison(result: Mapping[str, Any]) -> Figure:
    models = result["models"]
    first = next(iter(models.values()))
    figure, charts = chart(4.8, 4.4, 2 + bool(first["fractions"]))
    _intervals(charts[0], models)
    main = result["measure"]
    if "mean_ap" in first:
        _bars(charts[1], models, ["mean_ap"], "Finding objects")
    else:
        distortions = [each for each in _DISTORTIONS if each in first]
        title = _MEASURES[main] + " under distortion" * bool(distortions)
        _bars(charts[1], models, [main, *distortions], title)
    figure.legend(loc="outside lower center", ncols=8, frameon=False)
    for axes in charts[2:]:
        shares = [result["training_examples"][each] for each in (*first["fractions"], "1")]
        for name, colour in _coloured(models):
            found = [*models[name]["fractions"].values(), models[name]]
            axes.plot(shares, [each[main] for each in found], "o-", color=colour)
            lows, highs = zip(*(each["interval"] for each in found), strict=True)
            axes.fill_between(shares, lows, highs, color=colour, alpha=0.12, linewidth=0)
        _finish(axes, "With less data")
        axes.set_xlabel("training examples")
    figure.suptitle(result["verdict"], fontsize=9, wrap=True)
    return figure


def _coloured(names: Iterable[str]) -> list[tuple[str, str]]:
    return [
        (name, GREY if "cnn" in name or name == "unet" else _COLOURS[at % len(_COLOURS)])
        for at, name in enumerate(names)
    ]


def _intervals(axes: Axes, models: Models) -> None:
    measure = next(each for each in _MEASURES if each in next(iter(models.values())))
    for row, (name, colour) in enumerate(_coloured(models)):
        found, by_seed = models[name], models[name].get("by_seed", [])
        axes.plot(found["interval"], [row, row], color=colour, linewidth=2)
        axes.plot(found[measure], row, "o", color=colour, markersize=8)
        axes.plot(by_seed, [row + 0.2] * len(by_seed), "|", color=colour)
    axes.set_yticks(range(len(models)), list(models))
    axes.set_ylim(len(models) - 0.5, -0.5)
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    axes.locator_params("x", nbins=5)
    axes.grid(axis="x", alpha=0.25)
    axes.set_title(f"{_MEASURES[measure]}, with 95% intervals", loc="left", fontsize=11)


def _bars(axes: Axes, models: Models, columns: Sequence[str], title: str) -> None:
    width = 0.84 / len(models)
    for index, (name, colour) in enumerate(_coloured(models)):
        places = [at - 0.42 + (index + 0.5) * width for at in range(len(columns))]
        heights = [models[name][each] for each in columns]
        drawn = axes.bar(places, heights, 0.92 * width, color=colour, label=name)
        axes.bar_label(drawn, [f"{100 * each:.0f}" for each in heights], fontsize=7, padding=1)
    names = [_NAMES.get(each, each.replace("_", " ")) for each in columns]
    axes.set_xticks(range(len(columns)), names)
    _finish(axes, title)


def _finish(axes: Axes, title: str) -> None:
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    axes.grid(axis="y", alpha=0.25)
    axes.set_title(title, loc="left", fontsize=11)
