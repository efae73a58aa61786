"""Recordings as windows of one length, which are cut only when they are read."""

import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError, first_few, option
from capskit.core.task import real_steps
from capskit.data import log_mel, store
from capskit.data.examples import Examples, Splits
from capskit.data.recordings import Recordings, as_plain
from capskit.data.schema import RecordingLayout, Schema

log = logging.getLogger(__name__)

_PLACES = 3  # with the seed and the epoch, the key of the windows' random places
_FEWEST_STEPS = 2
_LONG, _STEPS_FOR_EACH_EXAMPLE = 2000, 20  # signals beyond both are better cut into windows


@dataclass(frozen=True, eq=False)
class Windows(Examples):
    """The recordings lie end to end, and the `store` is a view of every window along them.

    So a row is the place where a window starts. `names` are those of the recordings.
    """

    firsts: Tensor = field(default_factory=torch.LongTensor)  # the row where each recording starts
    changes: tuple[Callable[[Tensor], Tensor], ...] = ()  # that are made as windows are read

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._read(slice(1)).shape[1:]) if self.changes else super().shape

    def starts(self) -> list[float]:
        """Within their recordings, in the unit in which the user gave the window."""
        assert self.spans is not None
        unit = self.schema.recording.step_unit
        starts = [step * unit for step in self.spans[:, 1].tolist()]
        return [int(each) if unit.is_integer() else round(each, 6) for each in starts]

    def places_in_time(self) -> list[tuple[str, float]]:
        return list(zip(super().shown_names(""), self.starts(), strict=True))

    def shown_names(self, split: str) -> list[str]:
        return [f"{name}:{start}" for name, start in self.places_in_time()]

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Any:
        return as_plain(super().mapped(change))

    def converted(self, change: Callable[[Tensor], Tensor]) -> Self:
        return dataclasses.replace(self, changes=(*self.changes, change))

    def for_epoch(self, seed: int, epoch: int) -> Self:
        """Each window moves to a random place before the start of the next."""
        assert self.rows is not None
        assert self.spans is not None
        room = (self.spans[:, 3] - self.spans[:, 2]).numpy()
        moves = np.random.default_rng([seed, _PLACES, epoch]).integers(room + 1)
        return dataclasses.replace(self, rows=self.rows + torch.from_numpy(moves).to(self.rows))

    def fingerprints(self) -> Tensor:
        """A window is known by the one that `evaluate` would cut there, whatever the hop."""
        assert self.rows is not None
        firsts = self.firsts[torch.searchsorted(self.firsts, self.rows, right=True) - 1]
        rows = self.rows - (self.rows - firsts) % self.store.shape[1]
        return Examples.fingerprints(dataclasses.replace(self, rows=rows))

    def _read(self, indices: Tensor | slice) -> Tensor:
        windows = super()._read(indices)
        for change in self.changes:
            windows = change(windows)
        return windows


def of_training_data(splits: Splits, window: str | None, hop: str | None) -> Splits:
    """Without a `window`, they are cut as their schema has it. A recording is at least a group."""
    training = splits["train"]
    _require_signals(training)
    layout = _layout_for(training, window, hop) if window else training.schema.recording
    found: Splits = {
        name: to_score(it, layout, name) for name, it in splits.items() if name != "train"
    }
    cuts = _cut_by_label(training, layout, layout.hop_steps, "train")
    if cuts.groups is None:
        cuts = dataclasses.replace(cuts, groups=cuts.names)
    return {"train": cuts, **found}


def to_score(recordings: Examples, layout: RecordingLayout, split: str) -> Windows:
    _require_signals(recordings)
    return _cut_by_label(recordings, layout, layout.window_steps, split)


def _require_signals(examples: Examples) -> None:
    if examples.kind != "signal" or examples.schema.features:
        raise CapskitError("Only signals and audio can be cut into windows.")


def _cut_by_label(recordings: Examples, layout: RecordingLayout, hop: int, split: str) -> Windows:
    recordings = recordings.named(recordings.shown_names(split))
    if isinstance(recordings, Recordings):
        whole, recordings = recordings, recordings.holding(layout.window_steps)
        if not recordings:
            raise CapskitError(
                f"In the {split} data, no label lasts for a window of {layout.window_steps:,} "
                f"steps. Give a shorter {option('window')}."
            )
        if len(recordings) < len(whole) and not whole.numeric:
            recordings = _without_empty_classes(recordings, split)
    return cut(recordings, layout, hop)


