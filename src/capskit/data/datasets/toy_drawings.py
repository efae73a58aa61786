"""Generated drawings of faces and other things, as upright crops and as scenes.

A thing is a list of shapes in a frame that runs from -1 to 1, rightwards and downwards.
"""

import colorsys
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from capskit.data.examples import Examples, Splits

SIDE = 48
_RADIUS = 21  # pixels, of a thing at scale 1
_FINENESS = 3  # shapes are drawn so many times as large, and shrunk
_SIZES = {"train": 200, "test": 50}  # of each class
_DARK, _LIGHT = (35, 32, 45), (250, 248, 240)

Colour = tuple[int, ...]
Random = np.random.Generator


class Shape(NamedTuple):
    corners: np.ndarray  # (corner, 2)
    colour: Colour


def _oval(x: float, y: float, across: float, down: float, colour: Colour) -> Shape:
    turns = np.linspace(0, math.tau, 32, endpoint=False)
    return Shape(np.stack([x + across * np.cos(turns), y + down * np.sin(turns)], 1), colour)


def _polygon(colour: Colour, *corners: tuple[float, float]) -> Shape:
    return Shape(np.array(corners), colour)


def _box(x: float, y: float, across: float, down: float, colour: Colour) -> Shape:
    return Shape(np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (across, down) + (x, y), colour)


def _turned(shape: Shape, angle: float) -> Shape:
    """Anticlockwise about the origin, by `angle` in radians."""
    cos, sin = math.cos(angle), math.sin(angle)
    return Shape(shape.corners @ np.array([[cos, -sin], [sin, cos]]), shape.colour)


def _colour(rng: Random, lightness: float = 0.65) -> Colour:
    """Of any hue, so that no class can be told by its colour."""
    shares = colorsys.hls_to_rgb(rng.random(), lightness + rng.uniform(-0.06, 0.06), 0.7)
    return tuple(round(255 * each) for each in shares)


def _face(rng: Random, scrambled: bool = False) -> list[Shape]:
    """If `scrambled`, the eyes, the nose and the mouth are the same, but out of place."""
    head = _oval(0, 0, rng.uniform(0.85, 0.97), 1, _colour(rng))
    apart, eye, wide = rng.uniform(0.32, 0.42), rng.uniform(0.15, 0.2), rng.uniform(0.3, 0.42)
    an_eye = [_oval(0, 0, 1.2 * eye, eye, _LIGHT), _oval(0, 0, 0.6 * eye, 0.6 * eye, _DARK)]
    nose = [_polygon(_colour(rng, 0.35), (0, -0.18), (0.14, 0.14), (-0.14, 0.14))]
    lip = _oval(0, -0.1, wide, rng.uniform(0.18, 0.28), _DARK)
    mouth = [Shape(lip.corners[:17], lip.colour)]
    places = np.array([[-apart, -0.33], [apart, -0.33], [0, 0.07], [0, 0.55]])
    places = (_other_places(places, rng) if scrambled else places) + rng.normal(0, 0.02, (4, 2))
    features = zip((an_eye, an_eye, nose, mouth), places, strict=True)
    return [head] + [
        Shape(shape.corners + place, shape.colour) for shapes, place in features for shape in shapes
    ]


def _other_places(usual: np.ndarray, rng: Random) -> np.ndarray:
    """`(4, 2)`: within the head, clear of each other, and far from where each belongs."""
    while True:
        places = rng.uniform(-0.6, 0.6, usual.shape)
        gaps = np.linalg.norm(places[:, None] - places, axis=2) + np.eye(len(places))
        moved = np.linalg.norm(places[:, None] - usual, axis=2)
        # The eyes are alike, so neither may take the other's place.
        least_move = min(moved.diagonal().min(), moved[0, 1], moved[1, 0])
        if np.linalg.norm(places, axis=1).max() < 0.6 and gaps.min() > 0.5 and least_move > 0.35:
            return places


def _clock(rng: Random) -> list[Shape]:
    """An alarm clock, whose bells say which way is up."""
    case = _colour(rng, 0.45)
    bells = [_oval(0.55 * side, -0.7, 0.3, 0.28, case) for side in (-1, 1)]
    hands = [
        _turned(_box(0, -length / 2, 0.06, length / 2, _DARK), rng.uniform(0, math.tau))
        for length in (0.38, 0.56)
    ]
    dial = [_oval(0, 0, 0.86, 0.86, case), _oval(0, 0, 0.68, 0.68, _LIGHT), *hands]
    return bells + [Shape(shape.corners + np.array([0, 0.13]), shape.colour) for shape in dial]


