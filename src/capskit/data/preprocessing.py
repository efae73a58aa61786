"""What turns any input into a model's. It travels in the checkpoint."""

import dataclasses
import logging
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.task import InputKind, real_steps
from capskit.data import text
from capskit.data.examples import Examples, as_floats
from capskit.data.log_mel import BANDS
from capskit.data.objects.sizes import ObjectSizes
from capskit.data.scenes import Scenes
from capskit.data.schema import Schema

log = logging.getLogger(__name__)

WINDOW_SIDE = 80  # of the pieces of annotated scenes that a model is trained on
_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
_SAMPLE = 1000
_ODD_SHARE = 0.01  # of the training images, which may lie outside the range, as with a hot pixel
# As shares of the range of pixel values:
_SLIGHT, _OVERSHOOT, _NARROW, _OTHER_SCALE = 0.02, 0.1, 0.3, 10
_FAINT = 0.07  # a little more than 12 bits are of 16


@dataclass(frozen=True)
class Preprocessing:
    """For a model of grids, inputs are stretched to `frame`, and it sees their middle in [0, 1].

    For a model of sequences there is no frame: signals stay as they are, and words get numbers.
    """

    shape: tuple[int, ...]  # the model's input: (channels, *size), or (steps, ...) at its longest
    frame: tuple[int, ...]
    standardise: bool = False
    background: float | None = None  # the grey behind the training images, if they share one
    kind: InputKind = "image"
    lows: tuple[float, ...] = ()  # by channel, the values of a framed signal that become 0
    highs: tuple[float, ...] = ()  # and 1
    vocabulary: tuple[str, ...] = ()
    value_range: tuple[float, ...] = (0.0, 1.0)  # the pixels that become 0 and 1; full scale is 1
    schema: Schema = field(default_factory=Schema)
    objects: ObjectSizes = field(default_factory=ObjectSizes)

    @classmethod
    def of_shape(cls, shape: tuple[int, ...], takes: tuple[InputKind, ...], framed: bool) -> Self:
        """For a model that has seen no data: inputs are only brought to its shape."""
        if "points" in takes:
            return cls(shape, (), kind="points")
        if not framed:
            return cls(shape, (), kind="text" if len(shape) == 1 else "signal")
        if len(shape) == 2:
            return cls(shape, shape[1:], kind="signal", lows=(0.0,), highs=(1.0,))
        return cls(shape, shape[1:], kind="volume" if len(shape) == 4 else "image")

    @classmethod
    def fitted_to(
        cls,
        examples: Examples,
        crop: float = 1,
        standardise: bool = False,
        size: tuple[int, ...] | None = None,
        framed: bool = True,
    ) -> Self:
        plain = cls(examples.shape, (), kind=examples.kind, schema=examples.schema)
        if examples.kind == "text":
            steps = size or (text.DEFAULT_STEPS,)
            return dataclasses.replace(plain, shape=steps, vocabulary=text.vocabulary_of(examples))
        if examples.kind == "points" or not framed:
            return plain
        if examples.kind == "scene":
            window = (WINDOW_SIDE, WINDOW_SIDE)
            plain = dataclasses.replace(plain, shape=(examples.shape[0], *window), frame=window)
            return dataclasses.replace(plain, value_range=_value_range(examples))
        channels, *sides = examples.shape[:: -1 if examples.kind == "signal" else 1]
        frame = size or tuple(sides)
        shape = (channels, *(max(1, round(crop * side)) for side in frame))
        plain = dataclasses.replace(plain, shape=shape, frame=frame, standardise=standardise)
        if examples.kind == "signal":
            ranges = [piece[real_steps(piece)].aminmax(dim=0) for piece in examples.pieces()]
            lows, highs = (torch.stack(each) for each in zip(*ranges, strict=True))
            ends = tuple(lows.amin(0).tolist()), tuple(highs.amax(0).tolist())
            return dataclasses.replace(plain, lows=ends[0], highs=ends[1])
        plain = dataclasses.replace(plain, value_range=_value_range(examples))
        if examples.kind == "volume" or standardise:
            return plain
        some = examples.take(slice(None, None, len(examples) // _SAMPLE + 1))
        borders = torch.cat(
            [border_level(plain._rescaled(as_floats(piece))) for piece in some.pieces()]
        )
        level = borders.median()
        shared = ((borders - level).abs() < 0.1).float().mean() > 0.9
        return dataclasses.replace(plain, background=round(float(level), 3) if shared else None)

    @property
    def channels(self) -> int:
        return self.shape[0 if self.frame else -1]

    def apply(self, inputs: Tensor, crop: bool = True) -> Tensor:
        """Floats `(count, any channels, *any size)` to `(count, *shape)`."""
        inputs = self._rescaled(inputs)
        if inputs.shape[2:] != self.frame:
            flat = len(self.frame) == 2
            inputs = F.interpolate(
                inputs, self.frame, mode="bilinear" if flat else "area", antialias=flat
            )
        inputs = self._in_own_colours(inputs)
        if self.standardise:  # five deviations either way fill the range
            axes = tuple(range(1, inputs.ndim))
            spread, mean = torch.std_mean(inputs, axes, correction=0, keepdim=True)
            inputs = 0.5 + 0.1 * (inputs - mean) / spread.clamp_min(1 / 255)
        inputs = inputs.expand(-1, self.shape[0], *self.frame).clamp(0, 1)
        return self.crop(inputs) if crop else inputs

    def pixels(self, images: Tensor) -> Tensor:
        """As `apply`, for floats `(count, any channels, H, W)` that keep their size."""
        return self._in_own_colours(self._rescaled(images)).expand(-1, self.shape[0], -1, -1)

    def crop(self, inputs: Tensor) -> Tensor:
        """The middle of `(count, channels, *frame)`."""
        for axis in range(1, 1 + len(self.frame)):
            margin = (self.frame[axis - 1] - self.shape[axis]) // 2
            inputs = inputs.narrow(axis + 1, margin, self.shape[axis])
        return inputs

    def conform(self, examples: Examples, crop: bool = True, quiet: bool = False) -> Examples:
        """Training images are left uncropped, so that augmentation can bring their edges in."""
        if self.kind == "text":
            if not self.vocabulary:
                raise CapskitError(
                    "This model has no vocabulary, as it was made for words that you number "
                    "yourself. Call it on those numbers, or train it with capskit.train."
                )
            index = {word: position for position, word in enumerate(self.vocabulary)}
            table = torch.tensor([index.get(word, 1) for word in examples.words], dtype=torch.int32)
            numbered = examples.mapped(lambda piece: table[piece[:, : self.shape[0]]])
            counts = sum(
                piece.flatten().clamp(max=2).bincount(minlength=3) for piece in numbered.pieces()
            )
            _, unknown, known = cast(Tensor, counts).tolist()
            if unknown > known and not quiet:
                share = 100 * unknown / (unknown + known)
                log.warning("%.0f%% of these words are not in the model's vocabulary.", share)
            return dataclasses.replace(numbered, words=self.vocabulary)
        if self.kind == "signal" and examples.shape[1] != self.channels:
            raise CapskitError(
                f"The signals have {examples.shape[1]} channels; the model takes {self.channels}."
            )
        if examples.kind == "scene":  # they are converted a tile at a time
            self.check_range(examples)
        if not self.frame or examples.kind == "scene":
            return examples
        if self.kind == "signal":
            grids = examples.mapped(lambda piece: self.apply(self._stretched(piece), crop))
            return dataclasses.replace(grids, kind="image")  # of one axis, with no padding
        framed = (self.channels, *self.frame)
        if examples.shape != framed and not quiet:
            shapes = (describe(shape, self.kind) for shape in (examples.shape, framed))
            log.info(
                "Converting %s inputs from %s to the model's %s.", f"{len(examples):,}", *shapes
            )
        in_range = self.check_range(examples) and self.value_range == (0, 1)
        if examples.shape == framed and in_range and not self.standardise:
            return (
                dataclasses.replace(examples, store=self.crop(examples.store)) if crop else examples
            )
        return examples.mapped(lambda piece: self.apply(as_floats(piece), crop))

    def summary(self) -> str | None:
        """What was decided from the training data, where that is not the usual."""
        schema = self.schema
        if self.value_range != (0, 1):
            return "Pixel values from {:g} to {:g} are stretched to the full range.".format(
                *self._in_pixels(self.value_range)
            )
        if schema.sample_rate:
            return f"Audio is read at {schema.sample_rate:,} Hz, as frames of {BANDS} mel bands."
        if schema.features:
            return "Each row is read as separate features, which are scaled one by one."
        if schema.tokens == "characters":
            return "The texts have no spaces, and are read character by character."
        if schema.channel_axis:
            return f"The arrays are read with their channels {schema.channel_axis}."
        return None

    def doubt_about(self, image: Tensor) -> str | None:
        """Why the scores of a `(channels, H, W)` image may mean little, if the reason is plain."""
        if self.background is None:
            return None
        shade = "dark" if self.background < 0.5 else "light"
        if image.max() - image.min() < 0.1:
            return f"is blank or very faint (transparent parts count as {shade})"
        if abs(float(border_level(image[None])) - self.background) > 0.3:
            return f"lacks the {shade} background of the training images; it may need inverting"
        return None

    def _in_own_colours(self, inputs: Tensor) -> Tensor:
        """With the model's channels, or with one that stands for them all."""
        channels, wanted = inputs.shape[1], self.shape[0]
        if channels == 3 and wanted < 3 and self.kind in ("image", "scene"):  # 2 may be stereo
            return (inputs * inputs.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
        if channels not in (1, wanted):
            raise CapskitError(f"The data has {channels} channels; the model takes {wanted}.")
        return inputs

    def _rescaled(self, images: Tensor) -> Tensor:
        low, high = self.value_range
        return ((images - low) / (high - low)).clamp(0, 1)

    def _in_pixels(self, values: Iterable[float]) -> list[float]:
        return [float(f"{each * (self.schema.white or 1):.5g}") for each in values]

    def check_range(self, images: Examples) -> bool:
        """Whether no value will be clipped. Names a scale unlike that of the training data."""
        if images.store.dtype == torch.uint8 and self.value_range == (0, 1):
            return True
        (low, high), (lows, highs) = self.value_range, _extremes(images)
        excess = torch.maximum(low - lows, highs - high) / (high - low)
        ends = self._in_pixels([float(lows.min()), float(highs.max()), low, high])
        difference = "The images have values from {:g} to {:g}, and the model takes {:g} to {:g}."
        difference = difference.format(*ends)
        if excess.min() > _OTHER_SCALE:
            raise CapskitError(f"{difference} Rescale them like the training images.")
        if clipped := int((excess > _SLIGHT).sum()):
            log.warning("%s %d of them are clipped to that.", difference, clipped)
        elif 0 < highs.max() - low < _FAINT * (high - low):
            log.warning("%s They may be on another scale.", difference)
        return bool(excess.max() <= 0)

    def _stretched(self, signals: Tensor) -> Tensor:
        """Padded `(count, steps, channels)` to `(count, channels, *frame)`, from 0 to 1."""
        low, high = torch.tensor(self.lows), torch.tensor(self.highs)
        scaled = (signals - low) / (high - low).where(high > low, 1)
        each_own = (
            signal[real].T[None] for signal, real in zip(scaled, real_steps(signals), strict=True)
        )
        return torch.cat([F.interpolate(each, self.frame, mode="area") for each in each_own])


def _extremes(images: Examples) -> tuple[Tensor, Tensor]:
    """`(count,)` each: the lowest and the highest value of every image."""
    whole = images.pieces()
    if isinstance(images, Scenes):  # small bright things are lost in their small copies
        whole = (images.picture(index)[None] for index in range(len(images)))
    pieces = [(piece.flatten(1).amin(1), piece.flatten(1).amax(1)) for piece in whole]
    lows, highs = (as_floats(torch.cat(each)) for each in zip(*pieces, strict=True))
    return lows, highs


def _value_range(images: Examples) -> tuple[float, float]:
    """The full scale, unless all but a few of the images use little of it, or exceed it."""
    lows, highs = _extremes(images)
    low = float(lows.quantile(_ODD_SHARE, interpolation="lower"))
    high = float(highs.quantile(1 - _ODD_SHARE, interpolation="higher"))
    fits = low >= -_OVERSHOOT and high <= 1 + _OVERSHOOT and high - low >= _NARROW
    return (0.0, 1.0) if fits or low == high else (low, high)


def border_level(images: Tensor) -> Tensor:
    """`(count, channels, H, W)` to `(count,)`: the median value of each outer edge."""
    edges = [images[..., [0, -1], :], images[..., [0, -1]]]
    return torch.cat([edge.flatten(1) for edge in edges], 1).median(1).values


def describe(shape: tuple[int, ...], kind: InputKind) -> str:
    if kind in ("text", "points"):
        return f"up to {shape[0]:,} {'words' if kind == 'text' else 'points'}"
    if kind == "signal" and shape[0] == 1:
        return f"{shape[1]:,} features"
    if kind == "signal":
        return f"up to {shape[0]:,} steps of {shape[1]} channel{'' if shape[1] == 1 else 's'}"
    colours = {1: "grey", 3: "colour"}.get(shape[0], f"{shape[0]}-channel")
    return colours if kind == "scene" else f"{'x'.join(map(str, shape[1:]))} {colours}"
