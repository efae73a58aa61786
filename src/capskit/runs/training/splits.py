"""Which examples a run trains on, and which it validates on."""

import dataclasses
import hashlib
import itertools
from collections.abc import Mapping

import torch
from torch import Tensor

from capskit.data.copies import copies_within, grouped_with_copies, originals
from capskit.data.examples import Examples, Splits
from capskit.data.order import epoch_order
from capskit.inputs.registry import unfitted
from capskit.models.recipe import Recipe
from capskit.objectives.base import Objective


def choose_rows(
    objective: type[Objective], data: Splits, recipe: Recipe, seed: int, hold_out: bool = True
) -> dict[str, Tensor]:
    """By split, places in the data. No validation example has a copy among the training ones."""
    examples, sketches_of = data["train"], unfitted(data["train"]).sketches
    rows = {"train": torch.arange(len(examples)), "validation": torch.arange(0)}
    if "validation" in data:  # shuffled, as a short run scores only the first examples
        order = epoch_order(len(data["validation"]), seed, 0)
        return rows | {"validation": order[are_new(data["validation"], examples)[order]]}
    if not hold_out:
        return rows
    if examples.groups is None and examples.folds is not None and len(set(examples.folds)) > 1:
        examples = dataclasses.replace(examples, groups=examples.folds)
    grouped = grouped_with_copies(examples, copies_within(sketches_of(examples)))
    parts = objective.hold_out(grouped, recipe.validation, recipe.max_validation, seed)
    return rows | {name: examples.places_of(each) for name, each in parts.items()}


def are_new(examples: Examples, training: Examples) -> Tensor:
    """Bool `(examples,)`: whether each has no copy among the `training` examples."""
    fitted = unfitted(training)
    fitted.require_kind(examples, "held out")
    known = fitted.sketches(training)
    return originals(fitted.sketches(examples, known), known) < 0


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
        examples = objective.targets_of(data[name])
        digest.update(repr((examples.classes, (len(examples), *examples.shape))).encode())
        digest.update("\n".join(examples.words).encode(errors="replace"))
        for piece in itertools.chain(examples.pieces(), [examples.labels]):
            digest.update(piece.contiguous().numpy().data)
    return digest.hexdigest()
