"""The first stage of Kosiorek et al. 2019: an image as templates, each with a pose."""

import math
from typing import Annotated, Literal, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from capskit.core.settings import Count, NonNegative, checked
from capskit.core.squash import widen
from capskit.kernels.rendering.reference import Background, Mixing, Scene, log_normaliser
from capskit.models.autoencoders.layers import rendering
from capskit.models.autoencoders.layers.affine import gentle, to_pose
from capskit.models.autoencoders.layers.part_encoder import EncoderConfig, PartEncoder
from capskit.models.autoencoders.layers.presence import noisy

_LARGEST_ALPHA = 10  # its exponential is a weight, which must not overflow


@checked
class PartConfig:
    encoder: EncoderConfig = EncoderConfig()
    parts: Count = 24
    template_side: Annotated[int, Field(ge=2, le=64)] = 11
    special_features: Count = 8
    # "strokes" starts with bright strokes all over a dark canvas, whose poses move gently.
    start: Literal["strokes", "noise"] = "strokes"
    part_noise: NonNegative = 2.0  # added to presence logits in training, uniform within this
    mixing: Mixing = "footprint"
    pixel_std: Annotated[float, Field(ge=0.1)] = 0.3
    target: Literal["pixels", "sobel"] = "pixels"


class PartCapsules(NamedTuple):
    pose: Tensor  # (batch, part, 6)
    presence: Tensor  # (batch, part)
    special: Tensor  # (batch, part, special features)


class PartAutoencoder(nn.Module):
    def __init__(self, config: PartConfig, shape: tuple[int, int, int]) -> None:
        super().__init__()
        self.config, self.size, channels, side = config, shape[1:], shape[0], config.template_side
        self.encoder = PartEncoder(config.encoder, shape, config.parts, 7 + config.special_features)
        self.template_logits = nn.Parameter(rendering.first_templates(config.parts, channels, side))
        self.alpha = nn.Parameter(torch.zeros(config.parts, 1, side, side))
        self.colour = nn.Sequential(
            nn.Linear(config.special_features, 32), nn.ReLU(), nn.Linear(32, channels), nn.Sigmoid()
        )
        self.background = nn.Parameter(torch.zeros(channels))
        self.background_weight = nn.Parameter(torch.zeros(()))
        if config.start == "strokes":
            self.encoder.scatter()
            with torch.no_grad():
                self.alpha.copy_(rendering.first_stroke(side))
                self.template_logits.add_(2)
                self.colour.get_parameter("2.bias").fill_(2)
                self.background.fill_(-3)

    def forward(self, images: Tensor) -> PartCapsules:
        config = self.config
        raw, logit, special = self.encoder(images).split([6, 1, config.special_features], 2)
        raw = gentle(widen(raw)) if config.start == "strokes" else widen(raw)
        logit = noisy(logit[..., 0], config.part_noise * self.training)
        return PartCapsules(to_pose(raw), logit.sigmoid(), special)

    def coloured_templates(self, parts: PartCapsules) -> Tensor:
        """`(batch, part, channel, side, side)`."""
        return self.template_logits.sigmoid() * self.colour(parts.special)[..., None, None]

    def target(self, images: Tensor) -> Tensor:
        return rendering.sobel(images) if self.config.target == "sobel" else images

    def loss(self, parts: PartCapsules, images: Tensor) -> Tensor:
        """By how many nats an image's log likelihood falls short of a perfect reconstruction's."""
        std, mixing = self.config.pixel_std, self.config.mixing
        found = rendering.log_likelihood(*self.scene(parts), self.target(images), std, mixing)
        return -found.mean() - math.prod(images.shape[1:]) * log_normaliser(std)

    def reconstruct(self, parts: PartCapsules) -> Tensor:
        """`(batch, *shape)`: the mean of each pixel's mixture."""
        return rendering.mixture_mean(*self.scene(parts), self.size, self.config.mixing)

    def scene(self, parts: PartCapsules) -> tuple[Scene, Background]:
        footprint = self.config.mixing == "footprint"
        alpha = F.softplus(self.alpha) if footprint else self.alpha.clamp(max=_LARGEST_ALPHA)
        templates = torch.cat([self.template_logits.sigmoid(), alpha], 1)
        return (
            rendering.scene_of(templates, parts.pose, parts.presence, self.colour(parts.special)),
            Background(self.background.sigmoid(), F.softplus(self.background_weight)),
        )
