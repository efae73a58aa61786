"""Scenes of two squares and a triangle, as unordered points (Kosiorek et al. 2019)."""

import math

import torch

from capskit.data.examples import UNKNOWN, Examples, Splits

_SQUARE = [(1, 1), (1, 3), (3, 1), (3, 3)]
_SHAPES = {"square": _SQUARE, "triangle": [(1, 2), (3, 1), (3, 3)], "other square": _SQUARE}
_SIZES = {"train": 200_000, "validation": 2000, "test": 10_000}
_RANGE_SCENES = 3200  # the authors scale by the extremes of so many scenes


def generate(count: int, seed: int) -> Examples:
    """Points `(count, 11, 3)` as x, y and presence. A point's label is its shape, if present."""
    generator = torch.Generator().manual_seed(seed)
    corners = torch.tensor([complex(*point) for shape in _SHAPES.values() for point in shape])
    shape_of = torch.repeat_interleave(torch.tensor([len(shape) for shape in _SHAPES.values()]))
    draws = torch.rand(max(count, _RANGE_SCENES), len(_SHAPES), 5, generator=generator)
    turn, size, x, y, chance = draws[:, shape_of].unbind(2)
    scale = 1 + 3 * size
    places = corners * torch.polar(scale, math.pi * (turn - 0.5)) + 24 * torch.complex(x, y) / scale
    points = torch.view_as_real(places)
    low, high = points[:_RANGE_SCENES].aminmax()
    present = chance < 0.5
    scenes = torch.cat([2 * (points - low) / (high - low) - 1, present[..., None]], 2)
    order = torch.rand(count, len(corners), generator=generator).argsort(1)
    rows = torch.arange(count)[:, None]
    labels = shape_of.where(present, UNKNOWN)
    return Examples(scenes[rows, order], labels[rows, order], tuple(_SHAPES), "points")


def constellations() -> Splits:
    """Always the same scenes. One in eight is empty."""
    everything, splits, start = generate(sum(_SIZES.values()), seed=0), {}, 0
    for name, size in _SIZES.items():
        splits[name], start = everything.take(slice(start, start + size)), start + size
    return splits
