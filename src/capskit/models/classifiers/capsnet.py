"""The network of Sabour, Frosst and Hinton 2017, "Dynamic Routing Between Capsules"."""

import math

from torch import Tensor, nn

from capskit.core.settings import Count, NonNegative, checked
from capskit.core.task import Augmentation, Task
from capskit.models.base import Sides
from capskit.models.classifiers.capsule_classifier import CapsuleClassifier, CapsuleConfig
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn import PrimaryCapsules
from capskit.nn.convolution import Conv2d

_KERNEL = 9


@checked
class CapsNetConfig(CapsuleConfig):
    channels: Count = 256
    # Adam moves each of a primary filter's 20,736 weights by about the rate. At the rate that
    # suits the other layers, every primary capsule saturates within a few steps.
    primary_rate: NonNegative = 0.03


class CapsNet(CapsuleClassifier):
    config: CapsNetConfig
    default_config = CapsNetConfig()
    recipe = Recipe(
        lr=0.006, batch_size=32, augmentation=Augmentation(shift=2 / 28, whole_pixels=True)
    )
    default_budget = DefaultBudget(teraflops=8)
    sides = Sides(2 * _KERNEL - 1, 28, 32)

    def __init__(self, config: CapsNetConfig, task: Task) -> None:
        super().__init__(config, task)
        first = Conv2d(task.input_shape[0], config.channels, _KERNEL)
        nn.init.kaiming_normal_(first.weight, nonlinearity="relu")
        self.stem = nn.Sequential(first, nn.ReLU(inplace=True))
        self.primary = PrimaryCapsules(
            config.channels, config.primary_types, config.primary_dim, _KERNEL, stride=2
        )
        grid = [(side - self.sides.smallest) // 2 + 1 for side in self.working_size]
        self.add_head(math.prod(grid))

    def rates(self) -> dict[Tensor, float]:
        return {self.primary.conv.weight: self.config.primary_rate}
