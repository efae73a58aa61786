"""The definition of the margin loss (Sabour et al. 2017, equation 4)."""

from torch import Tensor


def margin_loss(
    lengths: Tensor, flags: Tensor, present: float, absent: float, absent_weight: float
) -> Tensor:
    """From `(batch, classes)` each: the sum over the classes, and its mean over the batch."""
    too_short = (present - lengths).relu().square()
    too_long = (lengths - absent).relu().square()
    return (flags * too_short + absent_weight * (1 - flags) * too_long).sum(1).mean()
