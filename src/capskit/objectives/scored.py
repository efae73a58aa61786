"""A model's results on some examples."""

import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from capskit.data.examples import Examples
from capskit.data.objects.found import Found


class Scored(NamedTuple):
    """A small summary of each example, which an objective makes of a batch at a time."""

    scores: Tensor  # (examples, classes)
    guesses: Tensor  # what the objective decides from them, shaped like a classifier's labels
    labels: Tensor  # (examples,), (examples, points) or bool (examples, classes)
    loss: float | None = None  # None where a classifier lacks some label
    measures: Mapping[str, Tensor] = {}  # (examples,) each
    features: Tensor | None = None
    owners: Tensor | None = None
    # Of scenes, whose labels are marks, and whose scores are those of each class's best object.
    objects: tuple[Found, ...] = ()
    in_crowds: tuple[Tensor, ...] = ()  # for each scene, bool (objects,)
    classes: tuple[str, ...] = ()  # those of the labels, which may go on beyond the model's

    @classmethod
    def joined(cls, pieces: Sequence["Scored"]) -> "Scored":
        def rows(name: str) -> Any:
            found = [getattr(each, name) for each in pieces]
            return None if found[0] is None else torch.cat(found)

        losses = [each.loss for each in pieces if each.loss is not None]
        sizes, first = [len(each.scores) for each in pieces], pieces[0]
        measures = {it: torch.cat([each.measures[it] for each in pieces]) for it in first.measures}
        return cls(
            rows("scores"),
            rows("guesses"),
            rows("labels"),
            loss=statistics.fmean(losses, sizes) if len(losses) == len(pieces) else None,
            measures=measures,
            features=rows("features"),
            owners=rows("owners"),
            objects=tuple(found for each in pieces for found in each.objects),
            in_crowds=tuple(flags for each in pieces for flags in each.in_crowds),
            classes=first.classes,
        )

    @property
    def right(self) -> Tensor:
        """Bool `(examples,)`. With several labels, an example is right only if all of them are."""
        return (self.guesses == self.labels).view(len(self.labels), -1).all(1)

    @property
    def wrong(self) -> int:
        return int((~self.right).sum())

    @property
    def accuracy(self) -> float:
        return (len(self.labels) - self.wrong) / len(self.labels)

    @property
    def mean_measures(self) -> dict[str, float]:
        return {name: float(each.double().mean()) for name, each in self.measures.items()}


Score = Callable[[Examples], Scored]
Sample = Callable[[], Scored]  # scores some training examples
Metrics = dict[str, Any]
Evaluation = tuple[float | None, Metrics]  # the accuracy comes first
