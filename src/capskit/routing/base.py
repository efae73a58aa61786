"""What a routing is."""

import abc
import math
from dataclasses import dataclass

from torch import nn

# At 1, a parent's first sum is as long as one child, and later iterations can saturate it.
_GAIN = 0.8
_USUAL_CHILDREN = 256  # assumed where weights are shared, and the number is not known


@dataclass(frozen=True)
class LayerShape:
    """A layer's sizes. `children` is None where any number of them share the weights."""

    children: int | None
    in_dim: int
    parents: int
    out_dim: int


@dataclass(frozen=True)
class Routing(abc.ABC):
    """A routing's settings. Each layer builds its own module, so none shares parameters."""

    @abc.abstractmethod
    def build(self, shape: LayerShape) -> nn.Module:
        """A module that maps `Votes` to the parents' `Capsules`."""

    def weight_std(self, shape: LayerShape) -> float:
        """The spread of the layer's initial weights."""
        return initial_std(shape, averaged=False)


def initial_std(shape: LayerShape, averaged: bool) -> float:
    """For parents that sum, or average, votes under couplings that start at 1 / parents."""
    children = shape.children or _USUAL_CHILDREN
    dilution = shape.parents * (children if averaged else 1)
    keeps_length = dilution / math.sqrt(children * shape.out_dim)
    # A vote agrees with its own share of the sum. With many parents, votes long enough to keep
    # the length would reinforce themselves until every parent saturates.
    stays_soft = math.sqrt(dilution / children)
    return _GAIN * min(keeps_length, stays_soft)
