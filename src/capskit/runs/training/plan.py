"""From options and data to a run's specification. Nothing is written, deleted or trained here."""

import dataclasses
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import torch

from capskit.core import settings
from capskit.core.errors import CapskitError, option
from capskit.core.task import Augmentation
from capskit.data.examples import Examples, Splits, split_to_score
from capskit.data.readers import groups
from capskit.data.readers.reading import Reading
from capskit.data.sources import read_data
from capskit.inputs.base import Framing
from capskit.inputs.registry import input_for
from capskit.models import configs
from capskit.models.base import Model, reading_for
from capskit.models.blueprint import Blueprint
from capskit.models.recipe import Recipe
from capskit.models.registry import MODELS, apply_settings, objective_for_data, with_preset
from capskit.objectives.base import Objective, Wishes
from capskit.runs import processes
from capskit.runs.budget import Budget
from capskit.runs.spec import RunSpec, require_unchanged
from capskit.runs.storage import migrate
from capskit.runs.storage.seen import Seen
from capskit.runs.storage.state import read_spec
from capskit.runs.training import costs, inheriting
from capskit.runs.training.options import Options
from capskit.runs.training.splits import choose_rows, digest_of, splits_of

log = logging.getLogger(__name__)

_FEWEST_TO_CHOOSE = 200  # with fewer validation examples, their best epoch is mostly luck
_PLAIN = settings.flatten(Recipe())  # with no augmentation or other extras
_OWN_OPTIONS = ("balance", "shots", "backgrounds", "clusters", "folds")
# The data's digest may not show these.
_UNDIGESTED = ("size", "group_column", "group_pattern", "hop", "unlabelled")


class Plan(NamedTuple):
    """A run that is ready to be carried out."""

    spec: RunSpec
    options: Options
    folder: Path
    resume: bool
    data: Splits  # as it was read, with the "test" split that is to be scored, if there is one
    splits: Splits  # "train" and perhaps "validation", as the specification takes them from that
    inherited: Seen  # by the first weights; read now, as an earlier fold may replace their run


def plan(options: Options, data: Splits, run: Path, resume: bool, hold_out: bool = True) -> Plan:
    """Unless it may `hold_out` examples, a run validates only on the data's own split."""
    began = processes.from_first(lambda: read_spec(run)) if resume else None
    name = began.blueprint.name if began else str(options.model)
    objective = objective_for_data(MODELS.named(name), data["train"])
    data = objective.usable(data)
    inherited = Seen.beside(options.parent.origin if options.parent else None)
    if began:
        spec = processes.from_first(lambda: _resumed_spec(began, options, objective, data, run))
    else:
        spec = processes.from_first(
            lambda: _new_spec(options, objective, data, inherited, hold_out)
        )
    splits = splits_of(objective, data, spec.rows, spec.recipe, spec.seed)
    with torch.random.fork_rng(devices=[]):
        model = spec.blueprint.build()
        costs.require_room_for_steps(model, splits["train"], spec.recipe, options.device)
    if options.test is not None:
        data = {**data, "test": _test_data(model, options, data["train"])}
    if options.no_test:
        data = {split: each for split, each in data.items() if split != "test"}
    for split in data.keys() - {"train"}:  # refused now, and not after the time is spent
        model.input.require_kind(data[split], split)
        model.objective_for(data[split]).encode(data[split], split, log.debug)
        model.input.prepare(data[split].take(slice(1)), quiet=True)
    return Plan(spec, options, run, resume, data, splits, inherited)


def refuse(reasons: Mapping[str, str], asked: Mapping[str, object]) -> None:
    """Stops at an option or a setting that is in use, and for which there is a reason against."""
    for name, value in asked.items():
        if name in reasons and value != _PLAIN.get(name):
            shown = option(name) if name in _OWN_OPTIONS else f"the setting {name}"
            raise CapskitError(f"{reasons[name]}; leave out {shown}.")


