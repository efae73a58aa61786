"""An ordinary convolution that takes a compiled kernel where that is faster."""

from typing import Any, TypeGuard

import torch
from torch import Tensor, nn

from capskit.kernels.convolution import direct, tiled, winograd
from capskit.kernels.normalisation import fused as normalisation

Pair = int | tuple[int, int]


class Conv2d(nn.Conv2d):
    """`nn.Conv2d` with zero padding, no dilation and one group."""

    padding: tuple[int, ...]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        bias: bool = True,
    ) -> None:
        super().__init__(in_channels, out_channels, kernel_size, stride, padding, bias=bias)

    def forward(self, input: Tensor) -> Tensor:
        """`(batch, in_channels, H, W)` to `(batch, out_channels, H', W')`."""
        fits = input.ndim == 4 and input.shape[1] == self.in_channels
        if not fits or (output := self._on_a_kernel(input)) is None:
            return super().forward(input)
        return output if self.bias is None else output + self.bias[:, None, None]

    def _on_a_kernel(self, images: Tensor) -> Tensor | None:
        weight, window = self.weight, (self.stride, self.padding)
        if direct.applies(images, weight, *window):
            return direct.conv2d(images, weight, *window)
        if winograd.applies(images, weight, *window):
            return winograd.conv2d(images, weight, self.padding[0])
        # Autocast hands us half precision, but the tiled kernel stays in float32.
        images = images.float() if torch.is_autocast_enabled("cpu") else images
        tiles = tiled.tiles_for(images, weight, *window)
        return tiled.conv2d(images, weight, *window, tiles) if tiles else None


class ConvStack(nn.Sequential):
    """An `nn.Sequential` that runs a `BatchNorm2d` and the ReLU after it as one kernel."""

    def forward(self, input: Tensor) -> Tensor:
        layers = list(self)
        while layers:
            layer = layers.pop(0)
            if layers and _can_fuse(layer, layers[0]) and normalisation.applies(layer, input):
                input = normalisation.normalise_and_rectify(layer, input)
                layers.pop(0)
            else:
                input = layer(input)
        return input


def _can_fuse(first: nn.Module, second: nn.Module) -> TypeGuard[nn.BatchNorm2d]:
    """A layer with hooks must really be called."""
    return (type(first), type(second)) == (nn.BatchNorm2d, nn.ReLU) and not any(
        each._forward_hooks
        or each._forward_pre_hooks
        or each._backward_hooks
        or each._backward_pre_hooks
        for each in (first, second)
    )


def convolution_of(axes: int) -> tuple[Any, Any]:
    """The classes of convolution and of batch norm, for one, two or three axes."""
    return [(nn.Conv1d, nn.BatchNorm1d), (Conv2d, nn.BatchNorm2d), (nn.Conv3d, nn.BatchNorm3d)][
        axes - 1
    ]
