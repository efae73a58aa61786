"""The definition of the M-step's end: a diagonal Gaussian from the sums of a clustering step."""

from typing import NamedTuple

from torch import Tensor

LEAST_MASS = 1e-7  # a parent with no children has the mean and the variance 0


class Gaussians(NamedTuple):
    mass: Tensor  # (row, parent)
    mean: Tensor  # (row, parent, dim)
    precision: Tensor  # (row, parent, dim)
    log_sigma: Tensor  # (row, parent), summed over the entries


def of_moments(mass: Tensor, mean: Tensor, variance: Tensor, floor: float) -> Gaussians:
    spread = variance + floor
    return Gaussians(mass, mean, spread.reciprocal(), 0.5 * spread.log().sum(2))


def fit(sums: Tensor, centre: Tensor, floor: float) -> Gaussians:
    """`sums` is what `clustering.reference.step` gives about `centre`, `(row, parent, dim)`."""
    mass, first, second = sums.split([1, *[centre.shape[2]] * 2], 2)
    divisor = mass.clamp_min(LEAST_MASS)
    shift, filled = first / divisor, mass / divisor  # filled is 1 but for no mass
    away = shift - (1 - filled) * centre
    variance = second / divisor - away * (2 * shift - filled * away)
    return of_moments(mass[..., 0], filled * centre + shift, variance.clamp_min(0), floor)
