"""Models by the names that commands and checkpoints use."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Annotated

from pydantic import Field

from capskit.core import settings
from capskit.core.errors import CapskitError, unknown_name
from capskit.core.registry import Registry
from capskit.core.task import InputKind, Task
from capskit.models import configs
from capskit.models.autoencoders.constellation import Constellation
from capskit.models.autoencoders.parts import Parts
from capskit.models.autoencoders.scae import Scae
from capskit.models.base import Model, reads_labels
from capskit.models.classifiers.capsnet import CapsNet
from capskit.models.classifiers.cnn import Cnn
from capskit.models.classifiers.compact import Compact
from capskit.models.classifiers.matrix import Matrix, MatrixSmall
from capskit.models.classifiers.paper_cnn import PaperCnn
from capskit.models.classifiers.pretrained import Pretrained
from capskit.models.classifiers.pretrained_text import PretrainedText
from capskit.models.classifiers.sequence import SequenceModel
from capskit.models.geometric.cnn_detector import CnnDetector
from capskit.models.geometric.geometric import Geometric
from capskit.objectives.clusters import DEFAULT_CLUSTERS
from capskit.objectives.registry import OBJECTIVES, objective_name
from capskit.routing import Routing

_BUILT_IN: dict[str, type[Model]] = {
    "capsnet": CapsNet,
    "cnn": Cnn,
    "cnn-detector": CnnDetector,
    "compact": Compact,
    "constellation": Constellation,
    "geometric": Geometric,
    "matrix": Matrix,
    "matrix-small": MatrixSmall,
    "paper-cnn": PaperCnn,
    "parts": Parts,
    "pretrained": Pretrained,
    "pretrained-text": PretrainedText,
    "scae": Scae,
    "sequence": SequenceModel,
}
MODELS = Registry("model", Model, _BUILT_IN)
DEFAULT_MODELS = {
    "image": "compact",
    "volume": "compact",
    "signal": "sequence",
    "text": "sequence",
    "points": "constellation",
    "scene": "geometric",
}
BACKBONE_MODELS = {"image": "pretrained", "text": "pretrained-text"}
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
    model_class, shape = MODELS.named(name), tuple(input_shape)
    layouts = [
        _AXES[each][:: -1 if model_class.framed and each == "signal" else 1]
        for each in model_class.takes
        if each != "scene"
    ]
    if len(shape) not in map(len, layouts) or ("points" in model_class.takes and shape[1] != 3):
        expected = " or ".join(f"({', '.join(axes)})" for axes in layouts)
        raise CapskitError(f"input_shape must be {expected}, got {shape}.")
    if len(shape) == 1 and (not isinstance(num_words, int) or num_words < 2):
        raise CapskitError("For text, give num_words: 0 is padding, 1 unknown, and the rest words.")
    count = (
        DEFAULT_CLUSTERS if num_classes is None and not reads_labels(model_class) else num_classes
    )
    settings.require_counts(input_shape=shape, num_classes=count)
    config = configs.configure(model_class.default_config, with_preset(name, options))
    configs.require_known(options, config, ["preset"] if model_class.presets else [], name)
    classes = () if model_class.learns == "structure" else tuple(map(str, range(count or 0)))
    objective = objective_name(model_class.learns, several_labels)
    task = Task(tuple(map(int, shape)), classes, objective, num_words or 0)
    model = model_class(model_class.resolve(config, task, math.inf), task)
    model.initialise([])
    return model


def with_preset(name: str, options: Mapping[str, object]) -> dict[str, object]:
    """`options`, over the settings of the `preset` that they name, if they do."""
    rest, presets = dict(options), MODELS.named(name).presets
    if "preset" not in rest or not presets:
        return rest
    if (preset := str(rest.pop("preset"))) != "default" and preset not in presets:
        raise unknown_name(f"{name} preset", preset, [*presets, "default"])
    return {**presets.get(preset, {}), **rest}


def register_model(name: str, model: type[Model]) -> None:
    """Makes a `Model` subclass known to every command, and to checkpoints, as `name`."""
    MODELS.require_suitable(name, model)
    if isinstance(config := model.default_config, type) or not dataclasses.is_dataclass(config):
        raise CapskitError(f"default_config must be an instance of a dataclass, got {config!r}.")
    if taken := sorted(configs.RESERVED & settings.by_path(config).keys()):
        raise CapskitError(f"{taken[0]} is a setting of every recipe. Rename it in the config.")
    settings.convert("takes", model.takes, Annotated[tuple[InputKind, ...], Field(min_length=1)])
    if isinstance(model.takes, str):
        raise CapskitError(f"takes must be a tuple, such as ({model.takes!r},).")
    if model.learns not in OBJECTIVES:
        raise unknown_name("objective", model.learns, OBJECTIVES)
    if unset := [each.name for each in dataclasses.fields(config) if each.type == Routing | None]:
        raise CapskitError(
            f"The setting {unset[0]} needs the type Routing, and one as its default."
        )
    MODELS.add(name, model)