def _new_spec(
    options: Options, objective: type[Objective], data: Splits, inherited: Seen, hold_out: bool
) -> RunSpec:
    name = str(options.model)
    model_class, parent, seed = MODELS.named(name), options.parent, options.seed or 0
    input_class = input_for(data["train"], model_class.framed)
    refused = {**objective.refuses, **input_class.refuses}
    config, recipe = _settings(name, options, data["train"], refused)
    rows = choose_rows(objective, data, recipe, seed, inherited, hold_out)
    splits = splits_of(objective, data, rows, recipe, seed)

    size, clusters = options.reading.size, options.clusters
    fitted = input_class.fitted_to(splits["train"], Framing(size, recipe.crop, recipe.standardise))
    if parent:
        fitted = inheriting.fitted_input(parent, fitted, options.settings)
        clusters = len(parent.classes) if clusters is None else clusters
    wishes = Wishes(clusters, model_class.fit_examples, size, recipe.overlay)
    task = objective.task_for(fitted, splits, wishes)
    with torch.random.fork_rng(devices=[]):
        if not parent:
            seconds_each = options.budget.seconds / sum(map(len, splits.values()))
            config = model_class.resolve(config, task, seconds_each)
        blueprint = Blueprint(name, config, task, fitted)
        model = costs.built_if_there_is_room(blueprint.build, options.device)
        recipe = _suited_to(model, recipe, splits, with_preset(name, options.settings))
        if (budget := options.budget) == Budget():
            budget = costs.default_budget(model, splits["train"], recipe, options.device)
            flags = f"{option('epochs')} or {option('minutes')}"
            log.info("The default budget is %s; %s sets another.", budget, flags)
    model.objective.review_split(splits, recipe.balance)
    digest = digest_of(objective, data)
    return RunSpec(Blueprint.of(model), recipe, budget, seed, options.reading, digest, rows)


def _settings(
    name: str, options: Options, training: Examples, refused: Mapping[str, str]
) -> tuple[Any, Recipe]:
    """Three layers: the model's defaults, its proposal for this data, and the user's choices."""
    model_class, parent = MODELS.named(name), options.parent
    proposal = {**training.settings, **model_class.settings_for(training)}
    proposal |= {key: _PLAIN[key] for key in refused.keys() & _PLAIN.keys()}
    if parent:  # the network is given, and only the recipe is open
        proposal = {key: each for key, each in proposal.items() if key in configs.RESERVED}
    config = parent.config if parent else model_class.default_config
    chosen = proposal | with_preset(name, options.settings)
    config, recipe = apply_settings(name, config, model_class.recipe, chosen)
    refuse(refused, {**settings.flatten(recipe), "clusters": options.clusters})
    return config, recipe


def _suited_to(model: Model, recipe: Recipe, splits: Splits, given: Mapping[str, object]) -> Recipe:
    """Without those of its defaults that would do this run harm."""
    unused: Collection[str] = settings.flatten(Augmentation())
    if all(stage.features for stage in model.stages(recipe)):
        reasons = dict.fromkeys(given.keys() & unused, "Frozen features are not augmented")
        refuse(reasons, settings.flatten(recipe))
    else:
        defaults = [name for name in unused if name not in given]
        unused = model.objective.spoiling_changes(splits["train"], recipe.augmentation, defaults)
    changes = {name: _PLAIN[name] for name in unused}
    if "keep" not in given and len(splits.get("validation", ())) < _FEWEST_TO_CHOOSE:
        changes["keep"] = "last"
    return settings.override(recipe, changes)


def _resumed_spec(
    began: RunSpec, options: Options, objective: type[Objective], data: Splits, run: Path
) -> RunSpec:
    """Options may repeat what the run began with; only the budget may change."""
    anew = f"start from its weights with {option('init', str(run))} and a new {option('out')}."
    remedy = f"Leave that option out, or {anew}"
    name, config, task, _ = began.blueprint
    refuse(objective.refuses, {"clusters": options.clusters})
    choices = began.choices() | {"clusters": len(task.classes)}
    asked = {"model": options.model, "seed": options.seed, "clusters": options.clusters}
    if began.rows:  # or it is of format 1, which may not say how its data was read
        asked |= {each: getattr(options.reading, each) for each in _UNDIGESTED}
        asked["a window of"] = options.reading.window
    require_unchanged(run, choices, asked, remedy)
    config, recipe = apply_settings(name, config, began.recipe, options.settings)
    blueprint = began.blueprint._replace(config=config)
    chosen = dataclasses.replace(began, blueprint=blueprint, recipe=recipe).choices()
    unset = {key: "none" for key in chosen if chosen[key] is None and choices.get(key)}
    require_unchanged(run, choices, chosen | unset, remedy)
    spec = dataclasses.replace(
        began,
        budget=began.budget if options.budget == Budget() else options.budget,
        reading=began.reading if began.rows else options.reading,
        data_digest=digest_of(objective, data),
        rows=began.rows or migrate.rows_of(began, data),
    )
    if not spec.rows or (began.rows and spec.data_digest != began.data_digest):
        raise CapskitError(f"{run} began on other training data. Give that data, or {anew}")
    return spec


def _test_data(model: Model, options: Options, training: Examples) -> Examples:
    """A column's number may mean another there."""
    asked = dataclasses.replace(options.reading, label_column=None, masks=None)
    reading = reading_for(model, asked)
    test = split_to_score(read_data(options.test, reading))[1]
    groups.warn_if_shared(training, test, "test", Reading(options.reading))
    return test
