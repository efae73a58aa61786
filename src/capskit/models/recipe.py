"""How a model is trained, unless the user says otherwise."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts, require_range
from capskit.core.task import Augmentation
from capskit.models.rmsprop import RMSProp


@dataclass(frozen=True)
class Recipe:
    lr: float
    batch_size: int = 64
    weight_decay: float = 0.0
    clip: float = 0.0  # the largest norm of a step's gradient; 0 for any
    optimiser: Literal["adamw", "rmsprop"] = "adamw"
    precision: Literal["fp32", "bf16"] = "fp32"  # of training; routing stays in float32
    schedule: Literal["linear", "exponential", "constant"] = "linear"
    warmup: float = 0.1  # the share of a stage over which the rate rises
    validation: float = 0.1  # the share of the training data held out, within max_validation
    max_validation: int = 5000
    keep: Literal["best", "last"] = "best"  # of a classifier's weights, by validation
    balance: bool = False  # show every class equally often, and choose weights by mean recall
    overlay: bool = False  # train on pairs of images laid over one another, and give two answers
    crop: float = 1.0  # the share of each side that the model sees: the middle, after augmentation
    standardise: bool = False  # give every image one mean and one spread
    augmentation: Augmentation = field(default_factory=Augmentation)

    def __post_init__(self) -> None:
        require_counts(batch_size=self.batch_size, max_validation=self.max_validation)
        require_range(self, ("weight_decay", "clip"), 0, math.inf)
        require_range(self, ("warmup",), 0, 0.9)
        require_range(self, ("crop",), 0.1, 1)
        require_range(self, ("validation",), 0.001, 0.9)
        if not self.lr > 0:
            raise CapskitError(f"lr must be above 0, got {self.lr!r}.")

    def optimiser_for(
        self, parameters: Iterable[Tensor], rates: Mapping[Tensor, float] | None = None
    ) -> torch.optim.Optimizer:
        """With `rates` times `lr` for some. Biases and batch norm's scales do not decay."""
        groups: dict[tuple[float, float], list[Tensor]] = {}
        for parameter in parameters:
            decay = self.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((self.lr * (rates or {}).get(parameter, 1), decay), []).append(
                parameter
            )
        listed = [
            {"params": each, "lr": lr, "weight_decay": by} for (lr, by), each in groups.items()
        ]
        if self.optimiser == "rmsprop":
            return RMSProp(listed, eps=0.01 / self.batch_size**2)
        return torch.optim.AdamW(listed, fused=True)

    def rate_factor(self, progress: float, step: int) -> float:
        """What multiplies the learning rate, `progress` of the way through a stage."""
        if progress < self.warmup:
            return max(progress / self.warmup, 0.01)
        if self.schedule == "linear":
            return (1 - progress) / (1 - self.warmup)
        if self.schedule == "exponential":  # as in the code of Sabour et al. 2017
            return max(0.96 ** (step / 2000), 0.001)
        return 1.0
