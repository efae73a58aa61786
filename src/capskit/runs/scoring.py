"""Running a model over examples."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from capskit.data.examples import UNKNOWN, Examples
from capskit.models.base import Model

SCORING_BATCH = 128


class Scored(NamedTuple):
    scores: Tensor  # (examples, classes)
    labels: Tensor  # (examples,), or (examples, points)
    loss: float | None  # None where a classifier lacks some label
    measures: dict[str, Tensor]  # (examples,) each
    features: Tensor | None = None
    owners: Tensor | None = None

    @property
    def wrong(self) -> int:
        return int((self.scores.argmax(1) != self.labels).sum())

    @property
    def accuracy(self) -> float:
        """That of a classifier."""
        return (len(self.labels) - self.wrong) / len(self.labels)


@torch.no_grad()
def score(model: Model, examples: Examples, enough: Callable[[], bool] = lambda: False) -> Scored:
    """Scores `examples` in eval mode and in order, until they end or `enough` says so."""
    model.eval()
    labelled = model.learns == "classes" and bool((examples.labels != UNKNOWN).all())
    pieces, losses = [], []
    for x, target in examples.batches(SCORING_BATCH, next(model.parameters()).device):
        output = model(x, target=target if labelled else None)
        found = {name: getattr(output, name) for name in ("scores", "features", "owners")}
        found |= model.measure(x, output)
        pieces.append({name: each.cpu() for name, each in found.items() if each is not None})
        losses += [] if output.loss is None else [float(output.loss) * len(x)]
        if enough():
            break
    joined = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
    scores, features, owners = (
        joined.pop("scores"),
        joined.pop("features", None),
        joined.pop("owners", None),
    )
    loss = sum(losses) / len(scores) if losses else None
    return Scored(scores, examples.labels[: len(scores)], loss, joined, features, owners)
