"""A new run: its recipe, its task and its first weights."""

import dataclasses
import logging
import math
from collections.abc import Collection, Iterator

import torch

from capskit.core import settings
from capskit.core.errors import CapskitError, option
from capskit.core.task import Augmentation, Batch, Task
from capskit.data.examples import Examples, Splits
from capskit.data.objects.sizes import ObjectSizes
from capskit.data.order import shuffled
from capskit.data.preprocessing import Preprocessing
from capskit.data.readers.reading import Reading
from capskit.data.scenes import Scenes
from capskit.models import configs
from capskit.models.base import Model, finds_objects, reads_labels
from capskit.models.classifiers.pretrained import PretrainedConfig
from capskit.models.geometric.lessons import WINDOWS_IN_A_STEP
from capskit.models.recipe import Recipe
from capskit.models.registry import MODELS
from capskit.objectives.registry import OBJECTIVES, objective_name
from capskit.runs.budget import Budget
from capskit.runs.storage.state import RunState
from capskit.runs.training import memory
from capskit.runs.training.inheriting import inherit_weights, inherited_preprocessing
from capskit.runs.training.label_changes import changing_labels
from capskit.runs.training.request import Request, apply_settings
from capskit.runs.training.splits import digest_of, training_and_validation

log = logging.getLogger(__name__)

_INITIAL_EXAMPLES = 2000
_FEWEST_TO_CHOOSE = 200  # with fewer validation examples, their best epoch is mostly luck


def new_run(name: str, asked: Request, splits: Splits, reading: Reading) -> RunState:
    model_class, images = MODELS.named(name), splits["train"].kind == "image"
    parent, budget, seed = asked.parent, asked.budget, asked.seed or 0
    config = parent.config if parent else model_class.default_config
    defaults = dict(splits["train"].settings)
    ready_made = parent is not None or asked.settings.get("preset", "default") != "default"
    if not images:  # those of audio are for a new model of sequences
        suited = not (ready_made or model_class.framed)
        known = configs.describe(config) if suited else {}
        defaults = {name: each for name, each in defaults.items() if name in known}
        defaults |= settings.flatten(Augmentation())
    if finds_objects(model_class):  # it makes scenes of its own, with their own augmentation
        defaults = {} if images else {"batch_size": WINDOWS_IN_A_STEP}
    if not ready_made:
        defaults |= model_class._settings_beside(asked.settings, splits["train"])
    if splits["train"].numeric:  # a place, a size or an angle may be just what is asked for
        defaults |= settings.flatten(Augmentation())
    options = {**defaults, **asked.settings}
    config, recipe = apply_settings(name, config, model_class.recipe, options)
    _require_suitable(model_class, recipe, splits["train"])
    training, validation = training_and_validation(model_class, splits, recipe, seed)
    preprocessing = _preprocessing_for(model_class, recipe, training, reading)
    if images and preprocessing.channels == 3 and preprocessing.background is None:
        recipe = settings.override(recipe, {**model_class.photo_settings, **options})
    if parent:
        preprocessing = inherited_preprocessing(parent.preprocessing, preprocessing, asked.settings)
    if finds_objects(model_class):
        preprocessing = dataclasses.replace(preprocessing, objects=_object_sizes(training, reading))
    if "keep" not in options and len(validation) < _FEWEST_TO_CHOOSE:
        recipe = dataclasses.replace(recipe, keep="last")
    if isinstance(config, PretrainedConfig) and config.frozen:  # its features are computed once
        recipe = dataclasses.replace(recipe, augmentation=Augmentation())
    if images and model_class.learns == "classes" and not (training.numeric or recipe.overlay):
        recipe = _with_harmless_augmentation(recipe, training, options)
    if budget == Budget():
        enough = math.ceil(model_class.least_steps / math.ceil(len(training) / recipe.batch_size))
        budget = Budget(max(model_class.default_epochs, enough), model_class.default_minutes)
        flags = f"{option('epochs')} or {option('minutes')}"
        log.info("The default budget is %s; %s sets another.", budget, flags)
    task = _task_for(model_class, asked, recipe, preprocessing, training, validation)
    with torch.random.fork_rng(devices=[]):
        if not parent:
            # A backbone is timed on the CPU, which says nothing of a GPU.
            seconds = budget.seconds if asked.device.type == "cpu" else math.inf
            config = model_class.resolve(config, task, seconds / (len(training) + len(validation)))
        memory.require_room_to_build(lambda: model_class(config, task), asked.device)
        torch.default_generator.manual_seed(seed)
        model = model_class(config, task)
        model.preprocessing, model.trained_on = preprocessing, training.fingerprints().unique()
        if parent:
            inherit_weights(model, parent)
            model.trained_on = torch.cat([model.trained_on, parent.trained_on]).unique()
        else:
            model.initialise(_some_batches(training, preprocessing, seed))
    model.objective.initialise(training)
    held_out = None if "validation" in splits else validation
    model.objective.review_split(training, held_out, recipe.balance)
    digest = digest_of(model_class, splits)
    return RunState(model, recipe, budget, seed, digest, reading.options(), copies_together=True)


