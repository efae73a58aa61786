"""From a classifier's scores to calibrated probabilities.

A logit is a weighted sum of log(score), -log(1 - score) and the score itself. That covers
temperature scaling for a softmax, and suits the lengths of capsules too. No weight is negative, so
the order of the classes never changes.
"""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_MARGIN = 1e-6
_BINS = 15
_PULL = 0.01  # towards the uncalibrated weights, which decides where examples say nothing


def uncalibrated(multi_label: bool) -> Tensor:
    """The weights that leave scores as they are, but for making one label's sum to 1."""
    return torch.tensor([1.0, multi_label, 0.0, 0.0])


def logits_of(scores: Tensor, weights: Tensor) -> Tensor:
    """The last of the `(4,)` weights is a bias, which matters only for several labels."""
    scores = scores.double().clamp(_MARGIN, 1 - _MARGIN)
    weights = weights.double().to(scores.device)
    terms = scores.log(), -(-scores).log1p(), scores
    return weights[3] + sum(weight * term for weight, term in zip(weights[:3], terms, strict=True))


def fit_weights(scores: Tensor, flags: Tensor, multi_label: bool) -> Tensor:
    """By maximum likelihood, from `(examples, classes)` scores and bool truths.

    Targets are softened as if one more example had been wrong (Platt 1999), so that a small
    validation split without mistakes does not give certainty.
    """
    from scipy.optimize import minimize

    start, doubt = uncalibrated(multi_label).double(), 1 / (len(scores) + 2)
    others = 1 if multi_label else max(1, scores.shape[1] - 1)
    targets = torch.where(flags, 1 - doubt, doubt / others).double()
    loss_of = F.binary_cross_entropy_with_logits if multi_label else F.cross_entropy

    def loss_and_gradient(values: np.ndarray) -> tuple[float, Any]:
        with torch.enable_grad():
            weights = torch.tensor(values, requires_grad=True)
            loss = loss_of(logits_of(scores, weights), targets)
            loss = loss + _PULL * doubt * (weights - start).square().sum()
            return loss.item(), torch.autograd.grad(loss, weights)[0].numpy()

    bounds = [(0.01, None), (0, None), (0, None), (None, None)]
    return torch.from_numpy(minimize(loss_and_gradient, start, jac=True, bounds=bounds).x).float()


def calibration_error(confidence: Tensor, right: Tensor) -> float:
    """The mean gap between confidence and accuracy, in 15 equal bins (Guo et al. 2017)."""
    bins = (confidence * _BINS).long().clamp(max=_BINS - 1)
    return float(bins.bincount(confidence - right.double()).abs().sum() / len(bins))
