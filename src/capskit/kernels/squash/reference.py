"""The definition of the squash of Sabour et al. 2017, with the lengths that it leaves."""

from torch import Tensor

from capskit.core.squash import length, squash


def squash_and_measure(pose: Tensor) -> tuple[Tensor, Tensor]:
    """`(..., dim)` to the squashed poses, and their lengths `(...)`."""
    return (squashed := squash(pose)), length(squashed)
