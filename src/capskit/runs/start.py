"""Where a run starts from: nothing, another run's weights, or its own saved state."""

import dataclasses
import hashlib
import itertools
import logging
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import torch

from capskit.core import settings
from capskit.core.errors import CapskitError, some
from capskit.core.task import Augmentation, Batch, Task
from capskit.data.examples import Examples, Splits
from capskit.data.order import hold_out, shuffled
from capskit.data.preprocessing import Preprocessing
from capskit.data.reading import Reading
from capskit.models import registry
from capskit.models.base import Model
from capskit.models.recipe import Recipe
from capskit.runs import memory
from capskit.runs.budget import Budget
from capskit.runs.checkpoint import Checkpoint
from capskit.runs.evaluate import require_kind
from capskit.runs.state import RunState

log = logging.getLogger(__name__)

_INITIAL_EXAMPLES = 2000
_LOPSIDED = 10


def checked_seed(seed: object) -> int | None:
    number = settings.convert("seed", seed, int | None)
    if number is not None and not 0 <= number < 2**32:
        raise CapskitError(f"seed must be from 0 to {2**32 - 1}, got {number}.")
    return number


def apply_settings(
    name: str, config: Any, recipe: Recipe, options: Mapping[str, object]
) -> tuple[Any, Recipe]:
    options = registry.with_preset(name, options)
    config, recipe = registry.configure(config, options), settings.override(recipe, options)
    known = [*registry.setting_names(config), *settings.flatten(recipe)]
    settings.require_known(options, known, name)
    registry.describe(config)  # refuses now what could not be saved later
    return config, recipe


def usable_splits(kind: type[Model], splits: Splits) -> Splits:
    """Those that a model can train and be scored on."""
    require_kind(kind, splits["train"])
    if kind.learns != "classes":
        return splits
    if not splits["train"].classes:
        raise CapskitError(
            "The data has no training labels. Put images in a folder for each class, list them "
            "with their labels in a CSV file, or add an array or IDX file with `labels` in its "
            "name; or use a model that needs none: --model scae or parts."
        )
    for name in (name for name, each in splits.items() if not each.classes):
        log.warning("Skipped the %s split: it has no labels.", name)
    return {name: each for name, each in splits.items() if each.classes}


def training_and_validation(
    kind: type[Model], splits: Splits, recipe: Recipe, seed: int
) -> tuple[Examples, Examples]:
    if "validation" in splits:
        given = splits["validation"]  # shuffled, as a short run scores only the first examples
        return splits["train"], shuffled(given, seed)
    sizes = recipe.validation, recipe.max_validation
    return hold_out(splits["train"], *sizes, seed, stratified=kind.learns == "classes")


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
        preprocessing = _inherited(parent.preprocessing, preprocessing, options)
        trained_on = torch.cat([trained_on, parent.trained_on])
    if budget == Budget():
        budget = Budget(kind.default_epochs, kind.default_minutes)
        log.info("The default budget is %s; --epochs or --minutes sets another.", budget)
    if recipe.overlay and (training.several or not validation.several or not labelled):
        raise CapskitError(
            "overlay needs a classifier, training images with one label each, and a validation "
            "split of overlaid ones. `capskit reproduce multimnist` makes those."
        )
    several, words = (
        labelled and (training.several or recipe.overlay),
        len(preprocessing.vocabulary),
    )
    task = Task(preprocessing.shape, classes, several, words, answers=2 * recipe.overlay)
    with torch.random.fork_rng(devices=[]):
        if not parent:
            config = kind.resolve(config, task, budget.seconds / (len(training) + len(validation)))
        with torch.device("meta"):
            memory.require_room_for_weights(kind(config, task), device)
        torch.default_generator.manual_seed(seed)
        model = kind(config, task)
        if parent:
            _inherit(model, parent.model)
        else:
            model.initialise(_some_batches(training, preprocessing, seed))
    checkpoint = Checkpoint(model, preprocessing, trained_on.unique())
    return RunState(checkpoint, recipe, budget, seed, _digest(kind, splits), reading.options())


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


def _inherited(
    old: Preprocessing, new: Preprocessing, options: Mapping[str, object]
) -> Preprocessing:
    for key in options.keys() & {"crop", "standardise"}:
        raise CapskitError(f"--init keeps that run's preprocessing; leave out --set {key}.")
    if options.get("preset") == "default":
        raise CapskitError("--init keeps that run's settings; leave out --set preset=default.")
    if old.kind != new.kind:
        raise CapskitError(f"The --init run takes {old.kind} data, but this is {new.kind} data.")
    background = None if old.standardise else new.background
    return dataclasses.replace(old, background=background, table=new.table)


def resumed(
    state: RunState,
    run: Path,
    name: str | None,
    options: Mapping[str, object],
    splits: Splits,
    budget: Budget,
    seed: int | None,
    clusters: int | None,
) -> RunState:
    """Options may repeat what the run began with; only the budget may change."""
    model = state.checkpoint.model
    saved_name = registry.name_of(model)

    def flat(config: Any, recipe: Recipe) -> dict[str, object]:
        return registry.describe(config) | settings.flatten(recipe)

    saved = {"model": saved_name, "seed": state.seed, **flat(model.config, state.recipe)}
    saved["clusters"] = len(model.classes) if model.learns == "clusters" else None
    asked: dict[str, object] = {"model": name, "seed": seed, "clusters": clusters}
    if name in (None, saved_name):
        asked |= flat(*apply_settings(saved_name, model.config, state.recipe, options))
    for key, value in asked.items():
        if value is not None and value != saved.get(key, value):
            raise CapskitError(
                f"{run} began with {key} {saved[key]}, and cannot be resumed with {value}. Leave "
                f"that option out, or start from its weights with --init {run} and a new --out."
            )
    if _digest(type(model), splits) != state.data_digest:
        raise CapskitError(
            f"{run} began on other training data. Give that data, or start from its weights with "
            f"--init {run} and a new --out."
        )
    if budget not in (Budget(), state.budget):
        log.info("The budget was %s; the schedule now fits the new one.", state.budget)
        state.budget, state.position.progress = budget, 0.0
    return state


def _inherit(model: Model, parent: Model) -> None:
    """Copies every weight that fits, except those of other classes and what `finish` fits."""
    own = {name: t for name, t in model.state_dict().items() if not name.startswith(model.fitted)}
    other_classes = model.classes != parent.classes
    fitting = {
        name: tensor
        for name, tensor in parent.state_dict().items()
        if name in own
        and own[name].shape == tensor.shape
        and not (other_classes and name.startswith(model.class_weights))
    }
    model.load_state_dict(fitting, strict=False)
    if fresh := sorted({name.rpartition(".")[0] for name in own.keys() - fitting.keys()}):
        cause = "classes" if other_classes else "settings"
        log.info("The %s differ, so these layers start anew: %s.", cause, ", ".join(fresh))


def _digest(kind: type[Model], splits: Splits) -> str:
    digest = hashlib.sha256()
    for examples in (splits[name] for name in ("train", "validation") if name in splits):
        examples = examples if kind.learns == "classes" else examples.unlabelled()
        digest.update(repr((examples.classes, (len(examples), *examples.shape))).encode())
        digest.update("\n".join(examples.words).encode(errors="replace"))
        for piece in examples.pieces():
            digest.update(piece.contiguous().numpy().data)
        digest.update(examples.labels.contiguous().numpy().data)
    return digest.hexdigest()
