"""Scenes made from crops, in which every object's pose is known."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.data.objects.foreground import foreground

_FEATHER = 0.2  # the share of a crop's radius over which it fades into the scene, at most
_CORNER = 0.25  # the share of a crop's side that gives a scene its texture
_LEAST_CONTRAST = 0.2  # of an object against a new background, on average
_SOLID_SHARE = 0.4  # of its crop, that a solid object covers


def paste(
    crops: Tensor, chosen: Tensor, places: Tensor, present: Tensor, canvas: Tensor, mixed: bool
) -> Tensor:
    """Draws some of `crops` `(count, channels, h, w)` on `canvas` `(scene, channels, H, W)`.

    `chosen` `(scene, slot)` has their indices, `places` `(scene, slot, 5)` their x, y, angle, width
    and height, and `present` says which are drawn. On a plain background only the object is drawn.
    If `mixed`, half the scenes on the crops' own background have their objects added to each
    other, as ink or light is.
    """
    found = foreground(crops)
    opacity = found.opacity.where(found.plain[:, None, None, None], _soft_outlines(crops))
    layers = torch.cat([crops - found.background, opacity], 1)
    # Against aliasing, where a crop is shrunk. Pooling is several times as fast in this layout.
    blurred = F.avg_pool2d(layers.contiguous(memory_format=torch.channels_last), 3, 1, 1)
    layers = torch.cat([layers, blurred])
    rows = chosen + len(crops) * (places[..., 3] < 0.6 * crops.shape[3])
    backgrounds = found.background[chosen]
    familiar = (canvas - backgrounds[:, 0]).abs().mean((1, 2, 3)) < _LEAST_CONTRAST / 2
    added = found.plain[chosen].all(1) & familiar
    added = added & (torch.rand_like(canvas[:, 0, 0, 0]) < mixed / 2)
    canvas = canvas.clone(memory_format=torch.contiguous_format)
    for slot in range(present.shape[1]):
        scenes = present[:, slot].nonzero()[:, 0]
        grid = grid_of(places[scenes, slot], *canvas.shape[2:])
        drawn = F.grid_sample(layers[rows[scenes, slot]], grid, align_corners=False)
        difference, opacity, below = drawn[:, :-1], drawn[:, -1:], canvas[scenes]
        covered = below.lerp(difference + backgrounds[scenes, slot], opacity)
        canvas[scenes] = (below + difference).where(added[scenes, None, None, None], covered)
    return canvas.clamp(0, 1)


def partly_covered(images: Tensor, covers: Tensor, share: float) -> Tensor:
    """Up to half of that `share` of `(count, channels, H, W)` lies under a straight edge."""
    bearing, distance, luck = torch.rand(3, len(images), 1, 1, 1, device=images.device)
    down, across = (torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:])
    beyond = across * (math.tau * bearing).cos() + down[:, None] * (math.tau * bearing).sin()
    return images.lerp(covers, (30 * (beyond - 0.8 * distance)).clamp(0, 1) * (luck < share))


def patched(images: Tensor, covers: Tensor, share: float) -> Tensor:
    """That `share` of `(count, channels, H, W)` has a rectangle of `covers` near its middle.

    A model then cannot know a crop by its most striking part alone.
    """
    x, y, width, height, luck = torch.rand(5, len(images), 1, 1, 1, device=images.device)
    down, across = (torch.linspace(-1, 1, side, device=images.device) for side in images.shape[2:])
    columns = (across - 0.6 * (x - 0.5)).abs() < 0.2 + 0.4 * width
    rows = (down[:, None] - 0.6 * (y - 0.5)).abs() < 0.2 + 0.4 * height
    return covers.where(columns & rows & (luck < share), images)


def backdrop(crops: Tensor, size: tuple[int, int]) -> Tensor:
    """`(count, channels, *size)`: each crop's plain colour, or its corner over and over."""
    found = foreground(crops)
    plain = found.background.expand(-1, -1, *size)
    if found.plain.all():
        return plain
    height, width = (max(2, round(_CORNER * each)) for each in crops.shape[2:])
    corner = crops.flip([axis for axis in (2, 3) if torch.rand(()) < 0.5])[:, :, :height, :width]
    places = torch.zeros(len(crops), 5, device=crops.device)
    places[:, 2] = math.tau * torch.rand_like(places[:, 2])
    places[:, 3:] = _CORNER * 24 * (1 + torch.rand_like(places[:, 3:4]))
    tiled = F.grid_sample(corner, grid_of(places, *size), "bilinear", "reflection", False)
    return plain.where(found.plain[:, None, None, None], tiled)


def other_colours(crops: Tensor, canvas: Tensor) -> Tensor:
    """Most of `canvas` in random plain colours, against which each crop's object stands out."""
    found, (count, channels) = foreground(crops), crops.shape[:2]
    grey, colour, saturation = (
        torch.rand(count, each, 1, 1).to(crops) for each in (1, channels, 1)
    )
    colour, solid = grey.lerp(colour, saturation), found.opacity > 0.9
    contrast = ((crops - colour).abs().amax(1, keepdim=True) * solid).sum((2, 3), keepdim=True)
    area = solid.sum((2, 3), keepdim=True)
    # For a thin stroke, another background is little more than another contrast.
    worthwhile = torch.rand_like(grey) < area / (_SOLID_SHARE * math.prod(crops.shape[2:]))
    return colour.where(worthwhile & (contrast > _LEAST_CONTRAST * area), canvas)


def grid_of(places: Tensor, height: int, width: int) -> Tensor:
    """`(count, H, W, 2)`: where each pixel lies in a crop that runs from -1 to 1."""
    x, y, angle, across, down = places[:, :, None].unbind(1)
    right = torch.arange(width, device=places.device) + 0.5 - x
    below = torch.arange(height, device=places.device) + 0.5 - y
    cos, sin = 2 * angle.cos(), 2 * angle.sin()
    along_rows = torch.stack([cos / across * right, sin / down * right], 2)
    along_columns = torch.stack([-sin / across * below, cos / down * below], 2)
    grid = along_rows.flatten(1)[:, None] + along_columns.repeat(1, 1, width)
    return grid.unflatten(2, (-1, 2))


def _soft_outlines(crops: Tensor) -> Tensor:
    """`(count, 1, H, W)`, from nearly round to nearly the whole crop.

    A crop's corners may show its object, or only a background that would give its angle away.
    """
    down, across = (
        ((2 * torch.arange(side, device=crops.device) + 1) / side - 1).abs()
        for side in crops.shape[2:]
    )
    squareness = (1.5 * torch.rand_like(crops[:, :1, :1, :1])).clamp(max=1)
    radius = ((down[:, None] ** 2.5 + across**2.5) ** 0.4).lerp(
        down[:, None].maximum(across), squareness
    )
    feather = _FEATHER * (1 - 0.75 * squareness)
    return ((1 + feather / 4 - radius) / feather - 0.5 * squareness).clamp(0, 1)
