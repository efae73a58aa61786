"""An ordinary convolution that takes a compiled kernel where that is faster."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from capskit.core.precision import under_autocast
from capskit.kernels.convolution import blocks, direct, stem, tiled, winograd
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
        if input.ndim != 4 or input.shape[1] != self.in_channels:
            return super().forward(input)
        weight, window = self.weight, (self.stride, self.padding)
        if direct.suits_inference(input, weight, *window):
            return direct.conv2d(input, weight, *window, self.bias)
        if winograd.applies(input, weight, *window):
            return self._with_bias(winograd.conv2d(input, weight, self.padding[0]))
        # Autocast hands us half precision, but the tiled kernel stays in float32.
        images = input.float() if input.is_cpu and under_autocast(input) else input
        if tiles := tiled.tiles_for(images, weight, *window):
            return self._with_bias(tiled.conv2d(images, weight, *window, tiles))
        if direct.suits_batches(input, weight, *window):
            return direct.conv2d(input, weight, *window, self.bias)
        return super().forward(input)

    def _with_bias(self, output: Tensor) -> Tensor:
        return output if self.bias is None else output + self.bias[:, None, None]


class ConvStack(nn.Sequential):
    """An `nn.Sequential` that runs its layers as `run_fused` does."""

    def forward(self, input: Tensor) -> Tensor:
        return run_fused(list(self), input)


def run_fused(layers: list[Any], images: Tensor) -> Tensor:
    """Runs layers in turn, but a `BatchNorm2d` and any ReLU after it as one kernel.

    In training, and in inference on a few images, a whole row of those and of the `Conv2d` before
    each is one call.
    """
    while layers:
        taken = 0
        if type(layers[0]) is Conv2d:
            kernel = stem if torch.is_grad_enabled() else blocks
            output, count = kernel.run_first(leading_blocks(layers), images)
            taken = min(3 * count, len(layers))
        elif starts_with(layers, nn.BatchNorm2d):
            rectified = starts_with(layers[1:], nn.ReLU)
            if normalisation.applies(layers[0], images):
                output, taken = normalisation.normalise(layers[0], images, rectified), 1 + rectified
        images, layers = (output, layers[taken:]) if taken else (layers[0](images), layers[1:])
    return images


def leading_blocks(layers: list[Any]) -> Iterator[blocks.Block]:
    """Only the very last may lack its ReLU."""
    for at in range(0, len(layers), 3):
        block = layers[at : at + 3]
        if not starts_with(block, *(Conv2d, nn.BatchNorm2d, nn.ReLU)[: max(2, len(block))]):
            return
        yield block[0], block[1], len(block) == 3


def starts_with(layers: list[nn.Module], *kinds: type[nn.Module]) -> bool:
    """A layer with hooks must really be called, and so does not count."""
    if nn.modules.module._has_any_global_hook():
        return False
    for layer, kind in zip(layers, kinds, strict=False):
        if type(layer) is not kind or layer._forward_hooks or layer._forward_pre_hooks:
            return False
        if layer._backward_hooks or layer._backward_pre_hooks or "forward" in layer.__dict__:
            return False
    return len(layers) >= len(kinds)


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
