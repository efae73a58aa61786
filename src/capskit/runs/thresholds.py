"""Where an example may have several labels: from which score on it has each."""

import torch
from torch import Tensor

_FEWEST_EXAMPLES = 5


def best_thresholds(scores: Tensor, flags: Tensor) -> Tensor:
    """`(classes,)` from `(examples, classes)`: those of the best F1, and of equals the nearest 0.5.

    A class with too few examples to judge by gets 0.5.
    """
    candidates = torch.linspace(0.05, 0.95, 37)
    candidates = candidates[(candidates - 0.5).abs().argsort(stable=True)]
    given = (scores >= each for each in candidates)
    f1 = torch.stack([(g & flags).sum(0) / (g.sum(0) + flags.sum(0)).clamp_min(1) for g in given])
    return candidates[f1.argmax(0)].where(flags.sum(0) >= _FEWEST_EXAMPLES, 0.5)