def _without_empty_classes(recordings: Examples, split: str) -> Examples:
    present = [recordings.classes[at] for at in recordings.labels.unique().tolist()]
    if lost := [name for name in recordings.classes if name not in present]:
        message = "In the %s data, these labels never last for a window, and are left out: %s."
        log.warning(message, split, first_few(map(repr, lost)))
    return recordings.relabelled(present)


def cut(recordings: Examples, layout: RecordingLayout, hop: int) -> Windows:
    """A window starts every `hop` steps. A recording that is shorter than one is padded."""
    length = layout.window_steps
    signals = [_without_padding(each) for piece in recordings.originals() for each in piece]
    steps = torch.tensor([len(each) for each in signals])
    sizes = steps.clamp_min(length)
    joined = store.allocate((int(sizes.sum()), signals[0].shape[1]), torch.float32)
    for place, signal in zip(joined.split(sizes.tolist()), signals, strict=True):
        place[: len(signal)], place[len(signal) :] = signal, torch.nan

    counts = (sizes - length) // hop + 1
    source = torch.arange(len(signals)).repeat_interleave(counts)
    start = hop * (torch.arange(len(source)) - (counts.cumsum(0) - counts)[source])
    latest_end = (start + hop - 1 + length).minimum(sizes[source])
    spans = torch.stack([source, start, start + length, latest_end], 1)
    if recordings.spans is not None:  # they are themselves pieces of longer ones
        spans[:, 0] = recordings.spans[source, 0]
        spans[:, 1:] += recordings.spans[source, 1:2]
    firsts = F.pad(sizes.cumsum(0), (1, -1))
    plain = as_plain(
        recordings.take(source),
        store=joined.unfold(0, length, 1).mT,
        rows=firsts[source] + start,
        spans=spans,
        schema=dataclasses.replace(recordings.schema, recording=layout),
    )
    return Windows(**vars(plain), firsts=firsts)


def _without_padding(signal: Tensor) -> Tensor:
    return signal[: int(real_steps(signal[None])[0].nonzero()[-1]) + 1]


def _layout_for(recordings: Examples, window: str, hop: str | None) -> RecordingLayout:
    """From the user's options, each a number of steps or of seconds, for the training data."""
    schema = recordings.schema
    length, unit = _in_steps(window, schema)
    if length < _FEWEST_STEPS:
        raise CapskitError(
            f"{option('window', window)} is shorter than {_FEWEST_STEPS} steps of this data, which "
            f"are {unit:g} {'s' if window.endswith('s') else 'samples'} apart."
        )
    if length > (longest := max(piece.shape[1] for piece in recordings.originals())):
        are_parts = isinstance(recordings, Recordings) and any(recordings.adjoined)
        what = "run of rows with one label or target" if are_parts else "recording"
        raise CapskitError(
            f"{option('window', window)} is longer than every {what}. The longest has "
            f"{longest * unit:,g}{' s' if window.endswith('s') else ' steps'}."
        )
    apart = length if hop is None else max(1, _in_steps(hop, schema)[0])
    return dataclasses.replace(
        schema.recording, window_steps=length, hop_steps=apart, step_unit=unit
    )


def steps_per_second(schema: Schema) -> float:
    """0, if the data does not say."""
    rate = schema.sample_rate
    return rate / log_mel.hop_of(rate) if rate else schema.recording.steps_per_second


def _in_steps(given: str, schema: Schema) -> tuple[int, float]:
    """The steps, and one step in the unit that is `given`. Of audio, users count the samples."""
    if not given.endswith("s"):
        unit = log_mel.hop_of(schema.sample_rate) if schema.sample_rate else 1
        return round(int(given) / unit), float(unit)
    if not (rate := steps_per_second(schema)):
        raise CapskitError(
            f"This data does not say how many steps make a second, so {given} has no meaning. "
            f"Give {option('window')} and {option('hop')} as numbers of steps."
        )
    return round(float(given[:-1]) * rate), 1 / rate


def advise_if_long(training: Examples) -> None:
    if training.kind != "signal" or training.shape[0] < _LONG:
        return
    steps = int(torch.cat([real_steps(each).sum(1) for each in training.pieces()]).median())
    if steps >= max(_LONG, _STEPS_FOR_EACH_EXAMPLE * len(training)):
        example = option("window", "1s" if training.schema.sample_rate else 1024)
        log.warning(
            "There are only %s examples, of about %s steps each, which is little to learn from. "
            "If a piece of a recording shows its label too, cut them into windows, as with %s.",
            *(f"{len(training):,}", f"{steps:,}", example),
        )
