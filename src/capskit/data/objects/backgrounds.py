"""Pictures without objects, from which a detector learns what to pass over."""

import math
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image
from torch import Tensor

from capskit.data.examples import as_floats
from capskit.data.objects.pasting import grid_of
from capskit.data.objects.windows import region

_PHOTOS = Path(__file__).with_name("photos")
_TILE, _TILES = 96, 192  # the side of the pieces that are cut from pictures; how many of each set
_LONGEST = 1024  # pixels. A user's picture is shrunk to that
_MOST_WHOLE = 50  # of the user's pictures, that are kept to make whole scenes
_SHAPES = 4


def shrunk(picture: Tensor) -> Tensor:
    """A user's `(channels, H, W)` as floats `(1, channels, h, w)` of a moderate size."""
    height, width = picture.shape[1:]
    return region(picture, (0, 0), (width, height), min(1, _LONGEST / max(height, width)))


class Backgrounds:
    """The photos that come with capskit, and as much again of the user's `own`, if there are any.

    Those are floats `(1, channels, H, W)`, as the model takes them.
    """

    def __init__(self, channels: int, own: Iterable[Tensor] = ()) -> None:
        self.photos = [_opened(path, channels) for path in sorted(_PHOTOS.glob("*.jpg"))]
        users = [(255 * each[0]).round().byte() for each in own]
        self.tiles = torch.cat([_tiles_of(each) for each in (self.photos, users) if each])
        self.photos += users[:: len(users) // _MOST_WHOLE + 1]

    def whole(self, index: int, side: int) -> Tensor:
        """`(1, channels, side, side)`: each of the `photos` in turn, squeezed into a square."""
        picture = as_floats(self.photos[index % len(self.photos)][None])
        return F.interpolate(picture, side, mode="bilinear", antialias=True)

    def clutter(self, count: int, size: tuple[int, int], device: torch.device) -> Tensor:
        """`(count, channels, *size)`: random pieces with things on them. Half are recoloured."""
        if not count:
            return torch.empty(0, self.tiles.shape[1], *size, device=device)
        # Each serves four times, as making them takes much longer than mirroring them.
        some = _with_things(self._pieces(math.ceil(count / 4), size, device))
        others = _recoloured(torch.cat([some.flip(2), some.flip(3)]))
        return torch.cat([some, others, some.flip(2, 3)])[:count]

    def _pieces(self, count: int, size: tuple[int, int], device: torch.device) -> Tensor:
        """At any angle."""
        self.tiles = self.tiles.to(device)
        tiles = self.tiles[torch.randint(len(self.tiles), (count,), device=device)]
        uniform = torch.rand(count, 5, device=device)
        centre = max(size) * uniform[:, :2]
        sides = _TILE * (0.8 + uniform[:, 3:] ** 2)
        places = torch.cat([centre, math.tau * uniform[:, 2:3], sides], 1)
        return F.grid_sample(tiles, grid_of(places, *size), "bilinear", "reflection", False)


def _with_things(canvas: Tensor) -> Tensor:
    """Bars, ovals and sheets, which are plain or have another of the pieces printed on them."""
    prints, (count, _, *size) = _recoloured(canvas), canvas.shape
    for shape in range(_SHAPES):
        uniform = torch.rand(count, 8, device=canvas.device)
        sides = max(size) * uniform[:, 3:5] ** (2 if shape else 1) + 1.5
        places = torch.cat([max(size) * uniform[:, :2], math.tau * uniform[:, 2:3], sides], 1)
        across, down = grid_of(places, *size).abs().unbind(3)
        is_oval, strength, printed = uniform[:, 5:, None, None].unbind(1)
        radius = across.hypot(down).where(is_oval < 0.4, across.maximum(down))
        opacity = ((1 - radius) * sides.amin(1)[:, None, None] / 2 + 0.5).clamp(0, 1)
        opacity = opacity * (2 * strength - 0.3).clamp(0, 1)
        surface = _colours(canvas).lerp(prints.roll(shape + 1, 0), printed[:, None] ** 3)
        canvas = canvas.lerp(surface, opacity[:, None])
    return canvas


def _opened(path: Path, channels: int) -> Tensor:
    with Image.open(path) as image:
        pixels = np.atleast_3d(np.array(image.convert("RGB" if channels == 3 else "L")))
    return torch.from_numpy(pixels).permute(2, 0, 1).expand(channels, -1, -1)


def _tiles_of(pictures: list[Tensor]) -> Tensor:
    """Floats `(count, channels, side, side)`, from a whole picture down to its finest detail."""
    rng, tiles = np.random.default_rng(0), []
    for index in range(max(_TILES, len(pictures))):
        picture = pictures[index % len(pictures)]
        height, width = picture.shape[1:]
        most = min(height, width)
        side = round(most * min(1, 0.7 * _TILE / most) ** rng.random())
        left, top = (int(rng.integers(each - side + 1)) for each in (width, height))
        tiles.append(region(picture, (left, top), (side, side), _TILE / side))
    return as_floats(torch.cat(tiles))


def _colours(like: Tensor) -> Tensor:
    """`(count, channels, 1, 1)`, more often grey than vivid."""
    grey, saturation = torch.rand(2, len(like), 1, 1, 1, device=like.device)
    return grey.sqrt().lerp(torch.rand_like(like[:, :, :1, :1]), saturation**2)


def _recoloured(pieces: Tensor) -> Tensor:
    """Each varies about a random colour, with a random contrast that may be reversed."""
    gain = 2 * torch.randn_like(pieces[:, :1, :1, :1]) + 0.5 * torch.randn_like(_colours(pieces))
    variation = pieces - pieces.mean((2, 3), keepdim=True)
    return (_colours(pieces) + gain * variation).clamp(0, 1)
