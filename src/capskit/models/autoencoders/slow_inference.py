"""Improving each image's latents by gradient descent."""

from collections.abc import Callable

import torch
from torch import Tensor

# From latents `(batch, ...)`: what to descend, and the error by which to choose; both `(batch,)`.
Energy = Callable[[Tensor], tuple[Tensor, Tensor]]


def descend(energy: Energy, start: Tensor, steps: int, rate: float) -> Tensor:
    """Each example's latents of least error, `start` among them, over `steps` of Adam.

    Adam scales every number on its own, so the examples of a batch do not affect each other.
    """
    with torch.inference_mode(False), torch.enable_grad():
        latents = start.detach().clone().requires_grad_()
        optimiser = torch.optim.Adam([latents], rate, betas=(0.8, 0.95))
        best, least = latents.detach().clone(), start.new_full(start.shape[:1], torch.inf)
        for step in range(steps + 1):
            loss, error = energy(latents)
            better = error < least
            best[better], least[better] = latents.detach()[better], error.detach()[better]
            if step < steps:
                [latents.grad] = torch.autograd.grad(loss.sum(), latents)
                optimiser.param_groups[0]["lr"] = rate * (1 - step / steps)
                optimiser.step()
    return best
