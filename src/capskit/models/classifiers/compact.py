"""The default for images: a small convolutional stem, capsules and a light decoder."""

import dataclasses
from dataclasses import field

from capskit.core.settings import checked
from capskit.core.task import Augmentation, Task
from capskit.data.examples import Examples
from capskit.inputs.pixel_levels import shared_background
from capskit.models.base import Control
from capskit.models.classifiers.capsule_classifier import CapsuleClassifier, CapsuleConfig
from capskit.models.classifiers.stem import StemConfig
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn import PrimaryCapsules

_FOR_PHOTOS = {
    "flip": True,
    "shift": 0.1,
    "whole_pixels": True,
    "zoom": 0,
    "rotate": 0,
    "reflect": True,
    "erase": 0.3,
    "weight_decay": 0.2,
    "optimiser": "muon",
}


@checked
class CompactConfig(CapsuleConfig):
    stem: StemConfig = field(default_factory=StemConfig)


class Compact(CapsuleClassifier):
    default_config = CompactConfig(
        primary_types=8, decoder_hidden=(128,), decoder_side=32, reconstruction_weight=None
    )
    recipe = Recipe(
        lr=0.005, weight_decay=0.05, augmentation=Augmentation(shift=0.07, zoom=0.1, rotate=11)
    )
    takes = ("image", "volume", "signal")
    default_budget = DefaultBudget(least_steps=1000)
    controls = (Control("cnn", alike=True),)

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        """Colour images with no common background count as photos."""
        colour = training.kind == "image" and training.shape[0] == 3
        return dict(_FOR_PHOTOS) if colour and shared_background(training) is None else {}

    def __init__(self, config: CompactConfig, task: Task) -> None:
        super().__init__(config, task)
        stem = config.stem.sized_for(self.working_size)
        self.config = dataclasses.replace(config, stem=stem)
        self.stem = stem.build(task.input_shape[0], axes := len(self.working_size))
        self.primary = PrimaryCapsules(
            stem.channels[-1],
            config.primary_types,
            config.primary_dim,
            kernel_size=(3,) * axes,
            stride=2,
            padding=1,
            batch_norm=True,
        )
        self.add_head(stem.positions(self.working_size))
