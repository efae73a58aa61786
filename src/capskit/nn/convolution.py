"""An ordinary convolution that takes the tiled kernel where that is faster."""

from typing import Any

import torch
from torch import Tensor, nn

from capskit.kernels.convolution import fused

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
        tiles = fused.tiles_for(images, self.weight, self.stride, self.padding)
        if tiles is None:
            return super().forward(input)
        output, *_ = fused.tiled_conv2d(
            images, self.weight, list(self.stride), list(self.padding), tiles
        )
        return output if self.bias is None else output + self.bias[:, None, None]


def convolution_of(axes: int) -> tuple[Any, Any]:
    """The classes of convolution and of batch norm, for one, two or three axes."""
    return [(nn.Conv1d, nn.BatchNorm1d), (Conv2d, nn.BatchNorm2d), (nn.Conv3d, nn.BatchNorm3d)][
        axes - 1
    ]
