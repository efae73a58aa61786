"""Signals `(steps, channels)`, at their own lengths or stretched to one."""

import dataclasses
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.task import InputKind, real_steps
from capskit.data import streams, windows
from capskit.data.copies import Sketches
from capskit.data.examples import Examples
from capskit.data.log_mel import BANDS
from capskit.data.readers.reading import Reading, sides_of
from capskit.inputs import distortions, evidence_drawing
from capskit.inputs.base import Framing, Input, Origin, overlapping_spans
from capskit.inputs.tiles import Tile, grid_tile

if TYPE_CHECKING:
    from matplotlib.figure import Figure


@dataclass(frozen=True)
class _Channels(Input):
    """What all inputs that are read as signals share."""

    fill_values: tuple[float, ...] = ()  # by channel, for one that an example lacks altogether

    kind: ClassVar[InputKind] = "signal"
    noun = "signals"
    report_sections: ClassVar[tuple[str, ...]] = ("recordings",)

    def filled(self, signals: Examples) -> Examples:
        if signals.shape[1] != (channels := self.expected.channels):
            noun = "features" if self.schema.features else "channels"
            raise CapskitError(
                f"The data has {signals.shape[1]:,} {noun}, but the model takes {channels:,}."
            )
        if not (self.fill_values and any(_gaps(each).any() for each in signals.pieces())):
            return signals
        values = torch.tensor(self.fill_values)
        return signals.converted(lambda piece: piece.where(~_gaps(piece), values))

    def batches(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading, size: int
    ) -> Iterator[tuple[list[Origin], Tensor]]:
        """A model of windows gets those of one recording after the other."""
        layout = self.schema.recording
        if not layout.window_steps:
            yield from super().batches(inputs, text, reading, size)
            return
        for names, recordings in streams.unlabelled_pieces(inputs, text, reading, 1):
            cuts = windows.cut(recordings, layout, layout.hop_steps)
            origins = [
                Origin(names[0], _cells_at(recordings, at * layout.hop_steps), start, at > 0)
                for at, start in enumerate(cuts.starts())
            ]
            prepared = self.prepare(cuts, quiet=True)
            for first in range(0, len(cuts), size):
                some = slice(first, first + size)
                yield origins[some], prepared.batch(some).x

    def sketches(self, examples: Examples, like: Sketches | None = None) -> Sketches:
        return super().sketches(self.filled(examples))

    def describe(self, shape: tuple[int, ...]) -> str:
        steps, channels = shape
        size = "windows of" if self.schema.recording.window_steps else "up to"
        return f"{size} {steps:,} steps of {channels} channel{'' if channels == 1 else 's'}"

    def summary(self) -> str | None:
        if rate := self.schema.sample_rate:
            return f"Audio is read at {rate:,} Hz, as frames of {BANDS} mel bands."
        return super().summary()

    def distorted(self, prepared: Examples) -> dict[str, Examples]:
        return {"scaled": distortions.stretched(prepared)} | super().distorted(prepared)

    def with_noise(self, examples: Examples, decibels: float) -> Examples:
        return self.prepare(distortions.noisy(examples, decibels), quiet=True)


