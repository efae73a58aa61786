"""Which of the examples to score a model has already seen."""

import logging
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor

from capskit.data.copies import Sketches, originals
from capskit.data.examples import Examples
from capskit.models.base import Model
from capskit.objectives.base import Metrics
from capskit.objectives.scored import Scored
from capskit.runs.storage.seen import Seen

log = logging.getLogger(__name__)

_MOST_PAIRS = 1000


class Overlap(NamedTuple):
    seen: Tensor  # bool (examples,)
    pairs: list[dict[str, Any]]  # each with `example` and `original`, which is None if unknown

    @classmethod
    def of(cls, model: Model, record: Seen | None, examples: Examples, split: str) -> Self:
        """`examples` are as they were read. Without a `record`, only exact copies are known."""
        exact = torch.isin(examples.fingerprints(), model.trained_on)
        found, names = torch.full((len(examples),), -1), examples.shown_names(split)
        if record is not None:
            among = record.sketches.take(slice(record.training if split == "validation" else None))
            alike = among.small.ndim == len(examples.shape) + 1
            found = originals(
                Sketches.of(examples, among.small.shape[2:] if alike else None), among
            )
        seen = exact | (found >= 0)
        if others := int((seen & ~exact).sum()):
            log.warning(
                "%s of the %s examples to score (%s) are near-copies of training examples, or were "
                "used in validation, so the model may look better than it is.",
                *(f"{others:,}", f"{len(examples):,}", split),
            )
        pairs = [
            {
                "example": names[at],
                "original": record.names[found[at]] if record and found[at] >= 0 else None,
            }
            for at in seen.nonzero()[:_MOST_PAIRS, 0].tolist()
        ]
        return cls(seen, pairs)

    def metrics(self, model: Model, scored: Scored, labelled: bool) -> Metrics:
        if not self.pairs:
            return {}
        unseen = model.objective.unseen_metrics(scored.take(~self.seen)) if labelled else {}
        return {"seen": int(self.seen.sum()), **unseen, "seen_pairs": self.pairs}
