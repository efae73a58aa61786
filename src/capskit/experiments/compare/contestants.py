"""The models that `compare` sets against each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from capskit.core import settings
from capskit.core.errors import CapskitError, option, unknown_name
from capskit.models import configs
from capskit.models.base import Control
from capskit.models.registry import MODELS, apply_settings, with_preset
from capskit.routing import Routing, UniformRouting
from capskit.routing.registry import ROUTINGS, routing_named

# These differ from UniformRouting in more than their couplings.
_SWITCHED_OFF: dict[str, dict[str, object]] = {
    "attention": {"routing.sharpness": 0},
    "em": {"routing.iterations": 1},
    "inverted-attention": {"routing.iterations": 1},
    "kmeans": {"routing.iterations": 1},
    "sinkhorn": {"routing.iterations": 1},
    "variational": {"routing.iterations": 1},
}


class Contestant(NamedTuple):
    name: str  # also of its runs' folders
    title: str  # in a sentence
    model: str
    settings: dict[str, object]


@dataclass(frozen=True)
class _RoutingAlone:
    routing: Routing = field(default_factory=UniformRouting)


def as_json(routing: object) -> Any:
    """A routing's name stays as it is, and a `Routing` becomes its name and settings."""
    return configs.describe(_RoutingAlone(routing)) if isinstance(routing, Routing) else routing


def contestants(model: str, asked: Sequence[Any], given: Mapping[str, object]) -> list[Contestant]:
    """The routings that were `asked` for, or else the model's own; uniform routing; and the CNN.

    Routings come from `as_json`. Each contestant gets those of the `given` settings that it has.
    """
    model_class, options = MODELS.named(model), with_preset(model, given)
    fitting = [
        name
        for name, each in MODELS.items()
        if {MODELS.named(control.model).learns for control in each.controls} == {each.learns}
    ]
    if model not in fitting:
        raise CapskitError(
            f"compare needs a capsule model that has a control, which {model} is not: "
            f"{', '.join(fitting)}."
        )
    if asked and "routing" in given:
        raise CapskitError(f"routing is given twice, as its own option and with {option('set')}.")
    if options.get("head") == "pooled":
        raise CapskitError(
            "With head=pooled there are no capsules to compare; that is the control."
        )
    if isinstance(own := getattr(model_class.default_config, "routing", None), Routing):
        own = options.pop("routing", ROUTINGS.name_of(own))
        found = _by_routing(model, asked or [own], options)
    elif asked:
        raise CapskitError(
            f"The config of {model} has no routing to replace; leave out {option('routing')}."
        )
    else:
        name = model if model in MODELS.reserved else "model"  # a plug-in's may be a control's too
        found = [Contestant(name, model, model, _fitting(model, options, {}))]
    found += [_control(each, model, given) for each in model_class.controls]
    known = {*_names(model, {}), *(key for each in found for key in each.settings)}
    for key in options.keys() - known:
        raise unknown_name(f"{model} setting", key, known)
    return found


def _by_routing(
    model: str, asked: Sequence[Any], options: Mapping[str, object]
) -> list[Contestant]:
    found: dict[str, dict[str, object]] = {}
    for index, each in enumerate(asked):
        if each in asked[:index]:
            continue
        name, routing = each, each
        if isinstance(each, dict):
            name, routing = each["routing"], configs.configure(_RoutingAlone(), each).routing
        found[f"{name}-{index + 1}" if name in found else name] = {"routing": routing}
    first = next(iter(found.values()))["routing"]
    routing = first if isinstance(first, Routing) else routing_named(str(first))
    if kinds := [name for name in _SWITCHED_OFF if isinstance(routing, ROUTINGS[name])]:
        found["uniform"] = {"routing": first, **_SWITCHED_OFF[kinds[0]]}
    found.setdefault("uniform", {"routing": "uniform"})
    return [
        Contestant(name, f"{name} routing", model, _fitting(model, options, fixed))
        for name, fixed in found.items()
    ]


def _control(control: Control, model: str, given: Mapping[str, object]) -> Contestant:
    """It shares the recipe's settings, and all others too where its layers are alike."""
    options = {key: each for key, each in given.items() if key != "routing"}
    if not control.alike:
        options = with_preset(model, options)
        options = {key: options[key] for key in options.keys() & configs.RESERVED}
    chosen = _fitting(control.model, options, control.settings)
    return Contestant(control.name, control.title, control.model, chosen)


def _names(model: str, fixed: Mapping[str, object]) -> list[str]:
    model_class = MODELS.named(model)
    keys = configs.keys_by_path(configs.configure(model_class.default_config, fixed))
    return [*keys, *keys.values(), *settings.flatten(model_class.recipe)]


def _fitting(
    model: str, options: Mapping[str, object], fixed: Mapping[str, object]
) -> dict[str, object]:
    model_class, known = MODELS.named(model), _names(model, fixed)
    chosen = {key: value for key, value in options.items() if key in known} | dict(fixed)
    apply_settings(model, model_class.default_config, model_class.recipe, chosen)  # refuses early
    return chosen
