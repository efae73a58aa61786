"""What drives presences towards 0 or 1, and each object towards a class of its own."""

import torch
from torch import Tensor

from capskit.core.settings import NonNegative, checked

# The paper's term sums over a batch of this size and squares. Ours has its value at any size.
_PAPER_BATCH = 128


def noisy(logits: Tensor, reach: float) -> Tensor:
    """With uniform noise, under which only a logit far from 0 gives a steady presence."""
    return logits + reach * (2 * torch.rand_like(logits) - 1) if reach else logits


@checked
class Sparsity:
    """The weights of the four terms of Kosiorek et al. 2019."""

    prior_within: NonNegative
    prior_between: NonNegative
    posterior_within: NonNegative = 0.0
    posterior_between: NonNegative = 0.0

    def of_prior(self, presence: Tensor, classes: int) -> Tensor:
        """For `(batch, object)`: an example should use 1/classes of the objects, and vice versa."""
        within = (presence.sum(1) - presence.shape[1] / classes).square().mean()
        between = (_PAPER_BATCH * (presence.mean(0) - 1 / classes)).square().mean()
        return self.prior_within * within + self.prior_between * between

    def of_posterior(self, mass: Tensor) -> Tensor:
        """For `(batch, object)`: few objects should explain an example, and all of them a batch."""
        within, between = _entropy(mass).mean(), _entropy(mass.sum(0))
        return self.posterior_within * within - self.posterior_between * between


def _entropy(mass: Tensor) -> Tensor:
    shares = mass / (mass.sum(-1, keepdim=True) + 1e-8)
    return -(shares * shares.clamp_min(1e-16).log()).sum(-1)
