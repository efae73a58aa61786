"""One step of training, as a function of tensors.

It reads no value back to Python, and its learning rates are tensors. So a GPU never has to wait
for it, and the same operations serve every step.
"""

import contextlib

import torch
from torch import Tensor

from capskit.core.task import Batch
from capskit.models.base import Model, Stage
from capskit.models.recipe import Recipe
from capskit.runs import processes

Moments = dict[int, dict[str, Tensor]]  # an optimiser's state, by parameter


class Step:
    def __init__(self, model: Model, stage: Stage, recipe: Recipe, moments: Moments) -> None:
        self.model, self.recipe, self.optimiser = model, recipe, stage.optimiser()
        self.parameters = list(model.parameters())
        self.loss_of = processes.averaging(model, stage.loss)
        self.device = self.parameters[0].device
        if moments:
            self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.peak_rates = [float(group["lr"]) for group in self.optimiser.param_groups]
        for group, peak in zip(self.optimiser.param_groups, self.peak_rates, strict=True):
            group["lr"] = torch.full((), peak, device=self.device)

    @property
    def moments(self) -> Moments:
        return self.optimiser.state_dict()["state"]

    def scale_rates(self, factor: float) -> None:
        for group, peak in zip(self.optimiser.param_groups, self.peak_rates, strict=True):
            group["lr"].fill_(peak * factor)

    def __call__(self, batch: Batch, weight: float = 1.0) -> Tensor:
        """Gives the loss, which stays on the device. `weight` is this process's share of it."""
        self.model.train().zero_grad()
        with contextlib.ExitStack() as context:
            if self.recipe.precision == "bf16":
                context.enter_context(torch.autocast(self.device.type, torch.bfloat16))
            loss = self.loss_of(batch) * weight
        loss.backward()
        if self.recipe.clip:
            torch.nn.utils.clip_grad_norm_(self.parameters, self.recipe.clip)
        self.optimiser.step()
        return loss.detach().float()
