"""Scenes made from crops, in which every object's pose is known."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.data.objects.foreground import foreground

_FEATHER = 0.2  # the share of a crop's radius over which it fades into the scene
_CORNER = 0.25  # the share of a crop's side that gives a scene its texture
_LEAST_CONTRAST = 0.2  # of an object against a new background, on average
_SOLID_SHARE = 0.4  # of its crop, that a solid object covers
_SHAPES = 6  # in cluttered scenes


def paste(crops: Tensor, places: Tensor, present: Tensor, canvas: Tensor, mixed: bool) -> Tensor:
    """Draws `crops` `(scene, slot, channels, h, w)` on `canvas` `(scene, channels, H, W)`.

    `places` `(scene, slot, 5)` has each crop's x, y, angle, width and height, and `present` says
    which are drawn. On a plain background only the object is drawn. If `mixed`, half the scenes
    on the crops' own background have their objects added to each other, as ink or light is.
    """
    scenes, slots = present.shape
    crops, places = crops.flatten(0, 1), places.flatten(0, 1)
    found = foreground(crops)
    opacity = found.opacity.where(found.plain[:, None, None, None], _soft_outline(crops))
    layers = torch.cat([crops - found.background, opacity], 1)
    shrunk = (places[:, 3] < 0.6 * crops.shape[3])[:, None, None, None]
    layers = F.avg_pool2d(layers, 3, 1, 1).where(shrunk, layers)  # against aliasing
    drawn = F.grid_sample(layers, _grid(places, *canvas.shape[2:]), align_corners=False)
    drawn = drawn.unflatten(0, (scenes, slots)) * present[..., None, None, None]
    backgrounds = found.background.unflatten(0, (scenes, slots))
    familiar = (canvas - backgrounds[:, 0]).abs().mean((1, 2, 3)) < _LEAST_CONTRAST / 2
    added = found.plain.view(scenes, slots).all(1) & familiar
    added = added & (torch.rand_like(canvas[:, 0, 0, 0]) < mixed / 2)
    for slot in range(slots):
        difference, opacity = drawn[:, slot, :-1], drawn[:, slot, -1:]
        covered = canvas.lerp(difference + backgrounds[:, slot], opacity)
        canvas = (canvas + difference).where(added[:, None, None, None], covered)
    return canvas.clamp(0, 1)


def backdrop(crops: Tensor, side: int) -> Tensor:
    """`(count, channels, side, side)`: each crop's plain colour, or its corner over and over."""
    found = foreground(crops)
    plain = found.background.expand(-1, -1, side, side)
    if found.plain.all():
        return plain
    height, width = (max(2, round(_CORNER * each)) for each in crops.shape[2:])
    corner = crops.flip([axis for axis in (2, 3) if torch.rand(()) < 0.5])[:, :, :height, :width]
    places = torch.zeros(len(crops), 5, device=crops.device)
    places[:, 2] = math.tau * torch.rand_like(places[:, 2])
    places[:, 3:] = _CORNER * 24 * (1 + torch.rand_like(places[:, 3:4]))
    tiled = F.grid_sample(corner, _grid(places, side, side), "bilinear", "reflection", False)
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


def clutter(count: int, channels: int, side: int, device: torch.device) -> Tensor:
    """`(count, channels, side, side)`: clouds of any grain, with bars and ovals on them."""

    def uniform(*shape: int) -> Tensor:
        return torch.rand(count, *shape, device=device)

    def colours(*shape: int) -> Tensor:
        return uniform(1, *shape).lerp(uniform(channels, *shape), uniform(1, 1, 1))

    canvas = colours(1, 1)
    for cells in (3, 8, side // 3):
        clouds = F.interpolate(colours(cells, cells) - 0.5, side, mode="bicubic")
        canvas = canvas + clouds * uniform(1, 1, 1) ** 2
    for _ in range(_SHAPES):
        sides = torch.tensor([side, side / 3], device=device) * uniform(2) ** 2 + 1.5
        places = torch.cat([side * uniform(2), math.tau * uniform(1), sides], 1)
        grid = _grid(places, side, side)
        radius = grid.abs().amax(3).lerp(grid.square().sum(3).sqrt(), uniform(1, 1).round())
        opacity = ((1 - radius) * sides.amin(1)[:, None, None] / 2 + 0.5).clamp(0, 1)
        canvas = canvas.lerp(colours(1, 1), (opacity * uniform(1, 1))[:, None])
    return canvas.clamp(0, 1)


def _grid(places: Tensor, height: int, width: int) -> Tensor:
    """`(count, H, W, 2)`: where each pixel lies in a crop that runs from -1 to 1."""
    x, y, angle, across, down = places[:, :, None, None].unbind(1)
    right = torch.arange(width, device=places.device) + 0.5 - x
    below = torch.arange(height, device=places.device)[:, None] + 0.5 - y
    cos, sin = 2 * angle.cos(), 2 * angle.sin()
    first = cos / across * right - sin / across * below
    return torch.stack([first, sin / down * right + cos / down * below], 3)


def _soft_outline(crops: Tensor) -> Tensor:
    """`(H, W)`. It is nearly round, as corners would give a crop's angle away."""
    down, across = (
        ((2 * torch.arange(side, device=crops.device) + 1) / side - 1).abs()
        for side in crops.shape[2:]
    )
    radius = (down[:, None] ** 2.5 + across**2.5) ** 0.4
    return ((1.05 - radius) / _FEATHER).clamp(0, 1)
