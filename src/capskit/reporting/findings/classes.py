"""Where a classifier is right and wrong."""

import collections
from typing import NamedTuple, cast

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.objectives.classes import Classes
from capskit.reporting.findings.tiles import Gallery, Group, example_tile
from capskit.reporting.report_data import ReportData

MOST_NAMED = 20  # classes in a figure that names them


class ClassFigures(NamedTuple):
    number: int
    name: str
    examples: int
    recall: float | None
    precision: float | None


class Confusion(NamedTuple):
    classes: tuple[str, ...]
    counts: collections.Counter[tuple[int, int]]  # by true and given class
    sizes: Tensor  # (classes,): the examples that have each

    def errors(self) -> list[tuple[int, int, int]]:
        """The true class, the given one and the count; the commonest first."""
        return [(*pair, count) for pair, count in self.counts.most_common() if pair[0] != pair[1]]

    def shares(self, most: int) -> Tensor:
        """`(side, side)`: each count as a share of its true class. Beyond `most`, cells merge."""
        count = len(self.classes)
        table = torch.zeros(2 * [side := min(count, most)])
        for (true, given), found in self.counts.items():
            cell = true * side // count, given * side // count
            table[cell] = max(float(table[cell]), found / int(self.sizes[true]))
        return table


def confusion(report_data: ReportData) -> Confusion:
    names, pairs, sizes = classifier(report_data).confusions(report_data.sample.scored)
    return Confusion(names, collections.Counter((true, given) for true, given in pairs), sizes)


def class_figures(report_data: ReportData) -> list[ClassFigures]:
    """In the model's order if they are few; else by recall, the worst first."""
    objective, scored = classifier(report_data), report_data.sample.scored
    metrics, sizes = (
        objective.metrics(scored, lambda: None)[1],
        objective.confusions(scored)[2].tolist(),
    )
    found = [
        ClassFigures(at, name, sizes[at], metrics["recall"][name], metrics["precision"][name])
        for at, name in enumerate(report_data.model.classes)
    ]
    if len(found) > MOST_NAMED:
        found.sort(key=lambda each: 2 if each.recall is None else each.recall)
    return found


def mistakes(report_data: ReportData, most: int = 16) -> Gallery:
    kept, gallery = report_data.sample.indices.tolist(), Gallery()
    for index in classifier(report_data).mistakes(report_data.sample.scored)[:most].tolist():
        if index not in kept:
            break
        example = kept.index(index)
        one_answer = report_data.sample.scored.guesses.ndim == 1
        score = f" ({report_data.scores(example).max():.2f})" if one_answer else ""
        caption = f"given {report_data.guess(example)}{score}"
        title = f"true {report_data.truth(example)}"
        gallery.append(Group(title, [example_tile(report_data, example, caption)]))
    return gallery


def classifier(report_data: ReportData) -> Classes:
    if not report_data.labelled:
        raise CapskitError("This needs a classifier, and examples with labels.")
    return cast(Classes, report_data.model.objective)
