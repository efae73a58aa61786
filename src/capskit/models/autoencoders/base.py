"""What the report can ask of a model that draws images from parts."""

from typing import ClassVar, Literal, NamedTuple

import torch
from torch import Tensor

from capskit.kernels.rendering.reference import Background, Mixing, Scene
from capskit.models.autoencoders.layers import rendering
from capskit.models.base import Control, Model

Slow = Literal["auto", "always", "never"]


class Drawing(NamedTuple):
    """A batch of images as parts."""

    images: Tensor  # what the parts are to explain
    scene: Scene
    mixing: Mixing | Literal["sum"]
    background: Background
    owners: Tensor | None  # (batch, part)

    def draw(self, shown: Tensor | None = None, tints: Tensor | None = None) -> Tensor:
        """Images, of the parts that bool `shown` `(batch, part)` names.

        `tints` `(batch, part, 3)` gives each a colour, on black.
        """
        scene, background, channels = self.scene, self.background, self.images.shape[1]
        if shown is not None:
            scene = scene._replace(presence=scene.presence * shown)
        if tints is not None:
            grey = scene.templates[:, :channels].mean(1, keepdim=True).expand(-1, 3, -1, -1)
            scene = scene._replace(
                templates=torch.cat([grey, scene.templates[:, channels:]], 1),
                colours=scene.colours.mean(2, keepdim=True) * tints,
            )
            background = background._replace(mean=torch.zeros(3))
        size = self.images.shape[2], self.images.shape[3]
        if self.mixing == "sum":
            return rendering.stack(scene, size).clamp(max=1)
        return rendering.mixture_mean(scene, background, size, self.mixing)


class PartModel(Model):
    controls: ClassVar[tuple[Control, ...]] = ()
    report_sections: ClassVar[tuple[str, ...]] = ("templates", "parts", "objects")

    def drawing(self, x: Tensor) -> Drawing:
        raise NotImplementedError

    def template_pictures(self) -> Tensor:
        """`(part, channel, side, side)`: each template as it shows in an image."""
        raise NotImplementedError


class GenerativeModel(PartModel):
    report_sections = ("templates", "parts", "inference", "prior")

    def sample(self, count: int) -> Tensor:
        raise NotImplementedError

    def reconstruct(self, images: Tensor, slow: Slow = "auto") -> Tensor:
        raise NotImplementedError
