"""How a model is trained, unless the user says otherwise."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import field
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor

from capskit.core.settings import Count, NonNegative, Positive, checked
from capskit.core.task import Augmentation
from capskit.models.adamw import AdamW
from capskit.models.muon import Muon
from capskit.models.rmsprop import RMSProp

_MUON_RATE = 8  # times `lr`, for the filters


class DefaultBudget(NamedTuple):
    """How long a model trains if the user gives no budget. None of it depends on the clock.

    Each model's limits were set so that a run takes at most about three minutes on two cores.
    """

    epochs: int = 30
    least_steps: int = 0  # small data gets more epochs, to make so many
    most_steps: int = 20_000
    teraflops: float = 5.6  # the most arithmetic in the forward passes of all steps


@checked
class Recipe:
    lr: Positive = 0.003
    batch_size: Count = 64
    weight_decay: NonNegative = 0.0
    clip: NonNegative = 0.0  # the largest norm of a step's gradient; 0 for any
    optimiser: Literal["adamw", "rmsprop", "muon"] = "adamw"
    precision: Literal["fp32", "bf16"] = "fp32"  # of training; routing stays in float32
    schedule: Literal["linear", "exponential", "constant"] = "linear"
    warmup: Annotated[float, Field(ge=0, le=0.9)] = 0.1  # the share of a stage spent rising
    validation: Annotated[float, Field(ge=0.001, le=0.9)] = 0.1  # the share of the data held out
    max_validation: Count = 5000
    keep: Literal["best", "last"] = "best"  # of a classifier's weights, by validation
    balance: bool = False  # show every class equally often, and choose weights by mean recall
    overlay: bool = False  # train on pairs of images laid over one another, and give two answers
    # The share of each side that the model sees: the middle, after augmentation.
    crop: Annotated[float, Field(ge=0.1, le=1)] = 1.0
    standardise: bool = False  # give every image one mean and one spread
    augmentation: Augmentation = field(default_factory=Augmentation)
    shots: Count | None = None  # train on only so many examples or objects of each class
    backgrounds: str | None = None  # a folder of pictures without objects, for a detector

    def optimiser_for(
        self,
        parameters: Iterable[Tensor],
        rates: Mapping[Tensor, float] | None = None,
        filters: Collection[Tensor] = frozenset(),
    ) -> torch.optim.Optimizer:
        """With `rates` times `lr` for some. Biases and batch norm's scales do not decay.

        Muon takes the set of `filters`, and leaves the other parameters to AdamW.
        """
        groups: dict[tuple[float, float, bool], list[Tensor]] = {}
        for parameter in parameters:
            orthogonal = self.optimiser == "muon" and parameter in filters
            lr = self.lr * (rates or {}).get(parameter, 1) * (_MUON_RATE if orthogonal else 1)
            decay = self.weight_decay if parameter.ndim > 1 else 0.0
            groups.setdefault((lr, decay, orthogonal), []).append(parameter)
        listed = [
            {"params": each, "lr": lr, "weight_decay": decay, "orthogonal": orthogonal}
            for (lr, decay, orthogonal), each in groups.items()
        ]
        if self.optimiser == "rmsprop":
            return RMSProp(listed, eps=0.01 / self.batch_size**2)
        return (Muon if self.optimiser == "muon" else AdamW)(listed, fused=True)

    def rate_factor(self, progress: float, step: int) -> float:
        """What multiplies the learning rate, `progress` of the way through a stage."""
        if progress < self.warmup:
            return max(progress / self.warmup, 0.01)
        if self.schedule == "linear":
            return (1 - progress) / (1 - self.warmup)
        if self.schedule == "exponential":  # as in the code of Sabour et al. 2017
            return max(0.96 ** (step / 2000), 0.001)
        return 1.0