def _house(rng: Random) -> list[Shape]:
    wide, eaves, side = rng.uniform(0.62, 0.78), rng.uniform(-0.25, -0.05), rng.choice([-1, 1])
    return [
        _box(0, (0.9 + eaves) / 2, wide, (0.9 - eaves) / 2, _colour(rng)),
        _polygon(_colour(rng, 0.4), (0, -0.95), (wide + 0.2, eaves), (-wide - 0.2, eaves)),
        _box(0.3 * side, 0.55, 0.17, 0.35, _DARK),
        _box(-0.3 * side, 0.3, 0.18, 0.18, _LIGHT),
    ]


def _fish(rng: Random) -> list[Shape]:
    fins, depth = _colour(rng, 0.42), rng.uniform(0.4, 0.55)
    return [
        _polygon(fins, (-0.35, 0), (-1, -0.48), (-1, 0.48)),
        _polygon(fins, (-0.2, -depth - 0.25), (0.5, -0.3), (-0.1, -0.2)),
        _oval(0.25, 0, 0.75, depth, _colour(rng, 0.58)),
        _oval(0.58, -0.1, 0.17, 0.17, _LIGHT),
        _oval(0.6, -0.1, 0.09, 0.09, _DARK),
    ]


def _flower(rng: Random) -> list[Shape]:
    """It looks the same at five angles."""
    petal = _oval(0, -0.58, rng.uniform(0.26, 0.34), 0.42, _colour(rng, 0.58))
    petals = [_turned(petal, step * math.tau / 5) for step in range(5)]
    return [*petals, _oval(0, 0, 0.3, 0.3, _colour(rng, 0.35))]


def _ring(rng: Random) -> list[Shape]:
    """It has no angle at all."""
    outer, radius = _colour(rng, 0.55), rng.uniform(0.55, 0.68)
    rings = (0.95, outer), (radius, _LIGHT), (radius / 2, outer)
    return [_oval(0, 0, each, each, colour) for each, colour in rings]


_THINGS: dict[str, Callable[[Random], list[Shape]]] = {
    "clock": _clock,
    "face": _face,
    "fish": _fish,
    "flower": _flower,
    "house": _house,
    "ring": _ring,
}


def toy_drawings() -> Splits:
    rng, splits = np.random.default_rng(0), {}
    for split, count in _SIZES.items():
        crops = [_crop(thing(rng), rng) for _ in range(count) for thing in _THINGS.values()]
        labels = torch.arange(len(crops)) % len(_THINGS)
        splits[split] = Examples(torch.stack(crops), labels, tuple(_THINGS))
    return splits


def faces(count: int, scrambled: bool, seed: int) -> Tensor:
    """New crops `(count, 3, 48, 48)`, as bytes."""
    rng = np.random.default_rng([seed, 1])
    return torch.stack([_crop(_face(rng, scrambled), rng) for _ in range(count)])


def scene(columns: int, rows: int, seed: int) -> Image.Image:
    """New things at any angle and of several sizes, about one in each cell of a grid."""
    rng, cell = np.random.default_rng([seed, 2]), 4.4 * _RADIUS
    canvas = _canvas(round(columns * cell), round(rows * cell), rng)
    kinds = rng.permutation(np.resize(list(_THINGS), columns * rows))
    for index, kind in enumerate(kinds):
        radius = _RADIUS * rng.uniform(0.9, 1.8)
        centre = (np.array([index % columns, index // columns]) + 0.5) * cell
        centre += rng.uniform(-1, 1, 2) * (cell / 2 - 1.1 * radius)
        _draw(canvas, _THINGS[kind](rng), centre, rng.uniform(0, math.tau), radius)
    return canvas.reduce(_FINENESS)


def _crop(shapes: list[Shape], rng: Random) -> Tensor:
    canvas = _canvas(SIDE, SIDE, rng)
    _draw(canvas, shapes, np.full(2, SIDE / 2), 0, _RADIUS * rng.uniform(0.95, 1.05))
    return torch.from_numpy(np.array(canvas.reduce(_FINENESS))).permute(2, 0, 1)


def _canvas(width: int, height: int, rng: Random) -> Image.Image:
    return Image.new("RGB", (_FINENESS * width, _FINENESS * height), _colour(rng, 0.92))


def _draw(
    canvas: Image.Image, shapes: list[Shape], centre: np.ndarray, angle: float, radius: float
) -> None:
    pen = ImageDraw.Draw(canvas)
    for shape in shapes:
        corners = _FINENESS * (centre + radius * _turned(shape, angle).corners)
        pen.polygon(corners.flatten().tolist(), shape.colour)