@dataclass(frozen=True)
class Signal(_Channels):
    """Each stays at its own length and scale."""

    @classmethod
    def fitted_to(cls, training: Examples, framing: Framing) -> Self:
        if (size := sides_of(framing.size, 1)) and size[0] != training.shape[0]:
            raise CapskitError(
                f"This model takes signals at their own length; leave out {option('size')}."
            )
        return cls(training.shape, (), training.schema, channel_means(training))

    def prepare(self, examples: Examples, crop: bool = True, quiet: bool = False) -> Examples:
        return self.filled(examples)

    def costliest(self, examples: Examples) -> Tensor:
        return torch.ones(1, *examples.shape)

    def without_padding(self, x: Tensor) -> Tensor:
        return x[: max(1, int(real_steps(x[None]).sum()))]

    def pieces_of(self, x: Tensor) -> list[list[slice]]:
        return [overlapping_spans(len(x), 1)]

    def hidden(self, x: Tensor, masks: Tensor) -> Tensor:
        """Straight lines replace the hidden steps, since a jump would be evidence of its own."""
        steps, last = torch.arange(len(x)), len(x) - 1
        before = steps.where(~masks, -1).cummax(1).values
        after = steps.where(~masks, last + 1).flip(1).cummin(1).values.flip(1)
        before, after = before.where(before >= 0, after), after.where(after <= last, before)
        share = ((steps - before) / (after - before).clamp_min(1)).clamp(0, 1)[..., None]
        return x[before.clamp(0, last)].lerp(x[after.clamp(0, last)], share)

    def draw_evidence(self, figure: "Figure", x: Tensor, evidence: Tensor) -> None:
        evidence_drawing.on_lines(figure, x.T, evidence)

    def tile(self, x: Tensor, name: str) -> Tile:
        low, high = x.aminmax(dim=0)  # channels may differ in their units
        return grid_tile(((x - low) / (high - low).clamp_min(1e-30)).T)


@dataclass(frozen=True)
class FramedSignal(_Channels):
    """For a model of grids: all are stretched to one length, as `(channels, steps)` in [0, 1]."""

    lows: tuple[float, ...] = (0.0,)  # by channel, the values that become 0
    highs: tuple[float, ...] = (1.0,)  # and 1

    @classmethod
    def fitted_to(cls, training: Examples, framing: Framing) -> Self:
        steps, channels = training.shape
        frame = sides_of(framing.size, 1) or (steps,)
        fitted = cls((channels, *frame), frame, training.schema, channel_means(training))
        pieces = fitted.filled(training).pieces()
        lows, highs = zip(*(each[real_steps(each)].aminmax(dim=0) for each in pieces), strict=True)
        low, high = torch.stack(lows).amin(0), torch.stack(highs).amax(0)
        return dataclasses.replace(fitted, lows=tuple(low.tolist()), highs=tuple(high.tolist()))

    def prepare(self, examples: Examples, crop: bool = True, quiet: bool = False) -> Examples:
        grids = self.filled(examples).converted(self._stretched)
        return dataclasses.replace(grids, kind="image")  # of one axis, with no padding

    def draw_evidence(self, figure: "Figure", x: Tensor, evidence: Tensor) -> None:
        evidence_drawing.on_lines(figure, x, evidence)

    def _stretched(self, signals: Tensor) -> Tensor:
        """Padded `(count, steps, channels)` to `(count, channels, *frame)`."""
        low, high = torch.tensor(self.lows), torch.tensor(self.highs)
        scaled = (signals - low) / (high - low).where(high > low, 1)
        alone = (each[real].T[None] for each, real in zip(scaled, real_steps(signals), strict=True))
        stretched = [F.interpolate(each, self.frame, mode="area") for each in alone]
        return torch.cat(stretched).clamp(0, 1)


def _cells_at(recording: Examples, step: int) -> dict[str, str]:
    """Those that the user keeps. A table of time steps has one for each step."""
    cells = {column: each[0] for column, each in recording.kept_cells.items()}
    return {column: it if isinstance(it, str) else it[step] for column, it in cells.items()}


def _gaps(signals: Tensor) -> Tensor:
    """Bool `(count, steps, channels)`: the values that are missing, other than as padding."""
    return signals.isnan() & real_steps(signals)[..., None]


def channel_means(signals: Examples) -> tuple[float, ...]:
    """Of the values that are there; 0 for a channel that has none."""
    totals = torch.stack([each.double().nansum((0, 1)) for each in signals.pieces()]).sum(0)
    counts = torch.stack([each.isfinite().sum((0, 1)) for each in signals.pieces()]).sum(0)
    return tuple((totals / counts.clamp_min(1)).tolist())
