"""An ordinary convolution that takes the tiled kernel where that is faster."""

from typing import Any

import torch
from torch import Tensor, nn

from capskit.kernels import dispatch
from capskit.kernels.convolution import fused, plan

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
        # Autocast hands us half precision, but the kernel stays in float32.
        images = input.float() if torch.is_autocast_enabled("cpu") else input
        tiles = self._tiles(images) if dispatch.use_kernel(images, self.weight) else None
        if tiles is None:
            return super().forward(input)
        output, *_ = fused.tiled_conv2d(
            images, self.weight, list(self.stride), list(self.padding), tiles
        )
        return output if self.bias is None else output + self.bias[:, None, None]

    def _tiles(self, images: Tensor) -> list[int] | None:
        if images.ndim != 4 or images.shape[1] != self.weight.shape[1]:
            return None
        kernel = self.weight.shape[2:]
        axes = zip(images.shape[2:], kernel, self.stride, self.padding, strict=True)
        outputs = [fused.output_size(*axis) for axis in axes]
        channels = (self.in_channels, self.out_channels)
        return plan.choose_tiles(images.shape[0], channels, outputs, kernel, self.stride)


def convolution_of(axes: int) -> tuple[Any, Any]:
    """The classes of convolution and of batch norm, for one, two or three axes."""
    return [(nn.Conv1d, nn.BatchNorm1d), (Conv2d, nn.BatchNorm2d), (nn.Conv3d, nn.BatchNorm3d)][
        axes - 1
    ]
