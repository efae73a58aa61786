"""Where a classifier is right and wrong."""

import collections
from typing import NamedTuple

import torch
from torch import Tensor

from capskit.inputs.tiles import Gallery, Group
from capskit.reporting.report_data import ReportData

MOST_NAMED = 20  # classes in a figure that names them
_MOST_IN_A_CELL = 3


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
    names, pairs, sizes = report_data.classifier.confusions(report_data.sample.scored)
    return Confusion(names, collections.Counter((true, given) for true, given in pairs), sizes)


def class_figures(report_data: ReportData) -> list[ClassFigures]:
    """In the model's order if they are few; else by recall, the worst first."""
    objective, scored = report_data.classifier, report_data.sample.scored
    metrics, sizes = objective.metrics(scored)[1], objective.confusions(scored)[2].tolist()
    found = [
        ClassFigures(at, name, sizes[at], metrics["recall"][name], metrics["precision"][name])
        for at, name in enumerate(scored.classes)
    ]
    if len(found) > MOST_NAMED:
        found.sort(key=lambda each: 2 if each.recall is None else each.recall)
    return found


def mistakes(report_data: ReportData, most: int = 16) -> Gallery:
    kept, gallery = report_data.sample.indices.tolist(), Gallery()
    for index in report_data.classifier.mistakes(report_data.sample.scored)[:most].tolist():
        if index not in kept:
            continue
        example = kept.index(index)
        one_answer = report_data.sample.scored.guesses.ndim == 1
        score = f" ({report_data.chance(example):.2f})" if one_answer else ""
        caption = f"predicted: {report_data.guess(example)}{score}"
        title = f"true: {report_data.truth(example)}"
        gallery.append(Group(title, [report_data.tile(example, caption)]))
    return gallery


def mistakes_by_cell(report_data: ReportData) -> dict[tuple[int, int], Group]:
    """The kept examples of each pair of a true and a wrongly given class."""
    sample, counts = report_data.sample, confusion(report_data).counts
    if sample.scored.labels.ndim > 1 or not report_data.shows_examples:
        return {}
    names, cells = report_data.model.classes, dict[tuple[int, int], Group]()
    answers = sample.scored.labels[sample.indices], sample.scored.guesses[sample.indices]
    for example, (true, given) in enumerate(torch.stack(answers, 1).tolist()):
        if true != given and (count := counts[true, given]):
            title = f"true: {names[true]}, predicted: {names[given]} ({count:,} in all)"
            tiles = cells.setdefault((true, given), Group(title, [])).tiles
            if len(tiles) < _MOST_IN_A_CELL:
                caption = f"probability {report_data.chance(example):.2f}"
                tiles.append(report_data.tile(example, caption))
    return dict(sorted(cells.items()))


def commonest_confusion(found: Confusion, true: int | None) -> int | None:
    """The class that the `true` one is most often taken for."""
    return next((given for row, given, _ in found.errors() if row == true), None)


def worst_class(figures: list[ClassFigures]) -> int | None:
    """The number of the class with the lowest recall, if that has any mistakes."""
    recalls = {each.number: each.recall for each in figures if each.recall is not None}
    worst = min(recalls, key=recalls.__getitem__, default=None)
    return None if worst is None or recalls[worst] == 1 else worst
