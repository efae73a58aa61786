"""Small pieces of annotated scenes, each enlarged or shrunk to suit one class."""

import math
from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capskit.data import store
from capskit.data.examples import Examples, as_floats
from capskit.data.objects.sizes import WORKING_SIZE, size_of_boxes
from capskit.data.scenes import NO_MARK, Scenes

WINDOW_SIDE = 80  # of the pieces of annotated scenes that a model is trained on
_PER_MARK, _FEWEST, _MOST = 4, 1500, 20_000
_ANYWHERE = 0.35  # the share of windows that are about no marked object
_OTHER_SIZE = 0.2  # and of those that show their object too small or too large to be found
_LEAST_AS_BYTES = 4  # PyTorch's resizing of bytes fails for the smallest results
_MOST_MARKS = 64  # in a window, the nearest to its middle


def region(picture: Tensor, corner: tuple[int, int], sides: tuple[int, int], zoom: float) -> Tensor:
    """The part of `(channels, H, W)` from `corner` (x, y), `sides` (width, height) large, resized.

    Gives floats `(1, channels, height * zoom, width * zoom)`, with the sides rounded.
    """
    (left, top), (width, height) = corner, sides
    piece = picture[None, :, top : top + height, left : left + width]
    size = [max(1, round(side * zoom)) for side in piece.shape[2:]]
    if min(size) < _LEAST_AS_BYTES:
        piece = as_floats(piece)
    if zoom != 1:  # bytes are resized as they are, which is faster and needs no large copy
        piece = F.interpolate(piece, size, mode="bilinear", antialias=True)
    return as_floats(piece).contiguous()


def cut_windows(
    scenes: Scenes, sizes: tuple[float, ...], converted: Callable[[Tensor], Tensor], seed: int
) -> Examples:
    """Images for training, with marks as those of `Scenes`. Every class gets as many.

    `sizes` are the usual ones by class, and `converted` gives pixels as the model takes them.
    """
    rng, channels = np.random.default_rng(seed), converted(as_floats(scenes.store[:1])).shape[1]
    members = [(scenes.labels[..., 0] == label).nonzero().tolist() for label in range(len(sizes))]
    members = [each for each in members if each]
    count = min(max(_PER_MARK * sum(map(len, members)), _FEWEST), _MOST)
    windows, labels = store.allocate((count, channels, WINDOW_SIDE, WINDOW_SIDE), torch.uint8), []
    for index in range(count):
        own = members[index % len(members)]
        scene, mark = own[rng.integers(len(own))]
        label, x, y = scenes.labels[scene, mark, :3].tolist()
        size = float(size_of_boxes(scenes.labels[scene, mark, 3:])) or sizes[int(label)]
        spread = 1.1 if rng.random() < _OTHER_SIZE else 0.2
        zoom = WORKING_SIZE / size * math.exp(rng.uniform(-spread, spread))
        if rng.random() < _ANYWHERE:
            scene = int(rng.integers(len(scenes)))
            y, x = rng.random(2) * scenes.picture(scene).shape[1:]
        window, marks = _window(scenes.picture(scene), scenes.marks(scene), (x, y), zoom, sizes)
        windows[index] = (255 * converted(window)[0]).round()
        labels.append(marks)
    labels.append(torch.full((1, 5), float(NO_MARK)))  # so that there is a column
    return Examples(windows, pad_sequence(labels, True, NO_MARK)[:-1], scenes.classes)


def _window(
    picture: Tensor,
    marks: Tensor,
    middle: tuple[float, float],
    zoom: float,
    sizes: tuple[float, ...],
) -> tuple[Tensor, Tensor]:
    """`(1, channels, side, side)`, and its marks. Points get the box of their class."""
    reach = WINDOW_SIDE / 2 / zoom
    left, top = (max(0, int(each - reach)) for each in middle)
    right = min(picture.shape[2], math.ceil(middle[0] + reach))
    bottom = min(picture.shape[1], math.ceil(middle[1] + reach))
    piece = region(picture, (left, top), (right - left, bottom - top), zoom)
    height, width = piece.shape[2:]
    zooms = torch.tensor([width / (right - left), height / (bottom - top)])
    corner = torch.tensor([left, top])
    margin = (WINDOW_SIDE / 2 - (torch.tensor(middle).float() - corner) * zooms).round()
    across, down = margin.int().tolist()
    padding = across, WINDOW_SIDE - width - across, down, WINDOW_SIDE - height - down
    centres = (marks[:, 1:3] - corner) * zooms + margin
    usual = torch.tensor(sizes)[marks[:, :1].long()]
    boxes = marks[:, 3:].where(marks[:, 3:] > 0, usual) * zooms
    distance = (centres - WINDOW_SIDE / 2).norm(dim=1)
    count = min(int((distance < 0.7 * WINDOW_SIDE).sum()), _MOST_MARKS)
    nearest = distance.argsort(stable=True)[:count]
    return F.pad(piece, padding, "replicate"), torch.cat([marks[:, :1], centres, boxes], 1)[nearest]
