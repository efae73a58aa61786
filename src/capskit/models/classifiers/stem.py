"""The convolutional stem of `compact` and of its control, `cnn`."""

import dataclasses
import math
from typing import Self

from torch import nn

from capskit.core.errors import CapskitError
from capskit.core.settings import Counts, checked
from capskit.nn.convolution import ConvStack, convolution_of

_LARGEST_GRID = {1: 32, 2: 8, 3: 6}  # by the number of axes


@checked
class StemConfig:
    """One entry per layer; each is sized from the images if left empty."""

    channels: Counts = ()
    strides: Counts = ()
    wide: bool = False  # twice the width and one halving later, at about three times the cost

    def sized_for(self, size: tuple[int, ...]) -> Self:
        """Halves the input at least once, until its grid is small, in four layers or more."""
        halvings = math.ceil(math.log2(max(size) / _LARGEST_GRID[len(size)]))
        # A second narrow layer is worth its time on images, but a volume has too many positions.
        narrow = (2 if halvings > 1 else 1, *[1] * (len(size) == 2))
        usual = (*narrow, 2, *[2] * (halvings - 2), 1, 1)
        strides = self.strides or ((usual[1], usual[0], *usual[2:]) if self.wide else usual)
        channels = self.channels or tuple(
            (32 if layer < len(narrow) else 64) * (2 if self.wide and layer else 1)
            for layer in range(len(strides))
        )
        if len(channels) != len(strides):
            raise CapskitError(
                f"channels {channels} and strides {strides} need one entry per layer; set both."
            )
        return dataclasses.replace(self, channels=channels, strides=strides)

    def positions(self, size: tuple[int, ...]) -> int:
        """The positions left after the stem and one more layer of stride 2."""
        return math.prod(math.ceil(side / (2 * math.prod(self.strides))) for side in size)

    def build(self, in_channels: int, axes: int) -> nn.Sequential:
        layers: list[nn.Module] = []
        for width, stride in zip(self.channels, self.strides, strict=True):
            layers += conv_block(in_channels, width, 3 if layers or axes == 3 else 5, stride, axes)
            in_channels = width
        return ConvStack(*layers)


def conv_block(inputs: int, outputs: int, kernel: int, stride: int, axes: int) -> list[nn.Module]:
    conv, norm = convolution_of(axes)
    filters = conv(inputs, outputs, kernel, stride, kernel // 2, bias=False)
    return [filters, norm(outputs), nn.ReLU(inplace=True)]
