"""Drawing parts. `kernels.rendering.reference` has the shapes."""

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.squash import widen
from capskit.kernels.rendering import fused, reference
from capskit.kernels.rendering.reference import Background, Mixing, Scene
from capskit.models.autoencoders.layers.affine import invert


def scene_of(templates: Tensor, pose: Tensor, presence: Tensor, colours: Tensor) -> Scene:
    """In float32 at least: inverting a pose divides by as little as 1e-4."""
    return Scene(widen(templates), invert(widen(pose)), widen(presence), widen(colours))


stack = fused.stack


def log_likelihood(
    scene: Scene, background: Background, target: Tensor, std: float, mixing: Mixing
) -> Tensor:
    target, background = widen(target), Background(*map(widen, background))
    return fused.log_likelihood(scene, background, target, std, mixing)


def mixture_mean(
    scene: Scene, background: Background, size: tuple[int, int], mixing: Mixing
) -> Tensor:
    means, weights = reference.components(scene, Background(*map(widen, background)), size, mixing)
    return (means * weights).sum(1)


def first_templates(parts: int, planes: int, side: int) -> Tensor:
    """`(parts, planes, side, side)` in [0, 1]: orthogonal noise, so that no two start alike."""
    size = planes * side * side
    rows = torch.linalg.qr(torch.rand(2 * [max(parts, size)])).Q[:parts, :size].contiguous()
    return ((rows - rows.min()) / (rows.max() - rows.min())).reshape(parts, planes, side, side)


def first_stroke(side: int) -> Tensor:
    """`(side, side)` logits: 0 in the middle, and falling faster sideways than up and down."""
    squares = torch.linspace(-1, 1, side).square()
    return -3 * squares[:, None] - 9 * squares


def sobel(images: Tensor) -> Tensor:
    """The edges of `(batch, channel, H, W)`, from 0 to 1 in each image and channel."""
    along_x = images.new_tensor([[-1, 0, 1], [-2, 0, 2], [-1, 0, 1]])
    planes = F.pad(images.flatten(0, 1)[:, None], (1, 1, 1, 1), "reflect")
    edges = F.conv2d(planes, (along_x + along_x.T)[None, None]).flatten(1)
    edges = (edges - edges.median(1, keepdim=True).values).abs()  # so the least is 0
    return (edges / edges.amax(1, keepdim=True).clamp_min(1e-3)).view(images.shape)
