"""Which of the examples to score a model has not seen. Only those make its figures."""

import logging
from typing import NamedTuple, Self

import torch

from capskit.data.examples import Examples
from capskit.models.base import Model
from capskit.objectives.base import Warn
from capskit.objectives.scored import Metrics
from capskit.runs.storage.seen import Seen

log = logging.getLogger(__name__)

_MOST_PAIRS = 1000


def prepare_for_scoring(
    model: Model, examples: Examples, split: str, warn: Warn = log.warning
) -> Examples:
    """Examples as they were read, in the model's input shape and class order."""
    model.input.require_kind(examples, split)
    return model.input.prepare(model.objective_for(examples).encode(examples, split, warn))


class Unseen(NamedTuple):
    """If the model has seen all of them, its validation examples stand in, or else all."""

    split: str  # as it was given; or "validation" or "training", for those stand-ins
    examples: Examples  # prepared for scoring
    overlap: Metrics  # `seen` and `seen_pairs`, if the model has seen any

    @classmethod
    def among(
        cls, model: Model, seen: Seen, examples: Examples, split: str, warn: Warn = log.warning
    ) -> Self:
        prepared = prepare_for_scoring(model, examples, split, warn)
        names = examples.shown_names(split)
        if split == "validation":
            seen = seen.take(seen.trained.nonzero()[:, 0])
        found = model.input.originals(examples, seen.sketches)
        if not (count := int((found >= 0).sum())):
            return cls(split, prepared, {})
        pairs = [
            {"example": names[at], "original": seen.names[found[at]]}
            for at in (found >= 0).nonzero()[:_MOST_PAIRS, 0].tolist()
        ]
        used = "were used in training or validation, or are copies of such"
        if count < len(examples):
            kept = found < 0
            warn(f"{count:,} of the {len(examples):,} examples ({split}) {used}, and are left out.")
        elif (kept := ~seen.trained[found]).any():
            split = "validation"
            warn(f"All these examples {used}. The figures are those of the validation examples.")
        else:
            split, kept = "training", torch.ones_like(kept)
            warn(
                "The model was trained on all these examples, so its figures say little of others."
            )
        return cls(split, prepared.take(kept.nonzero()[:, 0]), {"seen": count, "seen_pairs": pairs})
