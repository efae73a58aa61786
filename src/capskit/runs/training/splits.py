"""Which examples a run trains on, and which it validates on."""

import dataclasses
import hashlib
import logging

import torch

from capskit.core.errors import CapskitError, option
from capskit.data.copies import grouped_with_copies
from capskit.data.examples import Examples, Splits
from capskit.data.order import hold_out, shuffled
from capskit.models.base import Model, finds_objects, reads_labels
from capskit.models.recipe import Recipe
from capskit.models.registry import MODELS
from capskit.runs.training.shots import few_of_each

log = logging.getLogger(__name__)

ONE_CLASS = "object"
_FEWEST_SCENES, _FEWEST_CROPS = 5, 10  # with fewer, in all and for each class, none are held out


def usable_splits(model_class: type[Model], splits: Splits) -> Splits:
    """Those that a model can train and be scored on."""
    if (found := splits["train"].kind) not in model_class.takes:
        fitting = ", ".join(name for name, each in MODELS.items() if found in each.takes)
        raise CapskitError(
            f"This model takes {' or '.join(model_class.takes)} data, but the data is {found} "
            f"data. For that, choose {option('model')} from: {fitting}."
        )
    if splits["train"].schema.regression and not model_class.regresses:
        fitting = ", ".join(
            name for name, each in MODELS.items() if each.regresses and found in each.takes
        )
        raise CapskitError(
            f"This model does no regression. Choose {option('model')} from: {fitting}."
        )
    if not reads_labels(model_class):
        return splits
    if finds_objects(model_class) and found == "image" and not splits["train"].classes:
        log.info("The images have no labels, and are taken as crops of one class, %r.", ONE_CLASS)
        return {name: _as_one_class(each) for name, each in splits.items()}
    if not splits["train"].classes:
        raise CapskitError(
            "The data has no training labels. Put images in a folder for each class, list them "
            "with their labels in a CSV file, or add an array or IDX file with `labels` in its "
            f"name; or use a model that needs none: {option('model', 'scae')}."
        )
    for name in (name for name, each in splits.items() if not each.classes):
        log.warning("Skipped the %s split: it has no labels.", name)
    return {name: each for name, each in splits.items() if each.classes}


def with_copies_together(splits: Splits) -> Splits:
    """So that a validation split that is yet to be held out has no copy in the rest."""
    if "validation" in splits or splits["train"].kind in ("scene", "points"):
        return splits
    return {**splits, "train": grouped_with_copies(splits["train"])}


def _as_one_class(crops: Examples) -> Examples:
    return dataclasses.replace(crops, labels=torch.zeros_like(crops.labels), classes=(ONE_CLASS,))


def training_and_validation(
    model_class: type[Model], splits: Splits, recipe: Recipe, seed: int
) -> tuple[Examples, Examples]:
    training, validation = _held_out(model_class, splits, recipe, seed)
    if recipe.shots and not reads_labels(model_class):
        raise CapskitError(f"This model reads no labels; leave out {option('shots')}.")
    return few_of_each(training, recipe.shots, seed) if recipe.shots else training, validation


def _held_out(
    model_class: type[Model], splits: Splits, recipe: Recipe, seed: int
) -> tuple[Examples, Examples]:
    if "validation" in splits:
        given = splits["validation"]  # shuffled, as a short run scores only the first examples
        return splits["train"], shuffled(given, seed)
    if (training := splits["train"]).kind == "scene":
        return _held_out_scenes(training, recipe, seed)
    if finds_objects(model_class) and len(training) < _FEWEST_CROPS * len(training.classes):
        return training, training  # every class is needed for the threshold and the angles
    sizes = recipe.validation, recipe.max_validation
    return hold_out(training, *sizes, seed, stratified=reads_labels(model_class))


def _held_out_scenes(scenes: Examples, recipe: Recipe, seed: int) -> tuple[Examples, Examples]:
    """Of very few scenes none can be spared, and the training scenes stand in."""
    if len(scenes) < _FEWEST_SCENES:
        return scenes, scenes
    return hold_out(
        scenes,
        recipe.validation,
        recipe.max_validation,
        seed,
        len(scenes.strata().unique()) < len(scenes),
    )


def digest_of(model_class: type[Model], splits: Splits) -> str:
    """By which a resumed run knows its data again."""
    digest = hashlib.sha256()
    for examples in (splits[name] for name in ("train", "validation") if name in splits):
        examples = examples if reads_labels(model_class) else examples.unlabelled()
        digest.update(repr((examples.classes, (len(examples), *examples.shape))).encode())
        digest.update("\n".join(examples.words).encode(errors="replace"))
        for piece in examples.pieces():
            digest.update(piece.contiguous().numpy().data)
        digest.update(examples.labels.contiguous().numpy().data)
        if examples.groups is not None:
            digest.update("\n".join(examples.groups).encode(errors="replace"))
    return digest.hexdigest()
