"""What turns any image into a model's input. It travels in the checkpoint."""

import dataclasses
import logging
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.task import InputKind
from capskit.data.examples import Examples, as_floats

log = logging.getLogger(__name__)

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601


@dataclass(frozen=True)
class Preprocessing:
    """Images are stretched to `frame`, and the model sees their middle, with values in [0, 1]."""

    shape: tuple[int, ...]  # (channels, height, width) of that middle
    frame: tuple[int, ...]  # (height, width)
    standardise: bool = False
    background: float | None = None  # the grey behind the training images, if they share one
    kind: InputKind = "image"  # points are left as they are

    @classmethod
    def fitted_to(cls, examples: Examples, crop: float = 1, standardise: bool = False) -> Self:
        if examples.kind == "points":
            return cls(tuple(examples.inputs.shape[1:]), (), kind="points")
        channels, *frame = examples.inputs.shape[1:]
        shape = (channels, *(max(1, round(crop * side)) for side in frame))
        borders = border_level(as_floats(examples.inputs[:: len(examples) // 1000 + 1]))
        level = borders.median()
        shared = not standardise and ((borders - level).abs() < 0.1).float().mean() > 0.9
        return cls(shape, tuple(frame), standardise, round(float(level), 3) if shared else None)

    def apply(self, images: Tensor, crop: bool = True) -> Tensor:
        """Floats `(count, any channels, any height, any width)` to `(count, *shape)`."""
        channels, wanted = images.shape[1], self.shape[0]
        if images.shape[2:] != self.frame:
            images = F.interpolate(images, self.frame, mode="bilinear", antialias=True)
        if (channels, wanted) == (3, 1):
            images = (images * images.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
        elif channels not in (1, wanted):
            raise CapskitError(f"The images have {channels} channels; the model takes {wanted}.")
        if self.standardise:  # five deviations either way fill the range
            spread, mean = torch.std_mean(images, (1, 2, 3), correction=0, keepdim=True)
            images = 0.5 + 0.1 * (images - mean) / spread.clamp_min(1 / 255)
        images = images.expand(-1, wanted, *self.frame).clamp(0, 1)
        return self.crop(images) if crop else images

    def crop(self, images: Tensor) -> Tensor:
        """The middle of `(count, channels, *frame)`."""
        for axis in range(1, 1 + len(self.frame)):
            margin = (self.frame[axis - 1] - self.shape[axis]) // 2
            images = images.narrow(axis + 1, margin, self.shape[axis])
        return images

    def conform(self, examples: Examples, crop: bool = True) -> Examples:
        """Training images are left uncropped, so that augmentation can bring their edges in."""
        if self.kind == "points":
            return examples
        shape, framed = tuple(examples.inputs.shape[1:]), (self.shape[0], *self.frame)
        if shape != framed:
            counts = f"{len(examples):,}", describe(shape), describe(framed)
            log.info("Converting %s images from %s to the model's %s.", *counts)
        elif not self.standardise:
            images = self.crop(examples.inputs) if crop else examples.inputs
            return dataclasses.replace(examples, inputs=images)
        pieces = [self.apply(as_floats(piece), crop) for piece in examples.inputs.split(256)]
        return dataclasses.replace(examples, inputs=torch.cat(pieces))


def border_level(images: Tensor) -> Tensor:
    """`(count, channels, H, W)` to `(count,)`: the median value of each outer edge."""
    edges = [images[..., [0, -1], :], images[..., [0, -1]]]
    return torch.cat([edge.flatten(1) for edge in edges], 1).median(1).values


def describe(shape: tuple[int, ...]) -> str:
    colours = {1: "grey", 3: "colour"}.get(shape[0], f"{shape[0]}-channel")
    return f"{shape[1]}x{shape[2]} {colours}" if len(shape) == 3 else f"{shape[0]} points"
