"""The definition of drawing templates on a canvas, as in Kosiorek et al. 2019.

Templates are `(part, plane, rows, columns)`, presences `(batch, part)` and colours `(batch, part,
channel)`. `inverse` is `(batch, part, 2, 3)`, and maps the canvas to a template: both run from -1
to 1 between the centres of their corner pixels, with x first.
"""

import math
from typing import Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.precision import without_autocast

# A part's weight is its presence times exp(alpha), which is 1 outside its template; or times alpha
# itself, which is 0 there.
Mixing = Literal["everywhere", "footprint"]


class Scene(NamedTuple):
    templates: Tensor  # a plane per channel and, for a mixture, alpha as the last
    inverse: Tensor
    presence: Tensor
    colours: Tensor


class Background(NamedTuple):
    mean: Tensor  # (channel,)
    logit: Tensor  # ()


def warp(templates: Tensor, inverse: Tensor, size: tuple[int, int]) -> Tensor:
    """`(batch, part, plane, *size)`: bilinear samples, and zero outside the template."""
    batch, parts = inverse.shape[:2]
    if not batch:  # affine_grid refuses an empty batch
        return templates.new_zeros(0, parts, templates.shape[1], *size)
    with without_autocast(inverse):  # in bfloat16, the grid would be off by a tenth of a pixel
        grid = F.affine_grid(inverse.flatten(0, 1), [batch * parts, 1, *size], align_corners=True)
    layers = F.grid_sample(templates.repeat(batch, 1, 1, 1), grid, align_corners=True)
    return layers.unflatten(0, (batch, parts))


def stack(scene: Scene, size: tuple[int, int]) -> Tensor:
    """`(batch, channel, *size)`: the sum of the coloured parts, each times its presence."""
    layers = warp(scene.templates, scene.inverse, size)
    return (layers * (scene.presence[..., None] * scene.colours)[..., None, None]).sum(1)


def components(
    scene: Scene, background: Background, size: tuple[int, int], mixing: Mixing
) -> tuple[Tensor, Tensor]:
    """Each pixel's means `(batch, 1 + part, channel, *size)`, and weights with one channel."""
    layers = warp(scene.templates, scene.inverse, size)
    means, alpha = layers[:, :, :-1] * scene.colours[..., None, None], layers[:, :, -1:]
    alpha = alpha if mixing == "footprint" else alpha.exp()
    weights = scene.presence[..., None, None, None] * alpha
    means = torch.cat([background.mean[:, None, None].expand_as(means[:, :1]), means], 1)
    weights = torch.cat([background.logit.exp().expand_as(weights[:, :1]), weights], 1)
    return means, weights / weights.sum(1, keepdim=True)


def log_likelihood(
    scene: Scene, background: Background, target: Tensor, std: float, mixing: Mixing
) -> Tensor:
    """`(batch,)`: of `target` `(batch, channel, H, W)`, with a mixture of Gaussians for each value.

    Values lie in [0, 1] and `std` is at least 0.1, so no density underflows.
    """
    means, weights = components(scene, background, (target.shape[2], target.shape[3]), mixing)
    densities = (-0.5 / std**2 * (target[:, None] - means).square()).exp()
    return ((weights * densities).sum(1).log() - log_normaliser(std)).sum((1, 2, 3))


def log_normaliser(std: float) -> float:
    return math.log(std * math.sqrt(2 * math.pi))
