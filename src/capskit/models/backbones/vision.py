"""A pretrained vision network, as a map from images to features."""

import contextlib
import copy
import inspect
import json
import logging
import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor, nn

from capskit.core.resizing import resized_by_area
from capskit.kernels.flops import flops_of
from capskit.models.backbones import hub
from capskit.nn.convolution import laid_out_for_convolution

log = logging.getLogger(__name__)

_SIDES = (224, 192, 160, 128, 96, 64, 32)
_IMAGENET = {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]}


class Backbone(nn.Module):
    """Images in [0, 1] to a feature map. Transformers' tokens are laid out on their grid."""

    def __init__(self, architecture: str) -> None:
        super().__init__()
        self.facts = json.loads(architecture)
        self.network = hub.built(self.facts["network"])
        self.accepted = set(inspect.signature(self.network.forward).parameters)

    def forward(self, images: Tensor, side: int, grid: int = 1) -> Tensor:
        """`(batch, 1 or 3, H, W)` to `(batch, width, grid, grid)`."""
        mean, std = (images.new_tensor(self.facts[key]).view(-1, 1, 1) for key in ("mean", "std"))
        images = F.interpolate(images, (side, side), mode="bicubic", antialias=True)
        images = images.flip(1) if self.facts.get("blue_first") else images
        images = laid_out_for_convolution((images - mean) / std)
        options = self._options(images)
        output = self.network(pixel_values=images, output_hidden_states=True, **options)
        last, stages = output.last_hidden_state, output.hidden_states or ()
        if last.ndim == 4:
            if last.shape[3] == self.facts.get("width") != last.shape[1]:  # its channels come last
                last, *stages = (each.movedim(-1, 1) for each in (last, *stages))
            # The last stage is fitted to the old classes; the one before carries over better.
            finer = [each for each in stages if each.ndim == 4 and each.shape[2:] > last.shape[2:]]
            maps = [*finer[-1:], last]
        else:
            # Any other tokens come first. The very first sums up the image.
            count = math.isqrt(last.shape[1] - self.facts.get("registers", 0))
            patches = last[:, -(count**2) :].mT.unflatten(2, (count, count))
            maps = [patches if count**2 == last.shape[1] else patches + last[:, 0, :, None, None]]
        return torch.cat([resized_by_area(each, (grid, grid)) for each in maps], 1)

    def _options(self, images: Tensor) -> dict[str, Any]:
        options: dict[str, Any] = {"interpolate_pos_encoding": True}
        if "noise" in self.accepted:  # a masked autoencoder sorts its patches by this
            patches = (images.shape[2] // self.network.config.patch_size) ** 2
            options["noise"] = torch.arange(patches).to(images).expand(images.shape[0], -1)
        return {name: value for name, value in options.items() if name in self.accepted}


def facts_of(name: str) -> dict[str, Any]:
    """The network's config, the layout of its features, and how it wants its pixels."""
    network = hub.config_of(name)
    if "mask_ratio" in network:
        network["mask_ratio"] = 0.0
    config = hub.parsed(network)
    width = getattr(config, "num_features", None) or getattr(config, "hidden_size", None)
    layout = {"width": width, "registers": getattr(config, "num_register_tokens", 0)}
    return {"network": network, **layout, **_declared_pixels(name, network)}


def _declared_pixels(name: str, network: dict[str, Any]) -> dict[str, Any]:
    if "mean" in (declared := network.get("pretrained_cfg") or {}):  # as timm's models have it
        return {"mean": declared["mean"], "std": declared["std"]}
    try:
        processor = hub.library().AutoImageProcessor.from_pretrained(
            name, trust_remote_code=False, use_fast=False
        )
    except OSError:
        log.warning("%s does not say how to scale its pixels, so ImageNet's scale is used.", name)
        return _IMAGENET
    # Processors differ in their settings and defaults, so see what this one does to plain colours.
    pictures = [Image.new("RGB", (64, 64), colour) for colour in ("black", "white", "red")]
    pixels = np.asarray(processor(pictures)["pixel_values"], float)
    black, white, red = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2]
    return {
        "mean": (black / (black - white)).round(6).tolist(),
        "std": (1 / (white - black)).round(6).tolist(),
        "blue_first": bool((red - black).argmax() == 2),
    }


@torch.no_grad()
def largest_side_within(backbone: Backbone, gigaflops: float) -> int:
    """That at which an image takes no more arithmetic, of the sizes that the network takes.

    One size is counted, and the rest are scaled by area.
    """
    own = backbone.facts["network"].get("image_size")
    sides = sorted({*_SIDES, *([own] if isinstance(own, int) else [])})
    side = _first_taken(backbone, sorted(sides, key=lambda each: abs(each - _SIDES[0])))
    flops = flops_of(lambda: backbone(torch.zeros(1, 3, 8, 8), side))
    fitting = [each for each in _SIDES if flops * (each / side) ** 2 <= 1e9 * gigaflops]
    return _first_taken(backbone, [*fitting, *sides])


def _first_taken(backbone: Backbone, sides: list[int]) -> int:
    """Some networks need room for their windows, or take just one size."""
    for side in sides[:-1]:
        with contextlib.suppress(RuntimeError, ValueError):
            # A copy, since Swin shrinks its windows for good when it meets a small image.
            copy.deepcopy(backbone)(torch.zeros(1, 3, 8, 8), side)
            return side
    return sides[-1]
