"""The section on masks: each class's Dice, and some cases with both outlines."""

from typing import Any, cast

import numpy as np
import torch
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from torch import Tensor

from capskit.core.palette import PALETTE
from capskit.data.examples import UNKNOWN
from capskit.data.masked import Masked
from capskit.objectives.masks import Masks
from capskit.reporting.figures.style import plain
from capskit.reporting.page.section import Section
from capskit.reporting.report_data import ReportData

_RANKS = {1: ["The only case"], 2: ["Best", "Worst"], 3: ["Best", "Middle", "Worst"]}
_LARGEST_SIDE, _MOST_NAMED = 768, 8


def section(report_data: ReportData) -> Section:
    objective, sample = cast(Masks, report_data.model.objective), report_data.sample
    accuracy, metrics = objective.metrics(sample.scored)
    pixels = dict(
        zip(sample.scored.classes, sample.scored.labels[:, 0].sum(0).tolist(), strict=True)
    )
    dice, cases = objective.dice_by_case(sample.scored)[sample.indices].tolist(), []
    for at, name in enumerate(
        sample.examples.shown_names("") if report_data.shows_examples else ()
    ):
        figure = _drawn(objective, cast(Masked, sample.examples), at)
        cases.append(
            {"rank": _RANKS[len(dice)][at], "name": name, "dice": dice[at], "figure": figure}
        )
    values = {**metrics, "accuracy": accuracy, "pixels": pixels, "cases": cases}
    return Section("masks", "Masks", "masks.html", values)


def _drawn(objective: Masks, examples: Masked, index: int) -> Figure:
    """Of a volume, the slice that has the most of the classes other than its commonest."""
    case = examples.case(index)
    image, true = examples.scaled(index, case.region), examples.classes_in(case.mask[case.region])
    given = objective.found_in(examples, index)
    if true.ndim == 3:
        objects = (true != UNKNOWN) & (true != int(examples.labels[index].argmax()))
        depth = int(objects.sum((1, 2)).argmax())
        image, true, given = image[:, depth], true[depth], given[depth]
    every = (slice(None, None, max(true.shape) // _LARGEST_SIDE + 1),) * 2
    image, true, given = image[(slice(None), *every)], true[every], given[every]
    shown = image.permute(1, 2, 0) if len(image) == 3 else image.mean(0)
    low, high = np.percentile(shown.numpy(), [0.5, 99.5])

    figure = Figure((3.6, 3.9), layout="constrained")
    axes = figure.subplots()
    axes.imshow(
        ((shown - low) / max(high - low, 1e-9)).clamp(0, 1).numpy(),
        "gray",
        vmin=0,
        vmax=1,
        interpolation="nearest",
    )
    axes.axis("off")
    foreground = objective.foreground(examples.classes).nonzero()[:, 0].tolist()
    present = [at for at in foreground if (true == at).any() or (given == at).any()]
    for at in present:
        _outline(axes, true == at, PALETTE[at % len(PALETTE)], "solid", 2)
        _outline(axes, given == at, "white", "solid", 1.2)
        _outline(axes, given == at, PALETTE[at % len(PALETTE)], "dotted", 1.2)
    keys = [Line2D([], [], color=PALETTE[at % len(PALETTE)]) for at in present[:_MOST_NAMED]]
    names = [f" {plain(examples.classes[at], 14)}" for at in present[:_MOST_NAMED]]
    figure.legend(keys, names, loc="outside lower center", ncols=4, frameon=False, fontsize=8)
    return figure


def _outline(axes: Any, inside: Tensor, colour: str, style: str, width: float) -> None:
    if inside.any():
        framed = torch.nn.functional.pad(inside.float(), (1, 1, 1, 1)).numpy()
        places = (np.arange(side) - 1 for side in framed.shape[::-1])
        axes.contour(*places, framed, [0.5], colors=colour, linestyles=style, linewidths=width)
