"""Routings by the names that settings and checkpoints use."""

import dataclasses
import inspect

from capskit import routing as routings
from capskit.core.errors import CapskitError
from capskit.core.registry import Registry
from capskit.routing.base import Routing

_BUILT_IN: dict[str, type[Routing]] = {
    "attention": routings.AttentionRouting,
    "dynamic": routings.DynamicRouting,
    "em": routings.EMRouting,
    "interest": routings.InterestRouting,
    "inverted-attention": routings.InvertedAttentionRouting,
    "kmeans": routings.KMeansRouting,
    "self": routings.SelfRouting,
    "sinkhorn": routings.SinkhornRouting,
    "uniform": routings.UniformRouting,
    "variational": routings.VariationalRouting,
}
PRESETS: dict[str, Routing] = {"em-printed": routings.EMRouting.as_printed()}
ROUTINGS = Registry("routing", Routing, _BUILT_IN)
ROUTINGS.reserved.update(PRESETS)


def register_routing(name: str, routing: type[Routing]) -> None:
    """Makes a `Routing` subclass known to every command, and to checkpoints, as `name`.

    It must be a frozen dataclass whose fields all have defaults. Those fields are its settings.
    """
    ROUTINGS.require_suitable(name, routing)
    fields = {each.name for each in dataclasses.fields(routing)}
    annotated = inspect.get_annotations(routing).keys() - routing.__dataclass_fields__.keys()
    if annotated or inspect.signature(routing).parameters.keys() - fields:
        raise CapskitError(
            f"A checkpoint could not hold the settings of {routing.__name__}. Make them fields, "
            "and decorate the class with @dataclasses.dataclass(frozen=True)."
        )
    try:
        routing()
    except TypeError as error:
        raise CapskitError(f"{routing.__name__}() must work with no arguments: {error}.") from error
    ROUTINGS.add(name, routing)


def routing_named(name: str) -> Routing:
    return PRESETS[name] if name in PRESETS else ROUTINGS.named(name)()
