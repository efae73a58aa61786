"""Random changes of light, as between one photo of a thing and another."""

import math

import torch
from torch import Tensor

_DIM_SHARE, _SHADOW_SHARE, _GREY_SHARE = 0.6, 0.3, 0.2


def relit(images: Tensor) -> Tensor:
    """`(count, channels, H, W)` with another exposure and tint, and some with a shadow's edge."""
    count, channels, height, width = images.shape

    def uniform(depth: int = 1) -> Tensor:
        return torch.rand(count, depth, 1, 1, device=images.device)

    across = torch.linspace(-0.5, 0.5, width, device=images.device)
    down = torch.linspace(-0.5, 0.5, height, device=images.device)[:, None]
    bearing, sharpness = math.tau * uniform(), 40 * uniform() ** 2
    beyond = across * bearing.cos() + down * bearing.sin() + 0.6 * (uniform() - 0.5)
    depth = 0.7 * uniform() * (uniform() < _SHADOW_SHARE)
    shadow = 1 - depth * (sharpness * beyond).sigmoid()
    exposure = torch.where(uniform() < _DIM_SHARE, -1.3, 0.8) * uniform() ** 2
    light = (exposure + 0.2 * (uniform(channels) - 0.5)).exp()
    haze = 0.35 * uniform() ** 3
    return ((images * (1 - haze) + haze) * (light * shadow)).clamp(0, 1)


def partly_grey(images: Tensor) -> Tensor:
    """Some show one channel alone, so that shapes are learned also where colours would do."""
    count, channels = images.shape[:2]
    chosen = torch.randint(channels, (count,), device=images.device)
    grey = images[torch.arange(count), chosen][:, None]
    return grey.where(torch.rand_like(grey[..., :1, :1]) < _GREY_SHARE, images)
