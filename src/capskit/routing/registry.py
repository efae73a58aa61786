"""Routings by the names that settings and checkpoints use."""

import dataclasses
import inspect

from capskit.core.errors import CapskitError
from capskit.core.registry import Registry
from capskit.routing.attention import AttentionRouting
from capskit.routing.base import Routing
from capskit.routing.dynamic import DynamicRouting
from capskit.routing.em import EMRouting
from capskit.routing.interest import InterestRouting
from capskit.routing.inverted_attention import InvertedAttentionRouting
from capskit.routing.kmeans import KMeansRouting
from capskit.routing.self_routing import SelfRouting
from capskit.routing.sinkhorn import SinkhornRouting
from capskit.routing.uniform import UniformRouting
from capskit.routing.variational import VariationalRouting

_BUILT_IN: dict[str, type[Routing]] = {
    "attention": AttentionRouting,
    "dynamic": DynamicRouting,
    "em": EMRouting,
    "interest": InterestRouting,
    "inverted-attention": InvertedAttentionRouting,
    "kmeans": KMeansRouting,
    "self": SelfRouting,
    "sinkhorn": SinkhornRouting,
    "uniform": UniformRouting,
    "variational": VariationalRouting,
}
PRESETS: dict[str, Routing] = {"em-printed": EMRouting.as_printed()}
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
