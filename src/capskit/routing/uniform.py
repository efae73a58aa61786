"""No routing at all: the control for every comparison."""

from dataclasses import dataclass
from typing import Literal

from torch import nn

from capskit.core.squash import Squash
from capskit.routing.base import LayerShape, Routing
from capskit.routing.dynamic import DynamicRouting


@dataclass(frozen=True)
class UniformRouting(Routing):
    """Each child gives every parent the same share: one linear map, then the squash.

    This is `DynamicRouting` with one iteration, and the options mean what they do there.
    """

    squash: Squash = "standard"
    reduce: Literal["sum", "mean"] = "sum"
    bias: bool = False

    def __post_init__(self) -> None:
        self._as_dynamic()  # checks the options

    def build(self, shape: LayerShape) -> nn.Module:
        return self._as_dynamic().build(shape)

    def weight_std(self, shape: LayerShape) -> float:
        return self._as_dynamic().weight_std(shape)

    def _as_dynamic(self) -> DynamicRouting:
        return DynamicRouting(iterations=1, squash=self.squash, reduce=self.reduce, bias=self.bias)
