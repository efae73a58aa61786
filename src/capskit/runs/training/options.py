"""What the user asks of `train`, and how its data is read as a result."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

import torch
from pydantic import Field

from capskit.core import settings
from capskit.core.errors import CapskitError, option
from capskit.data.readers.reading import Reading, ReadOptions
from capskit.data.sources import Data
from capskit.models.base import Model
from capskit.models.recipe import Recipe
from capskit.models.registry import MODELS, name_for_backbone, training_reading
from capskit.runs.budget import Budget
from capskit.runs.spec import RunSpec
from capskit.runs.training import inheriting
from capskit.runs.training.loop import Progress

Seed = Annotated[int, Field(ge=0, le=2**32 - 1)]


@dataclass(frozen=True)
class Options:
    """None, or an empty budget, leaves the choice to the data or to a resumed run."""

    model: str | None
    settings: Mapping[str, object]
    budget: Budget
    seed: int | None
    device: torch.device
    reading: ReadOptions = field(default_factory=ReadOptions)
    clusters: int | None = None
    parent: Model | None = None  # the model to start from
    test: Data | None = None  # to score in place of the test split
    no_test: bool = False
    tensorboard: bool = False
    progress: Callable[[Progress], None] | None = None

    def training_reading(self, began: RunSpec | None) -> Reading:
        """What was asked, over how a resumed run read its data, or what a parent needs."""
        if began is None:
            reading = training_reading(self.model, self.settings, self.reading)
            return inheriting.reading(reading, self.parent) if self.parent else reading
        name, _, task, fitted = began.blueprint
        asked = dataclasses.replace(began.reading, **self.reading.given())
        reading = training_reading(name, {}, asked)
        classes = task.classes if reading.labels == "needed" else ()
        return dataclasses.replace(reading, schema=fitted.schema, classes=classes)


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


def model_name(asked: str | None, parent: Model | None, backbone: object) -> str | None:
    """None, where the data is to decide."""
    if parent is None:
        return asked if backbone is None else name_for_backbone(asked, str(backbone))
    if backbone is not None:
        raise CapskitError(
            f"{option('init')} keeps that run's network; leave out {option('backbone')}."
        )
    if asked not in (None, name := MODELS.name_of(parent)):
        raise CapskitError(
            f"The {option('init')} run is a {name} model, not {asked}; leave out {option('model')}."
        )
    return name


def base_name(data: Data, name: str) -> str:
    named = isinstance(data, str | os.PathLike)
    return f"{Path(os.path.abspath(data)).name}-{name}" if named else name
