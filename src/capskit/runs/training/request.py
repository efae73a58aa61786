"""From the options of `train` to a model's name, its settings, its seed, and how to read data."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from capskit.core import settings
from capskit.core.errors import CapskitError
from capskit.data.readers.reading import Reading, parse_size
from capskit.data.sources import Data, Source
from capskit.models import registry
from capskit.models.recipe import Recipe
from capskit.runs.storage import folder
from capskit.runs.storage.checkpoint import Checkpoint
from capskit.runs.storage.state import RunState

DEFAULT_MODELS = {
    "image": "compact",
    "volume": "compact",
    "signal": "sequence",
    "text": "sequence",
    "points": "constellation",
}


def merge(options: Mapping[str, object], **shorthands: object) -> dict[str, object]:
    given = {name: value for name, value in shorthands.items() if value is not None}
    for name in given.keys() & options.keys():
        raise CapskitError(f"{name} is given twice, as its own option and with --set.")
    return {**options, **given}


def model_name(
    asked: str | None, parent: Checkpoint | None, options: Mapping[str, object]
) -> str | None:
    """None, where the data is to decide."""
    if "backbone" in options:
        if parent:
            raise CapskitError("--init keeps that run's network; leave out --backbone.")
        if asked not in (None, "compact", "pretrained"):
            raise CapskitError(f"--backbone brings its own model; leave out --model {asked}.")
        asked = "pretrained"
    if parent is None:
        return asked
    if asked not in (None, name := registry.name_of(parent.model)):
        raise CapskitError(f"The --init run is a {name} model, not {asked}; leave out --model.")
    return name


def stem(data: Data, name: str) -> str:
    named = isinstance(data, str | os.PathLike)
    return f"{Path(os.path.abspath(data)).name}-{name}" if named else name


def run_to_resume(data: Data, name: str | None, out: Source | None) -> Path | None:
    """Which model is the default depends on the data, and that is not read yet."""
    names = [name] if name else DEFAULT_MODELS.values()
    runs = [folder.given(out)] if out else [folder.newest(stem(data, each)) for each in names]
    return next((run for run in runs if (run / folder.RESUME).is_file()), None)


def reading(
    asked: Reading, name: str | None, parent: Checkpoint | None, resumed: Path | None
) -> Reading:
    """What was asked, over how a resumed run read its data, or what a parent needs."""
    before: dict[str, Any] = {}
    if resumed:
        name, before, _ = RunState.outline(resumed)
    elif parent and asked.size:
        raise CapskitError("--init keeps that run's preprocessing; leave out --size.")
    elif parent and parent.preprocessing.kind == "image":
        before = {"size": parent.preprocessing.frame}
    network, options = registry.model_named(name or "compact"), before | asked.options()
    options["size"] = parse_size(options.get("size"))
    return Reading(
        **options,
        labels="needed" if network.learns == "classes" else "unneeded",
        largest_side=network.largest_side,
    )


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
