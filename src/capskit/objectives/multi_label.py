"""Multi-label classification: an example has any number of labels."""

import itertools
from collections.abc import Mapping
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.data.examples import Examples, Splits
from capskit.nn.losses import multi_hot
from capskit.objectives.base import ScoresAndLoss, Warn
from capskit.objectives.classes import Classes
from capskit.objectives.scored import Sample, Scored
from capskit.objectives.supervised import Supervised

_FEWEST_EXAMPLES = 5


class MultiLabel(Classes):
    """Each class has a threshold, unless the task fixes the number of answers."""

    name, description = "multi_label", f"{Classes.description}, several for each"
    refuses: ClassVar[Mapping[str, str]] = {
        **Classes.refuses,
        **dict.fromkeys(("shots", "overlay"), "These examples have several labels"),
    }
    meaning_of_right = "right in all labels"

    @property
    def thresholds(self) -> Tensor:
        return self.model.get_buffer("thresholds")

    def review_split(self, splits: Splits, balanced: bool) -> None:
        """Labels that are rare beside others are usual here."""
        training = splits["train"].relabelled(self.task.classes, multi_label=True)
        super().review_split({**splits, "train": training}, balanced=True)

    def encode(self, examples: Examples, split: str, warn: Warn) -> Examples:
        """A label that the model lacks gets a further column, which no guess has."""
        classes = self.with_unknown_labels(examples, split, warn)
        return examples.relabelled(classes, multi_label=True) if examples.classes else examples

    def known(self, labels: Tensor) -> Tensor:
        return ~labels[:, len(self.task.classes) :].any(1)

    def target_of(self, batch: Examples) -> Tensor | None:
        return self.flags(batch.labels) if batch.classes else None

    def decided(self, scored: Scored) -> Scored:
        guesses = self.decide(scored.scores)
        lacked = max(0, len(scored.classes) - guesses.shape[1])
        return scored._replace(guesses=F.pad(guesses, (0, lacked)))

    def add_buffers(self) -> None:
        self.model.register_buffer("thresholds", torch.full((len(self.task.classes),), 0.5))

    def from_logits(self, logits: Tensor, target: Tensor | None, smoothing: float) -> ScoresAndLoss:
        if target is None:
            return logits.sigmoid(), None
        loss = F.binary_cross_entropy_with_logits(logits, multi_hot(target, logits))
        return logits.sigmoid(), loss * logits.shape[1]

    def decide(self, scores: Tensor) -> Tensor:
        if not self.task.answers:
            return scores >= self.thresholds.to(scores)
        highest = scores.topk(self.task.answers).indices
        return torch.zeros_like(scores, dtype=torch.bool).scatter(1, highest, True)

    def answer(self, scores: Tensor) -> dict[str, Any]:
        return {"label": self.names_of(self.decide(scores[None])[0])}

    def fit(self, validation: Scored) -> None:
        if not self.task.answers:
            self.thresholds.copy_(best_thresholds(validation.scores, self.flags(validation.labels)))

    def fitted(self) -> dict[str, Any]:
        return {"thresholds": None if self.task.answers else self.thresholds.tolist()}

    def selection_score(self, validation: Scored, balanced: bool) -> float:
        return validation.accuracy

    def doubt_about(self, validation: Scored, training: Sample, balanced: bool) -> str | None:
        return super().doubt_about(validation, training, balanced=False)

    def averages(self, scored: Scored) -> dict[str, float]:
        return {f"{average}_f1": self.f1(scored, average) for average in ("micro", "macro")}

    def kappa(self, scored: Scored) -> None:
        """It is defined for one label alone."""

    def flags(self, labels: Tensor) -> Tensor:
        return labels[:, : len(self.task.classes)]

    def names_of(self, label: Tensor) -> list[str]:
        own, others = label.tensor_split([len(self.task.classes)])
        names = list(itertools.compress(self.task.classes, own))
        return [*names, "(another class)"] if others.any() else names

    def claims(self, chances: Tensor, scored: Scored) -> tuple[Tensor, Tensor]:
        return chances.flatten(), self.flags(scored.labels).flatten()

    def confidence(self, scored: Scored) -> Tensor:
        guesses, truth = self.flags(scored.guesses), self.flags(scored.labels)
        chances = self.probabilities(scored.scores)
        return (chances.where(guesses, 1 - chances) * (guesses != truth)).amax(1)

    def worth_keeping(self, scored: Scored, examples: Examples) -> Tensor:
        """An example has no one cell of the confusion matrix."""
        return Supervised.worth_keeping(self, scored, examples)

    def confusions(self, scored: Scored) -> tuple[tuple[str, ...], list[list[int]], Tensor]:
        """A wrongly given class counts against each true one. A last class, "(none)", is given
        for each that was missed, and is true of an example that has no other."""
        labels, guesses, none = scored.labels, scored.guesses, len(scored.classes)
        bare = ~labels.any(1)
        pairs = [[at, at if guesses[row, at] else none] for row, at in labels.nonzero().tolist()]
        pairs += [[none, none]] * int((bare & ~guesses.any(1)).sum())
        for row, given in (guesses & ~labels).nonzero().tolist():
            pairs += [[true, given] for true in labels[row].nonzero()[:, 0].tolist() or [none]]
        return (*scored.classes, "(none)"), pairs, torch.cat([labels.sum(0), bare.sum()[None]])


def best_thresholds(scores: Tensor, flags: Tensor) -> Tensor:
    """`(classes,)` from `(examples, classes)`: those of the best F1, and of equals the nearest 0.5.

    A class with too few examples to judge by gets 0.5.
    """
    candidates = torch.linspace(0.05, 0.95, 37)
    candidates = candidates[(candidates - 0.5).abs().argsort(stable=True)]
    given = (scores >= each for each in candidates)
    f1 = torch.stack([(g & flags).sum(0) / (g.sum(0) + flags.sum(0)).clamp_min(1) for g in given])
    return candidates[f1.argmax(0)].where(flags.sum(0) >= _FEWEST_EXAMPLES, 0.5)