def _with_harmless_augmentation(
    recipe: Recipe, training: Examples, given: Collection[str]
) -> Recipe:
    harmful = changing_labels(training, recipe.augmentation, spared=given)
    for name in harmful:
        log.warning(
            "The augmentation %s is left out, as it makes these classes look like each other. To "
            "use it anyway, give it with %s.",
            *(name, option("set")),
        )
    return settings.override(recipe, {name: getattr(Augmentation(), name) for name in harmful})


def _task_for(
    model_class: type[Model],
    asked: Request,
    recipe: Recipe,
    preprocessing: Preprocessing,
    training: Examples,
    validation: Examples,
) -> Task:
    name = objective_name(model_class.learns, training.multi_label or recipe.overlay)
    name = "scenes" if training.kind == "scene" else "regression" if training.numeric else name
    objective, clusters = OBJECTIVES[name], asked.clusters
    if recipe.overlay and (
        training.multi_label or not validation.multi_label or not objective.supervised
    ):
        raise CapskitError(
            "overlay needs a classifier, training images with one label each, and a validation "
            "split of overlaid ones. `capskit reproduce multimnist` makes those."
        )
    if asked.parent and clusters is None and not objective.supervised:
        clusters = len(asked.parent.classes) or None
    classes = objective.class_names(training, clusters, model_class.fit_examples)
    answers = 2 if recipe.overlay else 0
    return Task(preprocessing.shape, classes, name, len(preprocessing.vocabulary), answers)


def _preprocessing_for(
    model_class: type[Model], recipe: Recipe, training: Examples, reading: Reading
) -> Preprocessing:
    framed = model_class.framed
    size = reading.sides(len(training.shape) - (training.kind != "text") or 1)
    if size and training.kind == "signal" and not framed and size[0] != training.shape[0]:
        raise CapskitError(
            f"This model takes signals at their own length; leave out {option('size')}."
        )
    return Preprocessing.fitted_to(training, recipe.crop, recipe.standardise, size, framed)


def _object_sizes(training: Examples, reading: Reading) -> ObjectSizes:
    if not isinstance(training, Scenes):
        return ObjectSizes.of_crops(training)
    return ObjectSizes.of_scenes(training, max(reading.size) if reading.size else None)


def _some_batches(training: Examples, preprocessing: Preprocessing, seed: int) -> Iterator[Batch]:
    sample = shuffled(training, seed, _INITIAL_EXAMPLES)
    yield from preprocessing.conform(sample, quiet=True).batches(32, torch.device("cpu"))


def _require_suitable(model_class: type[Model], recipe: Recipe, training: Examples) -> None:
    changes = recipe.augmentation, recipe.crop, recipe.standardise, recipe.overlay
    if training.kind != "image" and changes != (Augmentation(), 1, False, False):
        raise CapskitError(
            "Augmentation, crop, standardise and overlay are for images, and not for this data."
        )
    if finds_objects(model_class) and (changes[1:] != (1, False, False) or training.multi_label):
        raise CapskitError(
            "This model learns from whole crops with one label each, or from scenes with marks. It "
            "takes no images with several labels, and no crop, standardise or overlay."
        )
    if recipe.balance and training.kind == "scene":
        raise CapskitError(
            f"The classes in scenes are always balanced; leave out {option('balance')}."
        )
    if recipe.balance and training.numeric:
        raise CapskitError(f"Regression has no classes; leave out {option('balance')}.")
    if recipe.balance and not reads_labels(model_class):
        raise CapskitError("This model reads no labels, so it cannot balance them.")
