"""A model's results on some examples."""

from typing import NamedTuple

from torch import Tensor

from capskit.data.objects.found import Found


class Scored(NamedTuple):
    scores: Tensor  # (examples, classes)
    guesses: Tensor  # what the objective decides from them, shaped like a classifier's labels
    labels: Tensor  # (examples,), (examples, points) or bool (examples, classes)
    loss: float | None  # None where a classifier lacks some label
    measures: dict[str, Tensor]  # (examples,) each
    features: Tensor | None = None
    owners: Tensor | None = None
    # Of scenes, whose labels are marks, and whose scores are those of each class's best object.
    objects: tuple[Found, ...] = ()

    def take(self, chosen: Tensor) -> "Scored":
        """The answers for some of the examples, without their loss."""
        return Scored(self.scores[chosen], self.guesses[chosen], self.labels[chosen], None, {})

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
