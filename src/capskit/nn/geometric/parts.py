"""Parts that carry their own frame, so that their look stays the same when an image turns."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core import settings
from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.selection import strongest
from capskit.nn.geometric import frames

_CELL = 3  # each square of so many pixels has at most one part
_BLUR = 1.0
_LEAST_GRADIENT = 0.008  # per pixel, where the full range is 1
_ACROSS, _SPACING = 11, 2.0  # of a patch's samples


class GeometricParts(nn.Module):
    """Finds points on the edges of an image, and describes the round patch about each.

    A part's pose is `(x, y, angle, log scale)`: its point in pixels from the top left corner, the
    gradient's direction in radians anticlockwise, and the scale at which it was found. Its patch
    has a radius of 10 pixels at scale 1, and is read in that frame.

    Args:
        channels: those of the images.
        features: the width of the description, and of the layers that make it.
    """

    offsets: Tensor

    def __init__(self, channels: int, features: int = 256) -> None:
        super().__init__()
        settings.require_counts(channels=channels, features=features)
        self.channels = channels
        offsets = frames.square_offsets(_ACROSS, _SPACING)
        radius = _ACROSS * _SPACING / 2
        # Counted without tensors, which have no values while a model's memory is estimated.
        steps = [(step - _ACROSS // 2) * _SPACING for step in range(_ACROSS)]
        distances = [x * x + y * y for y in steps for x in steps]
        inside = [index for index, distance in enumerate(distances) if distance < radius**2]
        self.register_buffer("offsets", offsets[inside], persistent=False)
        self.network = nn.Sequential(
            nn.Linear(channels * len(inside), features, bias=False),
            nn.BatchNorm1d(features),
            nn.ReLU(inplace=True),
            nn.Linear(features, features, bias=False),
            nn.BatchNorm1d(features),
            nn.ReLU(inplace=True),
        )

    def forward(
        self, images: Tensor, scale: float = 1.0, most: int | None = None
    ) -> tuple[Capsules, Tensor]:
        """From `(batch, channels, H, W)` in [0, 1], parts and features `(batch, part, features)`.

        Poses are `(batch, part, 4)`. Activations are 1, or 0 for the rows that pad an image with
        few edges. With `scale`, the parts are those of things so many times as large. With `most`,
        they are a random sample of that many, which is enough for training.
        """
        if images.ndim != 4 or images.shape[1] != self.channels or not images.is_floating_point():
            raise CapskitError(
                f"Expected images (batch, {self.channels}, height, width) as floats, but got "
                f"{tuple(images.shape)} of {images.dtype}."
            )
        if scale != 1:
            images = F.interpolate(images, scale_factor=1 / scale, mode="bilinear", antialias=True)
        smooth = frames.blur(images, _BLUR)
        parts = _edge_points(smooth.detach(), most)
        patches = frames.sample(smooth, parts.pose, self.offsets).flatten(2)
        features = self.network(patches.flatten(0, 1)).unflatten(0, patches.shape[:2])
        return Capsules(frames.enlarged(parts.pose, scale), parts.activation), features


def _edge_points(smooth: Tensor, most: int | None) -> Capsules:
    """The steepest point of each cell, in whichever channel is steepest there."""
    padded, width = F.pad(smooth, (1, 1, 1, 1), "replicate"), smooth.shape[3]
    right = padded[:, :, 1:-1, 2:] - padded[:, :, 1:-1, :-2]
    up = padded[:, :, :-2, 1:-1] - padded[:, :, 2:, 1:-1]
    squared_slope = right * right + up * up
    steepest, pixels = F.max_pool2d(squared_slope, _CELL, ceil_mode=True, return_indices=True)
    steepest, channel = steepest.flatten(2).max(1, keepdim=True)
    present = (steepest[:, 0] > (2 * _LEAST_GRADIENT) ** 2).to(smooth.dtype)
    order = present if most is None else present * (1 + torch.rand_like(present))
    chosen = strongest(order, most or present.shape[1])
    pixel = pixels.flatten(2).gather(1, channel)[:, 0].gather(1, chosen)
    entry = channel[:, 0].gather(1, chosen) * smooth.shape[2] * width + pixel
    up, right, present = up.flatten(1), right.flatten(1), present.gather(1, chosen)
    # Padding gets a direction too, since that of (0, 0) is not a number in ONNX.
    angle = torch.atan2(up.gather(1, entry), right.gather(1, entry) + (1 - present))
    x, y = ((each + 0.5).to(angle.dtype) for each in (pixel % width, pixel // width))
    return Capsules(torch.stack([x, y, angle, torch.zeros_like(x)], 2), present)
