"""Models by name, and their configs as flat settings."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

from capskit.core import settings
from capskit.core.errors import CapskitError, unknown_name
from capskit.core.task import Task
from capskit.models.autoencoders.constellation import Constellation
from capskit.models.autoencoders.parts import Parts
from capskit.models.autoencoders.scae import Scae
from capskit.models.base import Model
from capskit.models.classifiers.capsnet import CapsNet
from capskit.models.classifiers.cnn import Cnn
from capskit.models.classifiers.compact import Compact
from capskit.models.classifiers.matrix import Matrix, MatrixSmall
from capskit.models.classifiers.paper_cnn import PaperCnn
from capskit.models.classifiers.pretrained import Pretrained
from capskit.models.classifiers.sequence import SequenceModel
from capskit.routing import Routing
from capskit.routing import registry as routings

MODELS: dict[str, type[Model]] = {
    "capsnet": CapsNet,
    "cnn": Cnn,
    "compact": Compact,
    "constellation": Constellation,
    "matrix": Matrix,
    "matrix-small": MatrixSmall,
    "paper-cnn": PaperCnn,
    "parts": Parts,
    "pretrained": Pretrained,
    "scae": Scae,
    "sequence": SequenceModel,
}
DEFAULT_CLUSTERS = 10
_AXES = {
    "image": ("channels", "height", "width"),
    "volume": ("channels", "depth", "height", "width"),
    "signal": ("steps", "channels"),
    "text": ("steps",),
    "points": ("points", "3"),
}


def create_model(
    name: str,
    *,
    input_shape: Sequence[int],
    num_classes: int | None = None,
    num_words: int | None = None,
    several_labels: bool = False,
    **options: object,
) -> Model:
    """An untrained model for `(channels, height, width)` images.

    `compact` and `cnn` also take one axis or three after the channels. `sequence` takes `(steps,
    channels)`, or `(steps,)` numbers below `num_words`; and `constellation`, `(points, 3)`.
    `num_classes` counts the classes or clusters, of a model that has any.
    `options` are the model's settings and those of its routing, such as `iterations=3`.
    `routing` takes a name or a `Routing`.
    """
    kind, shape = model_named(name), tuple(input_shape)
    layouts = [_AXES[each][:: -1 if kind.framed and each == "signal" else 1] for each in kind.takes]
    if len(shape) not in map(len, layouts) or ("points" in kind.takes and shape[1] != 3):
        expected = " or ".join(f"({', '.join(axes)})" for axes in layouts)
        raise CapskitError(f"input_shape must be {expected}, got {shape}.")
    if len(shape) == 1 and (not isinstance(num_words, int) or num_words < 2):
        raise CapskitError("For text, give num_words: 0 is padding, 1 unknown, and the rest words.")
    count = DEFAULT_CLUSTERS if num_classes is None and kind.learns != "classes" else num_classes
    settings.require_counts(input_shape=shape, num_classes=count)
    config = configure(kind.default_config, with_preset(name, options))
    settings.require_known(
        options, [*setting_names(config), *["preset"] * bool(kind.presets)], name
    )
    classes = () if kind.learns == "structure" else tuple(map(str, range(count or 0)))
    task = Task(tuple(map(int, shape)), classes, several_labels, num_words or 0)
    model = kind(kind.resolve(config, task, math.inf), task)
    model.initialise([])
    return model


def with_preset(name: str, options: Mapping[str, object]) -> dict[str, object]:
    """`options`, over the settings of the `preset` that they name, if they do."""
    rest, presets = dict(options), model_named(name).presets
    if "preset" not in rest or not presets:
        return rest
    if (preset := str(rest.pop("preset"))) != "default" and preset not in presets:
        raise unknown_name(f"{name} preset", preset, [*presets, "default"])
    return {**presets.get(preset, {}), **rest}


def model_named(name: str) -> type[Model]:
    if name not in MODELS:
        raise unknown_name("model", name, MODELS)
    return MODELS[name]


def name_of(model: Model) -> str:
    return next(name for name, kind in MODELS.items() if type(model) is kind)


def configure(config: Any, options: Mapping[str, object]) -> Any:
    """`config` with those of `options` that are its settings. The routing is chosen first."""
    if "routing" in options and hasattr(config, "routing"):
        routing = options["routing"]
        if not isinstance(routing, Routing):
            again = routings.ROUTINGS.get(str(routing)) is type(
                config.routing
            )  # keeps its settings
            routing = config.routing if again else routings.routing_named(str(routing))
        config = dataclasses.replace(config, routing=routing)
    return settings.override(config, options)


def setting_names(config: Any) -> list[str]:
    return [*settings.flatten(config), *(["routing"] if hasattr(config, "routing") else [])]


def describe(config: Any) -> dict[str, Any]:
    """Every setting as JSON, from which `configure` makes the same config again."""
    values = settings.flatten(config)
    if hasattr(config, "routing"):
        values["routing"] = routings.name_of(config.routing)
    for name, value in values.items():
        if callable(value):
            raise CapskitError(f"A checkpoint cannot hold a function; give {name} by name.")
    return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}
