"""A U-Net for two or three axes, whose two coarsest levels are capsules or else convolutions.

Routing at full resolution is dear, so capsules take over where the grid is a quarter as fine, as
in 3D-UCaps (Nguyen et al. 2021).
"""

import dataclasses
import itertools
from dataclasses import field
from typing import Annotated, Any

import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from capskit.core.settings import Count, Counts, checked
from capskit.core.task import Task
from capskit.models.base import Control, Output
from capskit.models.classifiers.stem import conv_block
from capskit.models.segmenters.base import Segmenter, output_of
from capskit.nn import CapsuleConv2d, CapsuleConv3d, CapsuleNorm, CapsuleResidual, PrimaryCapsules
from capskit.nn.convolution import ConvStack, convolution_of
from capskit.routing import DynamicRouting, Routing

_WIDTHS = {2: (16, 32, 48, 64), 3: (8, 24, 48, 64)}  # by the number of axes
_WIDTHS_FOR_CUBES = (48, 48, 48, 64)


@checked
class UNetConfig:
    # The widths of the levels, from the finest. By default they suit the input.
    channels: Annotated[Counts, Field(min_length=3, max_length=4)] | None = None


@checked
class CapsuleUNetConfig(UNetConfig):
    primary_dim: Count = 8  # the widths of the last two levels are divided into capsules of this
    routing: Routing = field(default_factory=DynamicRouting)


class UNet(Segmenter):
    default_config = UNetConfig()
    class_weights = ("classifier.",)

    def __init__(self, config: Any, task: Task) -> None:
        bands, axes = task.input_shape[0], len(task.input_shape) - 1
        widths = config.channels or (_WIDTHS_FOR_CUBES if bands > 4 else _WIDTHS[axes])
        super().__init__(dataclasses.replace(config, channels=widths), task)

        def block(inputs: int, outputs: int, kernel: int = 3, stride: int = 1) -> list[nn.Module]:
            return conv_block(inputs, outputs, kernel, stride, axes)

        # The first layer on a cube reads each spectrum by itself.
        first = block(bands, widths[0], 1 if bands > 4 else 3) + block(widths[0], widths[0])
        self.down = nn.ModuleList([ConvStack(*first)])
        for finer, coarser in itertools.pairwise(widths[:-2]):
            self.down.append(ConvStack(*block(finer, coarser, stride=2), *block(coarser, coarser)))
        self.down.append(ConvStack(*block(widths[-3], widths[-2], stride=2)))
        widths = (*widths[:-2], *self.add_coarse_levels(widths[-2], widths[-1], axes))
        levels = list(itertools.pairwise(widths))
        self.narrow = nn.ModuleList(
            convolution_of(axes)[0](coarser, finer, 1) for finer, coarser in levels
        )
        self.up = nn.ModuleList(ConvStack(*block(finer, finer)) for finer, _ in levels)
        self.classifier = convolution_of(axes)[0](widths[0], len(task.classes), 1)

    def add_coarse_levels(self, finer: int, coarser: int, axes: int) -> tuple[int, int]:
        """Gives the widths of what `coarse_levels` gives."""
        self.middle = ConvStack(*conv_block(finer, finer, 3, 1, axes))
        self.bottom = ConvStack(
            *conv_block(finer, coarser, 3, 2, axes), *conv_block(coarser, coarser, 3, 1, axes)
        )
        return finer, coarser

    def coarse_levels(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """Feature maps at the size of these, and at half of it."""
        return (middle := self.middle(features)), self.bottom(middle)

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        levels = list(
            itertools.accumulate(self.down, lambda x, layer: layer(x), initial=self.prepare(x))
        )
        *skips, x = *levels[1:-1], *self.coarse_levels(levels[-1])
        for skip, narrow, up in reversed(list(zip(skips, self.narrow, self.up, strict=True))):
            enlarged = F.interpolate(narrow(x), scale_factor=2)
            x = up(skip + enlarged[tuple(map(slice, (None, *skip.shape[1:])))])
        return output_of(self.classifier(x), target)


class CapsuleUNet(UNet):
    default_config = CapsuleUNetConfig()
    controls = (Control("unet", alike=True, name="unet", title="the plain U-Net"),)

    def add_coarse_levels(self, finer: int, coarser: int, axes: int) -> tuple[int, int]:
        dim, routing = self.config.primary_dim, self.config.routing
        parts, wholes = max(1, finer // dim), max(1, coarser // dim)
        layer = CapsuleConv2d if axes == 2 else CapsuleConv3d
        self.primary = PrimaryCapsules(finer, parts, dim, (3,) * axes, padding=1, batch_norm=True)
        self.capsules = nn.Sequential(
            layer(parts, dim, wholes, dim, 3, stride=2, padding=1, routing=routing),
            CapsuleNorm(wholes, dim),
            CapsuleResidual(layer(wholes, dim, wholes, dim, 3, padding=1, routing=routing)),
        )
        return parts * dim, wholes * dim

    def coarse_levels(self, features: Tensor) -> tuple[Tensor, Tensor]:
        parts = self.primary(features)
        first, second = (it.pose.flatten(-2).movedim(-1, 1) for it in (parts, self.capsules(parts)))
        return first, second
