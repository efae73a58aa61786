"""An ordinary convolution that takes a compiled kernel where that is faster."""

from typing import Any

import torch
from torch import Tensor, nn

from capskit.core.precision import under_autocast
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
        if direct.suits_inference(images, weight, *window):
            return direct.conv2d(images, weight, *window)
        if winograd.applies(images, weight, *window):
            return winograd.conv2d(images, weight, self.padding[0])
        # Autocast hands us half precision, but the tiled kernel stays in float32.
        images = images.float() if images.is_cpu and under_autocast(images) else images
        if tiles := tiled.tiles_for(images, weight, *window):
            return tiled.conv2d(images, weight, *window, tiles)
        if direct.suits_batches(images, weight, *window):
            return direct.conv2d(images, weight, *window)
        return None


class ConvStack(nn.Sequential):
    """An `nn.Sequential` that runs a `BatchNorm2d` and the ReLU after it as one kernel.

    In inference on a few images, the `Conv2d` before them joins that kernel.
    """

    def forward(self, input: Tensor) -> Tensor:
        if nn.modules.module._has_any_global_hook():
            return super().forward(input)
        layers: list[Any] = list(self)
        while layers:
            if _starts_with(layers, Conv2d, nn.BatchNorm2d, nn.ReLU) and (
                (output := _whole_block(layers[0], layers[1], input)) is not None
            ):
                input, layers = output, layers[3:]
            elif _starts_with(layers, nn.BatchNorm2d, nn.ReLU) and normalisation.applies(
                layers[0], input
            ):
                input, layers = normalisation.normalise_and_rectify(layers[0], input), layers[2:]
            else:
                input, layers = layers[0](input), layers[1:]
        return input


def _starts_with(layers: list[nn.Module], *kinds: type[nn.Module]) -> bool:
    """A layer with hooks must really be called, and so does not count."""
    for layer, kind in zip(layers, kinds, strict=False):
        if type(layer) is not kind or layer._forward_hooks or layer._forward_pre_hooks:
            return False
        if layer._backward_hooks or layer._backward_pre_hooks:
            return False
    return len(layers) >= len(kinds)


def _whole_block(conv: Conv2d, norm: nn.BatchNorm2d, images: Tensor) -> Tensor | None:
    if norm.training or not (norm.affine and norm.track_running_stats) or conv.bias is not None:
        return None
    arguments = images, conv.weight, conv.stride, conv.padding
    return direct.conv_block(*arguments, norm) if direct.suits_inference(*arguments) else None


def laid_out_for_convolution(images: Tensor) -> Tensor:
    """A copy of `(batch, channels, H, W)` with its channels last in memory, but on Apple's GPUs.

    Before PyTorch 2.14, batch norm there crashes or has wrong gradients in that layout (PyTorch
    issues 175189 and 181411). Unlike `contiguous`, a copy also marks images of one channel.
    """
    layout = torch.contiguous_format if images.is_mps else torch.channels_last
    return images.clone(memory_format=layout)


def convolution_of(axes: int) -> tuple[Any, Any]:
    """The classes of convolution and of batch norm, for one, two or three axes."""
    classes = [(nn.Conv1d, nn.BatchNorm1d), (Conv2d, nn.BatchNorm2d), (nn.Conv3d, nn.BatchNorm3d)]
    return classes[axes - 1]
