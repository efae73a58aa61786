"""Which examples a run trains on, and which it validates on."""

import contextlib
import dataclasses
import hashlib
from collections.abc import Mapping

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.copies import grouped_with_copies
from capskit.data.examples import Examples, Splits
from capskit.data.order import epoch_order
from capskit.data.time_splits import clear_of
from capskit.inputs.registry import unfitted
from capskit.models.recipe import Recipe
from capskit.objectives.base import Objective
from capskit.runs.storage.seen import Seen

_MOST_HELD_OUT = 0.9


def choose_rows(
    objective: type[Objective],
    data: Splits,
    recipe: Recipe,
    seed: int,
    inherited: Seen,
    hold_out: bool = True,
) -> dict[str, Tensor]:
    """By split, places in the data. No validation example is a copy of one that is trained on.

    That includes those that the `inherited` weights were trained on.
    """
    examples, fitted = data["train"], unfitted(data["train"])
    source = data.get("validation", examples)
    everything = torch.arange(len(examples))
    fitted.require_kind(source, "validation")
    known = inherited.sketches.take(inherited.trained)
    fresh = (
        fitted.originals(source, known) < 0 if len(known.keys) else torch.ones(len(source)).bool()
    )
    if "validation" in data:  # shuffled, as a short run scores only the first examples
        order = epoch_order(len(source), seed, 0)
        return {
            "train": everything,
            "validation": order[(fresh & are_new(source, examples))[order]],
        }
    if examples.groups is None and examples.folds is not None and len(set(examples.folds)) > 1:
        examples = dataclasses.replace(examples, groups=examples.folds)
    held_out = torch.arange(0)
    if hold_out and fresh.any():
        candidates = grouped_with_copies(examples, fitted.copies_within(examples)).take(
            everything[fresh]
        )
        share = min(_MOST_HELD_OUT, recipe.validation * (len(examples) / len(candidates)))
        # The few examples that inherited weights have not seen may make too few groups.
        with contextlib.suppress(*[] if fresh.all() else [CapskitError]):
            parts = objective.hold_out(candidates, share, recipe.max_validation, seed)
            held_out = examples.places_of(parts.get("validation", examples.take(held_out)))
    is_free = ~torch.isin(everything, held_out) & clear_of(examples, examples.take(held_out))
    return {"train": everything[is_free], "validation": held_out}


def are_new(examples: Examples, training: Examples) -> Tensor:
    """Bool `(examples,)`: whether each has no copy among the `training` examples."""
    fitted = unfitted(training)
    fitted.require_kind(examples, "held out")
    return fitted.originals(examples, fitted.sketches(training)) < 0


def splits_of(
    objective: type[Objective], data: Splits, rows: Mapping[str, Tensor], recipe: Recipe, seed: int
) -> Splits:
    """The "train" split that `rows` name, and the "validation" split unless it is empty."""
    training = data["train"].take(rows["train"])
    if recipe.shots:
        training = objective.few_of_each(training, recipe.shots, seed)
    validation = data.get("validation", data["train"]).take(rows["validation"])
    return {"train": training, "validation": validation} if validation else {"train": training}


def digest_of(objective: type[Objective], data: Splits) -> str:
    digest = hashlib.sha256()
    for name in (name for name in ("train", "validation") if name in data):
        objective.targets_of(data[name]).add_to(digest)
    return digest.hexdigest()
