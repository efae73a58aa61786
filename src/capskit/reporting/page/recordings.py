"""The section that shows a model's answers along recordings."""

import collections
from collections.abc import Sequence

import torch
from matplotlib.figure import Figure
from torch import Tensor

from capskit.core.palette import PALETTE
from capskit.objectives.scored import Scored
from capskit.reporting.figures.style import chart, plain
from capskit.reporting.page.section import Section
from capskit.reporting.report_data import ReportData

_MOST_RECORDINGS, _MOST_LINES, _MOST_WINDOWS = 6, 6, 1500


def section(report_data: ReportData) -> Section | None:
    """The recordings with the most mistakes come first, and then the longest."""
    sample, objective = report_data.sample, report_data.model.objective
    by_name = collections.defaultdict(list)
    for index, (name, start) in enumerate(sample.windows):
        by_name[name].append((start, index))
    if not by_name:
        return None
    wrong = set(objective.mistakes(sample.scored).tolist()) if report_data.labelled else set()

    def interest(name: str) -> tuple[int, int]:
        return sum(index in wrong for _, index in by_name[name]), len(by_name[name])

    figures = []
    for name in sorted(by_name, key=interest, reverse=True)[:_MOST_RECORDINGS]:
        starts, indices = zip(*sorted(by_name[name])[:_MOST_WINDOWS], strict=True)
        figures.append((name, _chart(report_data, starts, torch.tensor(indices))))
    values = {"figures": figures, "recordings": len(by_name)}
    return Section("recordings", "Along a recording", "recordings.html", values)


def _chart(report_data: ReportData, starts: Sequence[float], indices: Tensor) -> Figure:
    model, scored = report_data.model, report_data.sample.scored
    is_classifier = report_data.has("classes")
    values = scored.scores[indices]
    values = model.objective.probabilities(values) if is_classifier else values
    truth = _truth(report_data, scored, indices)
    prominence = values.amax(0) + (truth.any(0) if is_classifier and truth is not None else 0)
    layout = model.input.schema.recording
    width, x = layout.window_steps * layout.step_unit, torch.tensor(starts).double()

    figure, [axes] = chart(8, 2.4)
    for at in prominence.argsort(descending=True, stable=True)[:_MOST_LINES].sort().values.tolist():
        colour = PALETTE[at % len(PALETTE)]
        # A leading underscore would keep a name out of the legend.
        label = f" {plain(model.classes[at])}"
        axes.hlines(values[:, at], x, x + width, colour, linewidth=2, label=label)
        if truth is not None and is_classifier:
            axes.hlines(
                [1.1] * int(truth[:, at].sum()),
                x[truth[:, at]],
                x[truth[:, at]] + width,
                colour,
                linewidth=7,
            )
        elif truth is not None:
            axes.hlines(truth[:, at], x, x + width, colour, linewidth=1, linestyles="dotted")
    if is_classifier:
        axes.set(ylim=(-0.04, 1.16), ylabel="probability")
        axes.set_yticks([0, 0.5, 1, 1.1], ["0", "0.5", "", "true"])
    axes.set_xlabel("step" if layout.step_unit.is_integer() else "seconds")
    axes.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=9)
    return figure


def _truth(report_data: ReportData, scored: Scored, indices: Tensor) -> Tensor | None:
    """`(windows, classes or targets)`, if there are labels."""
    if report_data.labelled:
        return report_data.classifier.flags(scored.labels[indices])
    return scored.labels[indices] if scored.classes else None
