"""Models by the names that commands and checkpoints use."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import Field

from capskit.core import settings
from capskit.core.errors import CapskitError, option, unknown_name
from capskit.core.registry import Registry
from capskit.core.task import InputKind, Task
from capskit.data.examples import Examples
from capskit.data.readers.reading import Reading, ReadOptions
from capskit.models import configs
from capskit.models.autoencoders.cnn_clusterer import CnnClusterer
from capskit.models.autoencoders.constellation import Constellation
from capskit.models.autoencoders.parts import Parts
from capskit.models.autoencoders.scae import Scae
from capskit.models.backbones.hub import reads_text
from capskit.models.backbones.text import tokeniser_of
from capskit.models.base import Model
from capskit.models.classifiers.capsnet import CapsNet
from capskit.models.classifiers.cnn import Cnn
from capskit.models.classifiers.compact import Compact
from capskit.models.classifiers.matrix import Matrix, MatrixSmall
from capskit.models.classifiers.paper_cnn import PaperCnn
from capskit.models.classifiers.pretrained import Pretrained
from capskit.models.classifiers.pretrained_text import PretrainedText
from capskit.models.classifiers.sequence import SequenceModel
from capskit.models.classifiers.table import TableModel
from capskit.models.geometric.cnn_detector import CnnDetector
from capskit.models.geometric.geometric import Geometric
from capskit.models.recipe import Recipe
from capskit.models.segmenters.segcaps import SegCaps
from capskit.models.segmenters.unet import CapsuleUNet, UNet
from capskit.objectives.base import Objective
from capskit.objectives.clusters import DEFAULT_CLUSTERS
from capskit.objectives.registry import OBJECTIVES, objective_of
from capskit.routing import Routing

Settings = Mapping[str, object]  # flat, by name

_BUILT_IN: dict[str, type[Model]] = {
    "capsnet": CapsNet,
    "capsule-unet": CapsuleUNet,
    "cnn": Cnn,
    "cnn-clusterer": CnnClusterer,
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
    "segcaps": SegCaps,
    "sequence": SequenceModel,
    "table": TableModel,
    "unet": UNet,
}
MODELS = Registry("model", Model, _BUILT_IN)
_BACKBONE_MODELS = {"image": "pretrained", "text": "pretrained-text"}
_AXES = {
    "image": ("channels", "height", "width"),
    "volume": ("channels", "depth", "height", "width"),
    "signal": ("steps", "channels"),
    "text": ("steps",),
    "table": ("1", "width"),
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
        for each in (("image", "volume") if model_class.learns == "masks" else model_class.takes)
        if each != "scene"
    ]
    if len(shape) not in map(len, layouts) or ("points" in model_class.takes and shape[1] != 3):
        expected = " or ".join(f"({', '.join(axes)})" for axes in layouts)
        raise CapskitError(f"input_shape must be {expected}, got {shape}.")
    if len(shape) == 1 and (not isinstance(num_words, int) or num_words < 2):
        raise CapskitError("For text, give num_words: 0 is padding, 1 unknown, and the rest words.")
    objective = objective_of(model_class.learns, "multi_label" if several_labels else "classes")
    if num_classes is None and objective.labels != "needed":
        num_classes = DEFAULT_CLUSTERS
    settings.require_counts(input_shape=shape, num_classes=num_classes)
    config = configs.configure(model_class.default_config, with_preset(name, options))
    configs.require_known(options, config, ["preset"] if model_class.presets else [], name)
    classes = () if model_class.learns == "structure" else tuple(map(str, range(num_classes or 0)))
    task = Task(tuple(map(int, shape)), classes, objective.name, num_words or 0)
    model = model_class(model_class.resolve(config, task, math.inf), task)
    model.initialise([])
    return model


def name_for_backbone(asked: str | None, backbone: str) -> str:
    """The model that puts capsules on it. `asked` is the user's choice, if they made one."""
    if asked in (None, *(Objective.default_models[kind] for kind in _BACKBONE_MODELS)):
        return _BACKBONE_MODELS["text" if reads_text(backbone) else "image"]
    if not hasattr(MODELS.named(str(asked)).default_config, "backbone"):
        raise CapskitError(
            f"{option('backbone')} brings its own model; leave out {option('model', asked)}."
        )
    return str(asked)


def training_reading(name: str | None, options: Settings, asked: ReadOptions) -> Reading:
    """How to read the training data for that model; with None, for whichever suits the data."""
    if name is None:
        return Reading(asked, "needed", "if unambiguous")
    model_class = MODELS.named(name)
    objective, subwords = OBJECTIVES[model_class.learns], name == _BACKBONE_MODELS["text"]
    tokeniser = tokeniser_of(str(options["backbone"])) if subwords and "backbone" in options else ""
    return Reading(asked, objective.labels, objective.marks, tokeniser, model_class.sides.largest)


def default_model(training: Examples) -> str:
    kind = "table" if training.schema.features else training.kind
    return OBJECTIVES[training.objective].default_models[kind]


def objective_for_data(model_class: type[Model], training: Examples) -> type[Objective]:
    """Refuses data that the model cannot learn from, and names the models that can."""
    fitting = {name: each for name, each in MODELS.items() if training.kind in each.takes}
    if training.kind not in model_class.takes:
        raise CapskitError(
            f"This model takes {' or '.join(model_class.takes)} data, but the data is "
            f"{training.kind} data. For that, choose {option('model')} from: {', '.join(fitting)}."
        )
    if training.schema.regression and not model_class.regresses:
        names = ", ".join(name for name, each in fitting.items() if each.regresses)
        raise CapskitError(
            f"This model does no regression. Choose {option('model')} from: {names}."
        )
    return objective_of(model_class.learns, training.objective)


def apply_settings(name: str, config: Any, recipe: Recipe, options: Settings) -> tuple[Any, Recipe]:
    options = with_preset(name, options)
    config, recipe = configs.configure(config, options), settings.override(recipe, options)
    configs.require_known(options, config, settings.flatten(recipe), name)
    configs.require_restorable(config, MODELS.named(name).default_config)
    return config, recipe


def with_preset(name: str, options: Settings) -> dict[str, object]:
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
