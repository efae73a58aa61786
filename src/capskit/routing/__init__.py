"""Routings: how a layer's parents cluster the votes of its children."""

from capskit.routing.attention import AttentionRouting
from capskit.routing.base import LayerShape, Routing
from capskit.routing.dynamic import DynamicRouting
from capskit.routing.em import EMRouting
from capskit.routing.interest import InterestRouting
from capskit.routing.kmeans import KMeansRouting
from capskit.routing.self_routing import SelfRouting
from capskit.routing.uniform import UniformRouting
from capskit.routing.votes import Votes

__all__ = [
    "AttentionRouting",
    "DynamicRouting",
    "EMRouting",
    "InterestRouting",
    "KMeansRouting",
    "LayerShape",
    "Routing",
    "SelfRouting",
    "UniformRouting",
    "Votes",
]
