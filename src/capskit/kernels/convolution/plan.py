"""The matrices of tiled convolution: Toom-Cook, or Winograd, along one axis.

A tile of outputs is `A^T ((G filter) * (B inputs))`: few products between linear transforms
(Lavin and Gray 2016, "Fast Algorithms for Convolutional Neural Networks"). A stride splits filter
and inputs into interleaved phases, each a stride-1 correlation; their products add up before `A`.
"""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

# n points serve a phase of n inputs. Beyond six real ones the rounding error grows fast, so
# longer phases also use +-i, which count as two points and cost three real products.
_POINTS = (0, math.inf, 1, -1, 2, -0.5, -2, 0.5)
_MOST_REAL_POINTS = 6
LONGEST_PHASE = len(_POINTS) + 2

# In multiply-adds of direct convolution. Measured on AVX2, then doubled: wider vectors speed up
# direct convolution more than the transforms, which wait for memory.
_COST_PER_VALUE, _COST_PER_CALL = 50, 16_000_000


class AxisPlan(NamedTuple):
    inputs: Tensor  # B: (plane, inputs of a tile)
    filters: Tensor  # G: (plane, kernel)
    outputs: Tensor  # A: (point, outputs of a tile)
    point_of_plane: Tensor  # (plane,): the row of A that each product goes to


def output_size(size: int, kernel: int, stride: int, padding: int) -> int:
    return (size + 2 * padding - kernel) // stride + 1


def taps(kernel: int, stride: int) -> int:
    """The filter length of the longest phase."""
    return (kernel + stride - 1) // stride


def point_count(kernel: int, stride: int, tile: int) -> int:
    length = tile + taps(kernel, stride) - 1
    return length + 1 if length > _MOST_REAL_POINTS else length


def plane_count(kernel: int, stride: int, tile: int) -> int:
    """Products per tile. A phase that is one tap short is zero at infinity, and skips it."""
    return point_count(kernel, stride, tile) * stride - (-kernel % stride)


def _evaluation(points: int, coefficients: int) -> NDArray[np.float64]:
    """`(points, coefficients)`: evaluates a polynomial at each point. Rows have unit length."""
    powers = np.arange(coefficients)
    angles = (0, 1 / 3, 2 / 3) if points > _MOST_REAL_POINTS else ()
    rows = [
        powers == coefficients - 1 if point == math.inf else float(point) ** powers
        for point in _POINTS[: points - len(angles)]
    ]
    # Three projections of a complex value, 60 degrees apart, determine a complex product.
    rows += [np.cos(np.pi * (angle + powers / 2)) for angle in angles]
    matrix = np.array(rows, dtype=np.float64)
    return matrix / np.linalg.norm(matrix, axis=1, keepdims=True)


@functools.cache
def axis_plan(kernel: int, stride: int, tile: int) -> AxisPlan:
    """The plan for `tile` outputs at a time. Needs `kernel > stride`."""
    points = point_count(kernel, stride, tile)
    outputs, taps_at = _evaluation(points, tile), _evaluation(points, taps(kernel, stride))
    inputs, filters, point_of_plane = [], [], []
    for phase in range(stride):
        length = len(range(phase, kernel, stride))
        used = np.flatnonzero(taps_at[:, :length].any(axis=1))
        # B is whatever makes output i and tap j meet input i + j, and no other.
        pairs = np.einsum("pi,pj->ijp", outputs[used], taps_at[used, :length])
        meets = np.eye(tile + length - 1)[np.add.outer(np.arange(tile), np.arange(length)).ravel()]
        phase_inputs = np.zeros((len(used), (tile - 1) * stride + kernel))
        phase_inputs[:, phase::stride] = np.linalg.lstsq(
            pairs.reshape(-1, len(used)), meets, rcond=None
        )[0]
        phase_filters = np.zeros((len(used), kernel))
        phase_filters[:, phase::stride] = taps_at[used, :length]
        inputs.append(phase_inputs)
        filters.append(phase_filters)
        point_of_plane.append(used)
    return AxisPlan(
        _sparse(np.concatenate(inputs)),
        _sparse(np.concatenate(filters)),
        _sparse(outputs),
        torch.from_numpy(np.concatenate(point_of_plane).astype(np.int64)),
    )


def _sparse(matrix: NDArray[np.float64]) -> Tensor:
    """float32, with rounding noise set to the exact zeros that the kernel skips."""
    return torch.from_numpy(np.where(np.abs(matrix) < 1e-9, 0, matrix).astype(np.float32))


def choose_tiles(
    batch: int,
    channels: tuple[int, int],
    outputs: Sequence[int],
    kernel: Sequence[int],
    stride: Sequence[int],
) -> list[int] | None:
    """The outputs per tile on each axis, or None where direct convolution is as fast."""
    chosen, tiles, planes, direct = [], batch, 1, batch * channels[0] * channels[1]
    for size, width, step in zip(outputs, kernel, stride, strict=True):
        largest = LONGEST_PHASE + 1 - taps(width, step)
        if width <= step or largest < 2 or size < 2:
            return None
        count = (size + largest - 1) // largest
        chosen.append((size + count - 1) // count)
        tiles *= count
        planes *= plane_count(width, step, chosen[-1])
        direct *= size * width
    weights = channels[0] * channels[1]
    transformed = tiles * (channels[0] + channels[1]) + weights
    tiled = planes * (tiles * weights + _COST_PER_VALUE * transformed) + _COST_PER_CALL
    return chosen if tiled < direct else None
