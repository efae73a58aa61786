"""The networks of Hinton, Sabour and Frosst 2018, "Matrix Capsules with EM Routing"."""

from dataclasses import field
from typing import Any

import torch
from torch import Tensor, nn

from capskit.core.settings import Count, Counts, Share, checked
from capskit.core.task import Augmentation, Task
from capskit.models.base import Model, Output, Sides, require_class_signal
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn import CapsuleConv2d, CapsuleLinear, PrimaryMatrixCapsules, spread_loss
from capskit.nn.convolution import Conv2d, ConvStack
from capskit.routing import EMRouting, Routing


@checked
class MatrixConfig:
    channels: Count = 32
    primary_types: Count = 32
    conv_types: Counts = (32, 32)  # 3x3 capsule layers; the first has stride 2
    routing: Routing = field(default_factory=lambda: EMRouting(sharpness=2))
    coordinates: bool = True
    # The spread loss's margin rises between these over the first half of a run.
    first_margin: Share = 0.2
    last_margin: Share = 0.9

    def __post_init__(self) -> None:
        require_class_signal(self.routing)


class Matrix(Model):
    default_config = MatrixConfig()
    recipe = Recipe(
        lr=0.02, batch_size=32, clip=1.0, augmentation=Augmentation(shift=2 / 28, whole_pixels=True)
    )
    sides = Sides(17, 28, 32)
    default_budget = DefaultBudget(teraflops=1.7)
    class_weights = ("class_capsules.",)
    margin: Tensor

    def __init__(self, config: MatrixConfig, task: Task) -> None:
        super().__init__(config, task)
        # The paper's images of 32 give a grid of 14 unpadded. Smaller ones are padded towards it.
        down, across = (min(max((32 - side) // 2, 0), 2) for side in self.working_size)
        first = Conv2d(task.input_shape[0], config.channels, 5, 2, (down, across), bias=False)
        self.stem = ConvStack(first, nn.BatchNorm2d(config.channels), nn.ReLU(inplace=True))
        self.primary = PrimaryMatrixCapsules(config.channels, config.primary_types, batch_norm=True)
        self.hidden, types = nn.Sequential(), config.primary_types
        shared: dict[str, Any] = {"routing": config.routing, "transform": "matrix"}
        for index, parents in enumerate(config.conv_types):
            # Layers beyond the paper's two are padded, or they would use up the grid.
            window = 3, 1 if index else 2, 1 if index > 1 else 0
            self.hidden.append(CapsuleConv2d(types, 16, parents, 16, *window, **shared))
            types = parents
        self.class_capsules = CapsuleLinear(
            None, 16, len(task.classes), 16, types=types, coordinates=config.coordinates, **shared
        )
        self.register_buffer("margin", torch.tensor(config.first_margin), persistent=False)

    def set_progress(self, progress: float) -> None:
        super().set_progress(progress)
        first, last = self.config.first_margin, self.config.last_margin
        self.margin.fill_(first + (last - first) * min(1, 2 * progress))

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Images `(batch, *input_shape)` in [0, 1]; `target` as `spread_loss` takes it."""
        capsules = self.class_capsules(self.hidden(self.primary(self.stem(self.prepare(x)))))
        # In eval mode the margin is the last, so that validation losses compare.
        margin = self.margin if self.training else self.config.last_margin
        loss = None if target is None else spread_loss(capsules.activation, target, margin=margin)
        return Output(capsules.activation.clamp(max=1), capsules.pose, loss=loss)


class MatrixSmall(Matrix):
    default_config = MatrixConfig(channels=64, primary_types=8, conv_types=(16, 16))
