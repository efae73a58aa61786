"""Changed copies of held-out examples, to see what a model has not learned."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.task import Augmentation, real_steps
from capskit.data import order
from capskit.data.examples import Examples, as_floats
from capskit.data.log_mel import hop_of, log_mel
from capskit.inputs import augment

_DEGREES, _SCALE = 30, 0.25
_PATCHES = 4  # along each side, or of a sequence
_SMALL_SIDE = 16  # under it, there are two


def moved(examples: Examples, limits: Augmentation, seed: int, fully: bool = False) -> Examples:
    """Each image, or each slice of a volume alike, within `limits`; `fully`, to either end."""
    draws = order.epoch_draws(len(examples), augment.DRAWS, seed, 0)
    remaining = draws.sign() if fully else draws

    def move(piece: Tensor) -> Tensor:
        nonlocal remaining
        own, remaining = remaining[: len(piece)], remaining[len(piece) :]
        return augment.augment(as_floats(piece).flatten(1, -3), own, limits).view(piece.shape)

    return examples.mapped(move)


def rotated_and_scaled(images: Examples, reflect: bool) -> dict[str, Examples]:
    rotated = moved(images, Augmentation(rotate=_DEGREES, reflect=reflect), 0, fully=True)
    scaled = moved(images, Augmentation(zoom=_SCALE, reflect=reflect), 0, fully=True)
    return {"rotated": rotated, "scaled": scaled}


def stretched(signals: Examples, share: float = _SCALE) -> Examples:
    """Every second one is longer by `share`, and the others shorter. Framed ones stay framed."""

    def stretch(piece: Tensor) -> Tensor:
        factors = [1 + share * (-1) ** row for row in range(len(piece))]
        if signals.kind != "signal":
            places = torch.linspace(-1, 1, piece.shape[2]) / torch.tensor(factors)[:, None]
            grid = torch.stack([places, torch.zeros_like(places)], 2)[:, None]
            return F.grid_sample(piece[:, :, None], grid, "bilinear", "border", True)[:, :, 0]
        longest = math.ceil((1 + share) * piece.shape[1])
        changed = piece.new_full((len(piece), longest, piece.shape[2]), torch.nan)
        for row, signal, factor in zip(changed, piece, factors, strict=True):
            real = real_steps(signal[None])[0]
            steps = max(1, round(factor * int(real.sum())))
            row[:steps] = F.interpolate(signal[real].T[None], steps, mode="linear")[0].T
        return changed

    return signals.mapped(stretch)


def scrambled(examples: Examples, seed: int) -> Examples:
    """Cuts each into patches, or into runs of steps or words, and leaves none in its place."""
    generator = torch.Generator().manual_seed(seed)

    def derangement(count: int) -> Tensor:
        cycle = torch.randperm(count, generator=generator)
        return cycle.roll(1)[cycle.argsort()]

    def of_sequence(steps: Tensor) -> Tensor:
        real = int(real_steps(steps[None]).sum())
        runs = steps[:real].tensor_split(max(1, min(_PATCHES, real)))
        return torch.cat([*(runs[at] for at in derangement(len(runs))), steps[real:]])

    def of_grid(grid: Tensor) -> Tensor:
        """What is left over at the far edges stays."""
        planes = grid[:, None] if grid.ndim == 2 else grid.flatten(0, -3)
        sides = planes.shape[1:]
        down, across = (min(side, 2 if side < _SMALL_SIDE else _PATCHES) for side in sides)
        height, width = sides[0] // down, sides[1] // across
        changed = planes.clone()
        # A view of the copy, `(plane, down, across, height, width)`.
        patches = changed.unfold(1, height, height).unfold(2, width, width)[:, :down, :across]
        shuffled = patches.flatten(1, 2)[:, derangement(down * across)]
        patches.copy_(shuffled.unflatten(1, (down, across)))
        return changed.view(grid.shape)

    change = of_sequence if examples.kind in ("signal", "text") else of_grid
    return examples.mapped(lambda piece: torch.stack([change(each) for each in piece]))


def noisy(examples: Examples, decibels: float) -> Examples:
    """With white Gaussian noise, whose variance is so many `decibels` below that of each example.

    Each channel of a signal counts by itself. Pixels are clipped to their range.
    """
    generator, share = torch.Generator().manual_seed(0), 10 ** (-decibels / 10)

    def to_pixels(piece: Tensor) -> Tensor:
        piece = as_floats(piece)
        variance = piece.var(tuple(range(1, piece.ndim)), correction=0, keepdim=True)
        noise = torch.randn(piece.shape, generator=generator)
        return (piece + (share * variance).sqrt() * noise).clamp(0, 1)

    def to_signals(piece: Tensor) -> Tensor:
        variance = (piece - piece.nanmean(1, keepdim=True)).square().nanmean(1, keepdim=True)
        return piece + (share * variance).sqrt() * torch.randn(piece.shape, generator=generator)

    def to_frames(piece: Tensor) -> Tensor:
        """The powers of independent sounds add up."""
        rate, (count, steps, _) = examples.schema.sample_rate, piece.shape
        waves = torch.randn(count, steps * hop_of(rate), generator=generator)
        noise = torch.stack([log_mel(each, rate)[:steps] for each in waves]).exp()
        power = piece.exp().nanmean((1, 2), keepdim=True)
        return (piece.exp() + share * power * noise / noise.mean((1, 2), keepdim=True)).log()

    if examples.kind != "signal":
        return examples.mapped(to_pixels)
    return examples.mapped(to_frames if examples.schema.sample_rate else to_signals)


def padded(images: Examples, margin: int) -> Examples:
    return images.mapped(lambda piece: F.pad(piece, [margin] * 4))


def affine(images: Examples, seed: int) -> Examples:
    """affNIST-like: turned by up to 20 degrees, sheared by up to 0.2, scaled along each axis by
    0.8 to 1.2, and then put anywhere that keeps all ink on the canvas.
    """
    generator = torch.Generator().manual_seed(seed)

    def warp(piece: Tensor) -> Tensor:
        draws = torch.rand(6, len(piece), generator=generator)
        turn, shear, wide, tall = 2 * draws[:4] - 1
        cos, sin = (math.radians(20) * turn).cos(), (math.radians(20) * turn).sin()
        rows = [(cos + 0.2 * shear * sin, 0.2 * shear * cos - sin), (sin, cos)]
        forward = torch.stack([torch.stack(row, 1) for row in rows], 1)
        forward = forward * (1 + 0.2 * torch.stack([wide, tall], 1))[..., None]

        # Places are in pixels from the centre, with x first.
        half = torch.tensor(piece.shape[:1:-1]) / 2
        axes = (torch.arange(side) + 0.5 - side / 2 for side in piece.shape[:1:-1])
        places = torch.stack(torch.meshgrid(*axes, indexing="xy"), 2).flatten(0, 1)
        ink, landed = (piece > 0).any(1).flatten(1)[..., None], places @ forward.mT
        least = 0.5 - half - landed.where(ink, half).amin(1)
        most = half - 0.5 - landed.where(ink, -half).amax(1)
        shift = least + draws[4:].T * (most - least)
        grid = (places - shift[:, None]) @ forward.inverse().mT / half
        grid = grid.unflatten(1, piece.shape[2:])
        return F.grid_sample(as_floats(piece), grid, align_corners=False)

    return images.mapped(warp)
