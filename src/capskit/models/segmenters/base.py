"""What the models that segment share: their inputs, their recipe and their loss."""

from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.task import Augmentation, InputKind
from capskit.data.examples import UNKNOWN, Examples
from capskit.models.base import Control, Model, Output
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn.convolution import laid_out_for_convolution

_CHANGES = Augmentation(flip=True, rotate=10, zoom=0.15, brightness=0.2, contrast=0.3)
_FOR_VOLUMES = {"batch_size": 2}
# A spectrum's level and shape are the evidence, and fields have no upright.
_FOR_CUBES = {"brightness": 0.05, "contrast": 0.05, "rotate": 180}


class Segmenter(Model):
    """Takes standardised `(batch, channels, *size)` of any size, and gives scores for each pixel.

    The scores are probabilities `(batch, classes, *size)`. A target is `(batch, *size)`, with -1
    for the pixels that have no label.
    """

    takes: ClassVar[tuple[InputKind, ...]] = ("raster",)
    learns = "masks"
    controls: ClassVar[tuple[Control, ...]] = ()
    recipe = Recipe(
        lr=0.005, batch_size=8, weight_decay=0.01, optimiser="muon", augmentation=_CHANGES
    )
    default_budget = DefaultBudget(least_steps=10**6, most_steps=1500, teraflops=4)

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        settings: dict[str, object] = {}
        if training.schema.masks.block_side:  # a block may be all that is known of a region
            settings["validation"] = 0.05
        if len(training.shape) == 4:
            return settings | _FOR_VOLUMES
        return settings | (_FOR_CUBES if training.shape[0] > 4 else {})

    def prepare(self, images: Tensor) -> Tensor:
        """Checks them, and puts their channels last in memory."""
        channels, *size = self.task.input_shape
        if (
            images.ndim != 2 + len(size)
            or images.shape[1] != channels
            or not images.is_floating_point()
        ):
            sides = ", ".join(("depth", "height", "width")[-len(size) :])
            raise CapskitError(
                f"Expected floats (batch, {channels}, {sides}), but got {tuple(images.shape)} of "
                f"{images.dtype}."
            )
        if len(size) == 2:
            return laid_out_for_convolution(images)
        return images.clone(memory_format=torch.channels_last_3d) if images.is_cpu else images


def output_of(logits: Tensor, target: Tensor | None) -> Output:
    """The loss is cross-entropy, plus one less the soft Dice of each class over the batch."""
    logs = logits.float().contiguous().log_softmax(1)
    if target is None:
        return Output(logs.exp())
    known = (target != UNKNOWN).flatten(1)[:, None]
    flags = target.flatten(1)[:, None] == torch.arange(logs.shape[1], device=logs.device)[:, None]
    chances = logs.flatten(2).exp() * known
    entropy = F.nll_loss(
        logs, target, ignore_index=UNKNOWN, reduction="sum"
    ) / known.sum().clamp_min(1)
    sizes = flags.sum((0, 2))
    dice = (2 * (chances * flags).sum((0, 2)) + 1) / (chances.sum((0, 2)) + sizes + 1)
    misses = ((1 - dice) * (sizes > 0)).sum() / (sizes > 0).sum().clamp_min(1)
    return Output(logs.detach().exp(), loss=entropy + misses)
