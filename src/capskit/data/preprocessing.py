"""What turns any image into a model's input. It travels in the checkpoint."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import Literal, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, as_floats

log = logging.getLogger(__name__)

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601


@dataclass(frozen=True)
class Preprocessing:
    """Images are stretched to `shape`, `(channels, height, width)`, with values in [0, 1]."""

    shape: tuple[int, ...]
    background: float | None = None  # the grey behind the training images, if they share one
    kind: Literal["image"] = "image"

    @classmethod
    def fitted_to(cls, examples: Examples) -> Self:
        borders = border_level(as_floats(examples.images[:: len(examples) // 1000 + 1]))
        level = borders.median()
        shared = ((borders - level).abs() < 0.1).float().mean() > 0.9
        return cls(tuple(examples.images.shape[1:]), round(float(level), 3) if shared else None)

    def apply(self, images: Tensor) -> Tensor:
        """Floats `(count, any channels, any height, any width)` to `(count, *shape)`."""
        channels, wanted = images.shape[1], self.shape[0]
        if images.shape[2:] != self.shape[1:]:
            images = F.interpolate(images, self.shape[1:], mode="bilinear", antialias=True)
        if (channels, wanted) == (3, 1):
            images = (images * images.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
        elif channels not in (1, wanted):
            raise CapskitError(f"The images have {channels} channels; the model takes {wanted}.")
        return images.expand(-1, *self.shape).clamp(0, 1)

    def conform(self, examples: Examples) -> Examples:
        shape = tuple(examples.images.shape[1:])
        if shape == self.shape:
            return examples
        shapes = describe(shape), describe(self.shape)
        log.info("Converting %s images from %s to the model's %s.", f"{len(examples):,}", *shapes)
        pieces = [self.apply(as_floats(piece)) for piece in examples.images.split(256)]
        return dataclasses.replace(examples, images=torch.cat(pieces))


def border_level(images: Tensor) -> Tensor:
    """`(count, channels, H, W)` to `(count,)`: the median value of each outer edge."""
    edges = [images[..., [0, -1], :], images[..., [0, -1]]]
    return torch.cat([edge.flatten(1) for edge in edges], 1).median(1).values


def describe(shape: tuple[int, ...]) -> str:
    colours = {1: "grey", 3: "colour"}.get(shape[0], f"{shape[0]}-channel")
    return f"{shape[1]}x{shape[2]} {colours}"
