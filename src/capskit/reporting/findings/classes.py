"""Where a classifier is right and wrong."""

import collections
from typing import NamedTuple

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import UNKNOWN
from capskit.reporting.findings.tiles import Gallery, Group, example_tile
from capskit.reporting.report_data import Evidence
from capskit.runs.metrics import of_classes
from capskit.runs.scoring import Scored

MOST_NAMED = 20  # classes in a figure that names them


class ClassFigures(NamedTuple):
    number: int
    name: str
    examples: int
    recall: float | None
    precision: float | None


class Confusion(NamedTuple):
    """With several labels, a wrongly given class counts against each true one. A last class,
    "(none)", is then given for each that was missed, and is true of an example that has no other.
    """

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


def confusion(evidence: Evidence) -> Confusion:
    scored, names = _scored(evidence), evidence.model.classes
    labels, guesses, sizes = scored.labels, scored.guesses, scored.counts()[1]
    if labels.ndim == 1:
        pairs = torch.stack([labels, guesses], 1)[labels != UNKNOWN].tolist()
    else:
        bare = ~labels.any(1)
        pairs = [
            [at, at if guesses[row, at] else len(names)] for row, at in labels.nonzero().tolist()
        ]
        pairs += [[len(names)] * 2] * int((bare & ~guesses.any(1)).sum())
        for row, given in (guesses & ~labels).nonzero().tolist():
            pairs += [
                [true, given] for true in labels[row].nonzero()[:, 0].tolist() or [len(names)]
            ]
        names, sizes = (*names, "(none)"), torch.cat([sizes, bare.sum()[None]])
    return Confusion(names, collections.Counter((true, given) for true, given in pairs), sizes)


def class_figures(evidence: Evidence) -> list[ClassFigures]:
    """In the model's order if they are few; else by recall, the worst first."""
    scored, names = _scored(evidence), evidence.model.classes
    metrics, sizes = of_classes(scored, names), scored.counts()[1].tolist()
    found = [
        ClassFigures(at, name, sizes[at], metrics["recall"][name], metrics["precision"][name])
        for at, name in enumerate(names)
    ]
    if len(found) > MOST_NAMED:
        found.sort(key=lambda each: 2 if each.recall is None else each.recall)
    return found


def mistakes(evidence: Evidence, most: int = 16) -> Gallery:
    kept, gallery = evidence.sample.indices.tolist(), Gallery()
    for index in _scored(evidence).mistakes()[:most].tolist():
        if index not in kept:
            break
        example = kept.index(index)
        score = "" if evidence.model.task.several else f" ({evidence.scores(example).max():.2f})"
        caption = f"given {evidence.guess(example)}{score}"
        title = f"true {evidence.truth(example)}"
        gallery.append(Group(title, [example_tile(evidence, example, caption)]))
    return gallery


def _scored(evidence: Evidence) -> Scored:
    if not evidence.labelled:
        raise CapskitError("This needs a classifier, and examples with labels.")
    return evidence.sample.scored
