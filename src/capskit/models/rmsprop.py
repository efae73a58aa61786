"""RMSProp as TensorFlow 1 defines it, which the stacked capsule autoencoder was trained with."""

from collections.abc import Iterable
from typing import Any

import torch


class RMSProp(torch.optim.Optimizer):
    """Unlike PyTorch's, the mean square starts at 1 and decays by 0.9; eps is under the root."""

    def __init__(self, groups: Iterable[dict[str, Any]], eps: float) -> None:
        super().__init__(groups, {"eps": eps, "weight_decay": 0.0})

    @torch.no_grad()
    def step(self, closure: None = None) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for parameter in (each for each in group["params"] if each.grad is not None):
                state = self.state[parameter]
                if not state:
                    state["square"] = torch.ones_like(parameter)
                    state["move"] = torch.zeros_like(parameter)
                gradient = parameter.grad.add(parameter, alpha=group["weight_decay"])
                root = (state["square"].lerp_(gradient.square(), 0.1) + group["eps"]).sqrt()
                parameter.sub_(state["move"].mul_(0.9).addcdiv_(group["lr"] * gradient, root))
