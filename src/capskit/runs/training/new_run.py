"""A new run: its recipe, its task and its first weights."""

import itertools
import logging
import math
from collections.abc import Iterator, Mapping

import torch

from capskit.core import settings
from capskit.core.errors import CapskitError, some
from capskit.core.task import Augmentation, Batch, Task
from capskit.data.examples import Examples, Splits
from capskit.data.order import shuffled
from capskit.data.preprocessing import Preprocessing
from capskit.data.readers.reading import Reading
from capskit.models import registry
from capskit.models.base import Model
from capskit.models.recipe import Recipe
from capskit.runs.budget import Budget
from capskit.runs.storage.checkpoint import Checkpoint
from capskit.runs.storage.state import RunState
from capskit.runs.training import memory
from capskit.runs.training.inheriting import inherit_weights, inherited_preprocessing
from capskit.runs.training.request import apply_settings
from capskit.runs.training.splits import digest_of, training_and_validation

log = logging.getLogger(__name__)

_INITIAL_EXAMPLES = 2000
_LOPSIDED = 10


def _classes(kind: type[Model], training: Examples, clusters: int | None) -> tuple[str, ...]:
    if clusters is not None and kind.learns != "clusters":
        raise CapskitError(
            "This model finds no clusters; leave out --clusters or use --model scae."
        )
    if kind.learns == "clusters":
        count = registry.DEFAULT_CLUSTERS if clusters is None else clusters
        most = min(len(training), kind.fit_examples)
        if not 2 <= count <= most:
            raise CapskitError(
                f"--clusters must be at least 2, and at most the {most:,} training examples that "
                f"they are fitted on; got {count}."
            )
        return tuple(map(str, range(count)))
    if kind.learns == "classes" and len(training.classes) < 2:
        raise CapskitError(f"Every training example has the label {training.classes[0]!r}.")
    return training.classes if kind.learns == "classes" else ()


def new_run(
    name: str,
    options: Mapping[str, object],
    splits: Splits,
    reading: Reading,
    budget: Budget,
    seed: int,
    clusters: int | None,
    parent: Checkpoint | None,
    device: torch.device,
) -> RunState:
    kind, images = registry.model_named(name), splits["train"].kind == "image"
    config = parent.model.config if parent else kind.default_config
    defaults = splits["train"].settings if images else settings.flatten(Augmentation())
    config, recipe = apply_settings(name, config, kind.recipe, {**defaults, **options})
    _require_suitable(kind, recipe, images)
    training, validation = training_and_validation(kind, splits, recipe, seed)
    if parent and clusters is None and kind.learns == "clusters":
        clusters = len(parent.model.classes)
    classes, labelled = _classes(kind, training, clusters), kind.learns == "classes"
    if labelled and "validation" not in splits:
        _warn_of_small_classes(training, validation)
    if labelled and not (recipe.balance or training.several):
        sizes = training.labels.bincount()
        if (ratio := int(sizes.max() / sizes[sizes > 0].min())) >= _LOPSIDED:
            log.info("One class is %d times as common as another; see --balance.", ratio)
    size = reading.sides(len(training.shape) - (training.kind != "text") or 1)
    if size and training.kind == "signal" and not kind.framed and size[0] != training.shape[0]:
        raise CapskitError("This model takes signals at their own length; leave out --size.")
    preprocessing = Preprocessing.fitted_to(
        training, recipe.crop, recipe.standardise, size, kind.framed
    )
    if images and preprocessing.channels == 3 and preprocessing.background is None:
        recipe = settings.override(recipe, {**kind.photo_settings, **defaults, **options})
    trained_on = training.fingerprints()
    if parent:
        preprocessing = inherited_preprocessing(parent.preprocessing, preprocessing, options)
        trained_on = torch.cat([trained_on, parent.trained_on])
    if budget == Budget():
        budget = Budget(kind.default_epochs, kind.default_minutes)
        log.info("The default budget is %s; --epochs or --minutes sets another.", budget)
    if recipe.overlay and (training.several or not validation.several or not labelled):
        raise CapskitError(
            "overlay needs a classifier, training images with one label each, and a validation "
            "split of overlaid ones. `capskit reproduce multimnist` makes those."
        )
    several = labelled and (training.several or recipe.overlay)
    words = len(preprocessing.vocabulary)
    task = Task(preprocessing.shape, classes, several, words, answers=2 * recipe.overlay)
    with torch.random.fork_rng(devices=[]):
        if not parent:
            # A backbone is timed on the CPU, which says nothing of a GPU.
            seconds = budget.seconds if device.type == "cpu" else math.inf
            config = kind.resolve(config, task, seconds / (len(training) + len(validation)))
        with torch.device("meta"):
            memory.require_room_for_weights(kind(config, task), device)
        torch.default_generator.manual_seed(seed)
        model = kind(config, task)
        if parent:
            inherit_weights(model, parent.model)
        else:
            model.initialise(_some_batches(training, preprocessing, seed))
    checkpoint = Checkpoint(model, preprocessing, trained_on.unique())
    return RunState(checkpoint, recipe, budget, seed, digest_of(kind, splits), reading.options())


def _some_batches(training: Examples, preprocessing: Preprocessing, seed: int) -> Iterator[Batch]:
    sample = shuffled(training, seed, _INITIAL_EXAMPLES)
    yield from preprocessing.conform(sample, quiet=True).batches(32, torch.device("cpu"))


def _require_suitable(kind: type[Model], recipe: Recipe, images: bool) -> None:
    changes = recipe.augmentation, recipe.crop, recipe.standardise, recipe.overlay
    if not images and changes != (Augmentation(), 1, False, False):
        raise CapskitError(
            "Augmentation, crop, standardise and overlay are for images, and not for this data."
        )
    if recipe.balance and kind.learns != "classes":
        raise CapskitError("This model reads no labels, so it cannot balance them.")


def _warn_of_small_classes(training: Examples, validation: Examples) -> None:
    flags = validation.relabelled(training.classes, several=True).labels
    if absent := list(itertools.compress(training.classes, (~flags.any(0)).tolist())):
        log.warning(
            "Classes with too few examples to validate on (%d): %s.",
            *(len(absent), some(map(repr, absent))),
        )
