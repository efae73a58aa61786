"""Routings by the names that settings and checkpoints use."""

from capskit.core.errors import CapskitError, unknown_name
from capskit.routing.attention import AttentionRouting
from capskit.routing.base import Routing
from capskit.routing.dynamic import DynamicRouting
from capskit.routing.em import EMRouting
from capskit.routing.interest import InterestRouting
from capskit.routing.kmeans import KMeansRouting
from capskit.routing.self_routing import SelfRouting
from capskit.routing.uniform import UniformRouting

ROUTINGS: dict[str, type[Routing]] = {
    "attention": AttentionRouting,
    "dynamic": DynamicRouting,
    "em": EMRouting,
    "interest": InterestRouting,
    "kmeans": KMeansRouting,
    "self": SelfRouting,
    "uniform": UniformRouting,
}
PRESETS: dict[str, Routing] = {"em-printed": EMRouting.as_printed()}


def routing_named(name: str) -> Routing:
    if name in PRESETS:
        return PRESETS[name]
    if name not in ROUTINGS:
        raise unknown_name("routing", name, [*ROUTINGS, *PRESETS])
    return ROUTINGS[name]()


def name_of(routing: Routing) -> str:
    for name, kind in ROUTINGS.items():
        if type(routing) is kind:
            return name
    raise CapskitError(
        f"A checkpoint can only name a built-in routing ({', '.join(ROUTINGS)}), not "
        f"{type(routing).__name__}. Train this model in a loop of your own."
    )
