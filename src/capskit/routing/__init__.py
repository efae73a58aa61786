"""Routings: how a layer's parents cluster the votes of its children."""

from capskit.routing.attention import AttentionRouting
from capskit.routing.base import LayerShape, Routing
from capskit.routing.dynamic import DynamicRouting
from capskit.routing.em import EMRouting
from capskit.routing.interest import InterestRouting
from capskit.routing.inverted_attention import InvertedAttentionRouting
from capskit.routing.kmeans import KMeansRouting
from capskit.routing.self_routing import SelfRouting
from capskit.routing.sinkhorn import SinkhornRouting
from capskit.routing.uniform import UniformRouting
from capskit.routing.variational import VariationalRouting
from capskit.routing.votes import Votes

__all__ = [
    "AttentionRouting",
    "DynamicRouting",
    "EMRouting",
    "InterestRouting",
    "InvertedAttentionRouting",
    "KMeansRouting",
    "LayerShape",
    "Routing",
    "SelfRouting",
    "SinkhornRouting",
    "UniformRouting",
    "VariationalRouting",
    "Votes",
]
