"""What a routing is."""

import abc
import math
from dataclasses import dataclass
from typing import ClassVar

from torch import nn

# At 1, a parent's first sum is as long as one child, and later iterations can saturate it.
_GAIN = 0.8
_USUAL_CHILDREN = 256  # assumed where weights are shared, and the number is not known


@dataclass(frozen=True)
class LayerShape:
    """A layer's sizes.

    Attributes:
        children: how many one parent sees; None where that depends on the input.
        matrix: whether a vote is a product of 4x4 matrices.
        overlap: how many parent positions see one child, on average.
        filled: the share of `children` that are real. A transposed layer leaves gaps between them.
    """

    children: int | None
    in_dim: int
    parents: int
    out_dim: int
    matrix: bool = False
    overlap: float = 1.0
    filled: float = 1.0


@dataclass(frozen=True)
class Routing(abc.ABC):
    """A routing's settings. Each layer builds its own module, so none shares parameters."""

    starts_apart: ClassVar[bool] = False  # whether parents that get the same votes still differ

    @abc.abstractmethod
    def build(self, shape: LayerShape) -> nn.Module:
        """A module that maps `Votes` to the parents' `Capsules`."""

    def weight_std(self, shape: LayerShape) -> float:
        """The spread of the layer's initial weights."""
        return initial_std(shape, averaged=False)


def usual_children(shape: LayerShape) -> float:
    return (shape.children or _USUAL_CHILDREN) * shape.filled


def length_keeping_std(shape: LayerShape) -> float:
    """Makes a vote's entries as large as its child's."""
    return 1 / math.sqrt(4 if shape.matrix else shape.in_dim)


def initial_std(shape: LayerShape, averaged: bool) -> float:
    """For parents that sum, or average, votes under couplings that start uniform."""
    children = usual_children(shape)
    copies = 4 if shape.matrix else shape.out_dim  # the entries of a vote that one input reaches
    dilution = shape.parents * shape.overlap * (children if averaged else 1)
    keeps_length = dilution / math.sqrt(children * copies)
    # A vote agrees with its own share of the sum. With many parents, votes long enough to keep
    # the length would reinforce themselves until every parent saturates.
    stays_soft = math.sqrt(dilution / children * shape.out_dim / copies)
    return _GAIN * min(keeps_length, stays_soft)
