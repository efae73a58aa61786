"""From an image to a few numbers for each part."""

from typing import cast

import torch
from torch import Tensor, nn

from capskit.core.errors import CapskitError
from capskit.core.settings import Counts, checked
from capskit.core.window import Window
from capskit.models.autoencoders.layers.separate import SeparateLinear
from capskit.nn.convolution import Conv2d, ConvStack


@checked
class EncoderConfig:
    channels: Counts = (32, 48, 48)  # of 3x3 convolutions
    strides: Counts = (2, 2, 1)
    padding: bool = True
    batch_norm: bool = True

    def __post_init__(self) -> None:
        if not 0 < len(self.channels) == len(self.strides):
            raise CapskitError(
                f"channels {self.channels} and strides {self.strides} need one entry per layer."
            )


class PartEncoder(nn.Module):
    """Convolutions, and then for each part a mean over positions under its own attention map."""

    def __init__(
        self, config: EncoderConfig, shape: tuple[int, int, int], parts: int, outputs: int
    ) -> None:
        super().__init__()
        self.stem, width, padding = ConvStack(), shape[0], int(config.padding)
        grid: tuple[int, ...] = shape[1:]
        for channels, stride in zip(config.channels, config.strides, strict=True):
            conv = Conv2d(width, channels, 3, stride, padding, bias=not config.batch_norm)
            norm = [nn.BatchNorm2d(channels)] if config.batch_norm else []
            self.stem.extend([conv, *norm, nn.ReLU(inplace=True)])
            width, grid = channels, Window(grid, (3, 3), (stride,) * 2, (padding,) * 2).parent_grid
            if min(grid) < 1:
                raise CapskitError("The images are too small for this encoder; set padding=true.")
        self.position = nn.Parameter(torch.zeros(grid[0] * grid[1], width))
        self.attention = nn.Linear(width, parts, bias=False)
        self.values = SeparateLinear(parts, width, outputs)

    @torch.no_grad()
    def scatter(self) -> None:
        """Starts each part at its own angle and place. The first six outputs are a gentle pose."""
        bias = cast(Tensor, self.values.bias)
        bias[:, 2].normal_()
        bias[:, 4:6].uniform_(-0.4, 0.4)
        self.values.weight.mul_(0.3)

    def forward(self, images: Tensor) -> Tensor:
        """`(batch, *shape)` to `(batch, parts, outputs)`."""
        features = self.stem(images).flatten(2).mT + self.position
        # Attention sums to one, so pooling before the linear map changes only the cost.
        return self.values(self.attention(features).mT.softmax(2) @ features)
