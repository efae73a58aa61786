"""The range of the pixels of some images, and the background that they share."""

import logging
from collections.abc import Iterable

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, as_floats

log = logging.getLogger(__name__)

_SAMPLE = 1000
_ODD_SHARE = 0.01  # of the training images, which may lie outside the range, as with a hot pixel
# As shares of the range of pixel values:
_SLIGHT, _OVERSHOOT, _NARROW, _OTHER_SCALE = 0.02, 0.1, 0.3, 10
_FAINT = 0.07  # a little more than 12 bits are of 16


def value_range(images: Examples) -> tuple[float, float]:
    """The full scale, unless all but a few of the images use little of it, or exceed it."""
    lows, highs = _extremes(images)
    low = float(lows.quantile(_ODD_SHARE, interpolation="lower"))
    high = float(highs.quantile(1 - _ODD_SHARE, interpolation="higher"))
    fits = low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT and high - low >= _NARROW
    return (0.0, 1.0) if fits or low == high else (low, high)


def rescaled(images: Tensor, ends: tuple[float, ...]) -> Tensor:
    low, high = ends
    return ((images - low) / (high - low)).clamp(0, 1)


def in_pixels(values: Iterable[float], white: float) -> list[float]:
    """From shares of the full scale to the units of the user's files."""
    return [float(f"{each * (white or 1):.5g}") for each in values]


def check_range(images: Examples, ends: tuple[float, ...], white: float) -> bool:
    """Whether no value will be clipped to `ends`. Names a scale unlike that."""
    if images.store.dtype == torch.uint8 and ends == (0, 1):
        return True
    (low, high), (lows, highs) = ends, _extremes(images)
    excess = torch.maximum(low - lows, highs - high) / (high - low)
    values = in_pixels([float(lows.min()), float(highs.max()), *ends], white)
    sentence = "The images have values from {:g} to {:g}, and the model takes {:g} to {:g}."
    difference = sentence.format(*values)
    if excess.min() > _OTHER_SCALE:
        raise CapskitError(f"{difference} Rescale them like the training images.")
    if clipped := int((excess > _SLIGHT).sum()):
        log.warning("%s %d of them are clipped to that.", difference, clipped)
    elif 0 < highs.max() - low < _FAINT * (high - low):
        log.warning("%s They may be on another scale.", difference)
    return bool(excess.max() <= 0)


def shared_background(images: Examples) -> float | None:
    """The grey at the edge of nearly all of them, if there is one."""
    some, ends = images.take(slice(None, None, len(images) // _SAMPLE + 1)), value_range(images)
    borders = torch.cat([border_level(rescaled(as_floats(each), ends)) for each in some.pieces()])
    level = borders.median()
    shared = ((borders - level).abs() < 0.1).float().mean() > 0.9
    return round(float(level), 3) if shared else None


def border_level(images: Tensor) -> Tensor:
    """`(count, channels, H, W)` to `(count,)`: the median value of each outer edge."""
    edges = [images[..., [0, -1], :], images[..., [0, -1]]]
    return torch.cat([edge.flatten(1) for edge in edges], 1).median(1).values


def _extremes(images: Examples) -> tuple[Tensor, Tensor]:
    """`(count,)` each: the lowest and the highest value of every image."""
    pieces = [(each.flatten(1).amin(1), each.flatten(1).amax(1)) for each in images.originals()]
    lows, highs = (as_floats(torch.cat(each)) for each in zip(*pieces, strict=True))
    return lows, highs
