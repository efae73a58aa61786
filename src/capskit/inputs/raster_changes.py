"""Changes to images together with their masks. A mask's pixels are moved, and never blended."""

import dataclasses
import itertools
import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.task import Augmentation, Batch
from capskit.data.examples import UNKNOWN
from capskit.data.masked import UNLABELLED, Case, Masked, whole

DRAWS = 9
_DEGREES = 30
_JUDGED = 100
_OFF_CENTRE = 0.5  # of its own spread, by which a class may lie to one side of a mirrored axis


def symmetric_axes(training: Masked) -> tuple[int, ...]:
    """Those along which every class lies about the middle. Mirroring would swap two lungs."""
    axes = range(len(training.shape) - 1)
    if training.schema.masks.block_side:  # in a single image, every class is somewhere
        return tuple(axes)
    moments = torch.zeros(len(axes), 3, 256, dtype=torch.float64)
    for index in range(0, len(training), len(training) // _JUDGED + 1):
        mask = training.case(index).mask
        for axis in axes:
            counts = torch.stack([it.flatten().bincount(minlength=256) for it in mask.unbind(axis)])
            places = torch.linspace(-1, 1, len(counts), dtype=torch.float64)
            moments[axis] += places ** torch.arange(3)[:, None] @ counts.double()
    count, first, second = moments[..., :UNLABELLED].unbind(1)
    mean, variance = first / count, second / count - (first / count) ** 2
    return tuple(at for at in axes if not (mean[at] ** 2 > _OFF_CENTRE**2 * variance[at]).any())


def augmented(batch: Batch, draws: Tensor, limits: Augmentation, mirrored: Sequence[int]) -> Batch:
    """Standardised crops and their classes, as `draws` `(batch, DRAWS)` in [-1, 1) decide."""
    x, axes = batch.x, batch.x.ndim - 2
    lighter, stronger = draws[:, :2].T.reshape(2, -1, *[1] * (axes + 1))
    x = x * (1 + limits.contrast * stronger) + limits.brightness * lighter
    if not (limits.rotate or limits.zoom or limits.flip):
        return Batch(x, batch.target)
    signs = torch.ones_like(draws[:, :axes])
    for axis in mirrored if limits.flip else ():
        signs[:, axis] = 1 - 2 * (draws[:, 2 + axis] < 0).float()
    matrix = torch.diag_embed(signs / (1 + limits.zoom * draws[:, 5:6]))
    for plane, draw in zip(itertools.combinations(range(axes), 2), draws.T[6:], strict=False):
        matrix = matrix @ _rotation(math.radians(limits.rotate) * draw, plane, axes)
    return Batch(*_resampled(x, batch.target, matrix))


def turned(prepared: Masked) -> Masked:
    """Each image, or each slice of a volume, by 30 degrees to one side or the other."""
    cases = []
    for index in range(len(prepared)):
        size = (mask := prepared.case(index).mask).shape
        angle = torch.tensor([math.radians(_DEGREES) * (-1) ** index])
        matrix = _rotation(angle, (len(size) - 2, len(size) - 1), len(size))
        x, target = _resampled(
            prepared.scaled(index, whole(size))[None], prepared.classes_in(mask)[None], matrix
        )
        cases.append(Case(x[0], target[0].to(torch.uint8), whole(size)))
    return _already_scaled(cases, prepared)


def noisy(prepared: Masked, decibels: float) -> Masked:
    """With white noise whose variance is so many `decibels` below that of each image."""
    generator, images, cases = torch.Generator().manual_seed(0), dict[int, Tensor](), []
    for index in range(len(prepared)):
        if id((case := prepared.case(index)).image) not in images:  # blocks share theirs
            x = prepared.scaled(index, whole(case.mask.shape))
            noise = x.std() * 10 ** (-decibels / 20) * torch.randn(x.shape, generator=generator)
            images[id(case.image)] = x + noise
        cases.append(
            Case(
                images[id(case.image)], prepared.classes_in(case.mask).to(torch.uint8), case.region
            )
        )
    return _already_scaled(cases, prepared)


def _already_scaled(cases: list[Case], like: Masked) -> Masked:
    found = Masked.of(cases, like.classes, like.shown_names("")).as_scaled(like.crop)
    return dataclasses.replace(found, schema=like.schema)


def _rotation(angles: Tensor, plane: tuple[int, int], axes: int) -> Tensor:
    """`(batch, axes, axes)`"""
    matrix, (first, second) = torch.eye(axes).to(angles).repeat(len(angles), 1, 1), plane
    matrix[:, first, first] = matrix[:, second, second] = angles.cos()
    matrix[:, first, second], matrix[:, second, first] = -angles.sin(), angles.sin()
    return matrix


def _resampled(x: Tensor, target: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
    """`matrix` acts on pixels from the centre. What comes into view has no label."""
    sides = x.new_tensor(x.shape[2:])
    matrix = (matrix * sides / sides[:, None]).flip(1, 2)  # a grid has the last axis first
    grid = F.affine_grid(F.pad(matrix, (0, 1)), list(x.shape), align_corners=False)
    moved = F.grid_sample((target[:, None] - UNKNOWN).to(x), grid, "nearest", align_corners=False)
    return F.grid_sample(x, grid, padding_mode="border", align_corners=False), moved[
        :, 0
    ].long() + UNKNOWN
