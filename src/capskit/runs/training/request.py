"""From the options of `train` to a model's name, its settings, its seed, and how to read data."""

import dataclasses
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from capskit.core import settings
from capskit.core.errors import CapskitError, option
from capskit.data.readers.reading import Reading, parse_size
from capskit.data.schema import Schema, TableLayout
from capskit.data.sources import Data, Source
from capskit.models import configs
from capskit.models.backbones.hub import reads_text
from capskit.models.backbones.text import tokeniser_of
from capskit.models.base import Model, finds_objects, reads_labels
from capskit.models.recipe import Recipe
from capskit.models.registry import BACKBONE_MODELS, DEFAULT_MODELS, MODELS, with_preset
from capskit.runs.budget import Budget
from capskit.runs.storage import folder
from capskit.runs.storage.state import RunState

Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]


@dataclass(frozen=True)
class Request:
    """What the user asked for. None leaves the choice to the data, or to a resumed run."""

    model: str | None
    settings: Mapping[str, object]
    budget: Budget
    seed: int | None
    clusters: int | None
    parent: Model | None  # the model to start from
    device: torch.device


def merge(options: Mapping[str, object], **shorthands: object) -> dict[str, object]:
    """`shorthands` are settings that have an option of their own."""
    merged, hints = dict(options), Recipe.__annotations__ | {"backbone": str}
    for name, value in shorthands.items():
        if value is not None and name in options:
            raise CapskitError(
                f"{name} is given twice, as its own option and with {option('set')}."
            )
        if value is not None:
            merged[name] = settings.convert_option(name, value, hints.get(name, Any))
    return merged


def model_name(
    asked: str | None, parent: Model | None, options: Mapping[str, object]
) -> str | None:
    """None, where the data is to decide."""
    if "backbone" in options and parent:
        raise CapskitError(
            f"{option('init')} keeps that run's network; leave out {option('backbone')}."
        )
    if "backbone" in options and asked in (None, DEFAULT_MODELS["image"], DEFAULT_MODELS["text"]):
        return BACKBONE_MODELS["text" if reads_text(str(options["backbone"])) else "image"]
    if "backbone" in options and not hasattr(MODELS.named(str(asked)).default_config, "backbone"):
        raise CapskitError(
            f"{option('backbone')} brings its own model; leave out {option('model', asked)}."
        )
    if parent is None:
        return asked
    if asked not in (None, name := MODELS.name_of(parent)):
        raise CapskitError(
            f"The {option('init')} run is a {name} model, not {asked}; leave out {option('model')}."
        )
    return name


def with_tokeniser(asked: Reading, name: str | None, options: Mapping[str, object]) -> Reading:
    """Texts for a text backbone must be read by its own tokeniser."""
    if name != BACKBONE_MODELS["text"] or "backbone" not in options:
        return asked
    return dataclasses.replace(asked, tokeniser=tokeniser_of(str(options["backbone"])))


def base_name(data: Data, name: str) -> str:
    named = isinstance(data, str | os.PathLike)
    return f"{Path(os.path.abspath(data)).name}-{name}" if named else name


def run_to_resume(data: Data, name: str | None, out: Source | None) -> Path | None:
    """Which model is the default depends on the data, and that is not read yet."""
    names = [name] if name else DEFAULT_MODELS.values()
    runs = [folder.given(out)] if out else [folder.newest(base_name(data, each)) for each in names]
    return next((run for run in runs if (run / folder.RESUME).is_file()), None)


def reading(
    asked: Reading, name: str | None, parent: Model | None, resumed: Path | None
) -> Reading:
    """What was asked, over how a resumed run read its data, or what a parent needs."""
    before: dict[str, Any] = {}
    known: dict[str, Any] = {} if parent is None else {"schema": _schema_to_inherit(parent)}
    if resumed:
        state = RunState.read(resumed)
        name, before = MODELS.name_of(state.model), state.reading
        known = {"schema": state.model.preprocessing.schema, "classes": state.model.label_names}
    elif parent and finds_objects(type(parent)):
        pass  # its weights fit inputs of any size
    elif parent and asked.size:
        raise CapskitError(
            f"{option('init')} keeps that run's preprocessing; leave out {option('size')}."
        )
    elif parent and parent.preprocessing.kind == "image":
        before = {"size": parent.preprocessing.frame}
    if parent and not resumed and parent.task.objective == "regression":
        before["task"] = "regression"
    model_class, options = MODELS.named(name or DEFAULT_MODELS["image"]), before | asked.options()
    options["size"] = parse_size(options.get("size"))
    return Reading(
        **options,
        **known,
        labels="needed" if reads_labels(model_class) else "unneeded",
        marks="always" if finds_objects(model_class) else "never" if name else "if unambiguous",
        largest_side=model_class.largest_side,
        tokeniser=asked.tokeniser,
    )


def _schema_to_inherit(parent: Model) -> Schema:
    """The new data may have other columns, unless the model's weights belong to particular ones."""
    schema = parent.preprocessing.schema
    table = TableLayout(columns=schema.table.columns if schema.features else ())
    return dataclasses.replace(schema, table=table, encoding="", regression=False, legacy=False)


def apply_settings(
    name: str, config: Any, recipe: Recipe, options: Mapping[str, object]
) -> tuple[Any, Recipe]:
    options = with_preset(name, options)
    config, recipe = configs.configure(config, options), settings.override(recipe, options)
    configs.require_known(options, config, settings.flatten(recipe), name)
    configs.require_restorable(config, MODELS.named(name).default_config)
    return config, recipe
