"""Running a model over examples."""

import itertools
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from capskit.data.examples import UNKNOWN, Examples
from capskit.models.base import Model, Output
from capskit.runs import processes

SCORING_BATCH = 128
_VALUES_PER_BATCH = 2**21

# From the indices of some examples, and perhaps their targets.
Shortcut = Callable[[Tensor, Tensor | None], Output]


class Scored(NamedTuple):
    scores: Tensor  # (examples, classes)
    guesses: Tensor  # what the model decides from them, shaped as a classifier's labels
    labels: Tensor  # (examples,), (examples, points) or bool (examples, classes)
    loss: float | None  # None where a classifier lacks some label
    measures: dict[str, Tensor]  # (examples,) each
    features: Tensor | None = None
    owners: Tensor | None = None

    @property
    def right(self) -> Tensor:
        """Bool `(examples,)`. With several labels, an example is right only if all of them are."""
        return (self.guesses == self.labels).view(len(self.labels), -1).all(1)

    @property
    def wrong(self) -> int:
        return int((~self.right).sum())

    @property
    def mean_measures(self) -> dict[str, float]:
        return {name: float(each.double().mean()) for name, each in self.measures.items()}

    def mistakes(self) -> Tensor:
        """The indices of a classifier's wrong answers, the most confident first."""
        confidence = self.scores
        if self.labels.ndim == 2:
            wrong = self.guesses != self.labels
            confidence = self.scores.where(self.guesses, 1 - self.scores) * wrong
        order = confidence.amax(1).argsort(descending=True, stable=True)
        return order[~self.right[order]]

    @property
    def accuracy(self) -> float:
        """That of a classifier."""
        return (len(self.labels) - self.wrong) / len(self.labels)

    def counts(self) -> tuple[Tensor, Tensor, Tensor]:
        """By class: the examples rightly given it, those that have it, and all given it."""
        if self.labels.ndim == 2:
            return (self.guesses & self.labels).sum(0), self.labels.sum(0), self.guesses.sum(0)
        groups = self.labels[self.guesses == self.labels], self.labels[self.labels != UNKNOWN]
        right, there, given = (
            each.bincount(minlength=self.scores.shape[1]) for each in (*groups, self.guesses)
        )
        return right, there, given

    @property
    def balanced_accuracy(self) -> float:
        """The mean recall of the classes that occur."""
        right, there, _ = self.counts()
        return float((right / there.double())[there > 0].mean().nan_to_num())


def scoring_batch(model: Model) -> int:
    """Large inputs go in small batches, so that scoring takes less memory than training."""
    return max(1, min(SCORING_BATCH, _VALUES_PER_BATCH // math.prod(model.task.input_shape)))


@torch.no_grad()
def score(
    model: Model,
    examples: Examples,
    enough: Callable[[], bool] = lambda: False,
    shortcut: Shortcut | None = None,
) -> Scored:
    """Scores `examples` in eval mode and in order, until they end or `enough` says so.

    Several processes take the batches in turn, and all get the whole result.
    """
    model.eval()
    labelled = model.learns == "classes" and bool((examples.labels.long() != UNKNOWN).all())
    own, device = {}, next(model.parameters()).device
    batches = torch.arange(len(examples)).split(scoring_batch(model))
    for number in range(processes.rank(), len(batches), processes.count()):
        indices = batches[number]
        target = examples.labels[indices].to(device) if labelled else None
        if shortcut:
            output, found = shortcut(indices, target), {}
        else:
            output = model(x := examples.batch(indices).x.to(device), target=target)
            found = model.measure(x, output)
        found |= {name: getattr(output, name) for name in ("scores", "features", "owners")}
        found |= {} if output.loss is None else {"loss": output.loss.expand(len(indices))}
        own[number] = {name: each.cpu() for name, each in found.items() if each is not None}
        if enough():
            break
    done = {number: piece for each in processes.from_all(own) for number, piece in each.items()}
    pieces = [done[number] for number in itertools.takewhile(done.__contains__, itertools.count())]
    joined = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
    loss = float(joined.pop("loss").double().mean()) if "loss" in joined else None
    scores = joined.pop("scores")
    features, owners = joined.pop("features", None), joined.pop("owners", None)
    labels = examples.labels[: len(scores)]
    return Scored(scores, model.decide(scores), labels, loss, joined, features, owners)
