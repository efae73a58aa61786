"""Audio files of any rate and length, as signals of log-mel frames."""

import contextlib
import dataclasses
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data import limits, store
from capskit.data.examples import Examples, unlabelled
from capskit.data.log_mel import BANDS, FRAMES_PER_SECOND, log_mel
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import DAMAGE, Tree

_LOWEST_RATE, _HIGHEST_RATE = 1000, 48_000


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Examples:
    """Unlabelled `(frames, BANDS)` signals. Its `rows` are the indices of the readable ones."""
    rate = reading.schema.sample_rate if reading.schema else _usual_rate(tree, names)
    if not rate:
        raise CapskitError(f"{tree.shown(names[0])} is audio, and the training data was not.")
    clips = {}
    for index, name in enumerate(names):
        with reading.noting_faults(tree.shown(name)), _opened(tree, name) as file:
            clips[index] = log_mel(_wave(file, rate), rate)
    longest = max(map(len, clips.values()), default=1)
    signals = store.allocate((len(names), longest, BANDS), torch.float32).fill_(torch.nan)
    for index, clip in clips.items():
        signals[index, : len(clip)] = clip
    examples = unlabelled(signals, "signal").named(names).take(torch.tensor([*clips]).long())
    return dataclasses.replace(examples, schema=reading.decided(sample_rate=rate))


@contextlib.contextmanager
def _opened(tree: Tree, name: str) -> Iterator[Any]:
    import soundfile

    try:
        with tree.open(name) as stream, soundfile.SoundFile(stream) as file:
            yield file
    except DAMAGE as error:
        reason = str(getattr(error, "error_string", error)).rstrip(".")
        raise CapskitError(f"Cannot read the audio {tree.shown(name)}: {reason}.") from error


def _usual_rate(tree: Tree, names: Sequence[str]) -> int:
    rates = []
    for name in names:
        with contextlib.suppress(CapskitError), _opened(tree, name) as file:
            rates.append(file.samplerate)
    return min(max(statistics.median_low(rates or [0]), _LOWEST_RATE), _HIGHEST_RATE)


def _wave(file: Any, rate: int) -> Tensor:
    """`(samples,)`: the mean of the channels, at `rate`."""
    from scipy.signal import resample_poly

    limits.require_few_steps("it", FRAMES_PER_SECOND * file.frames // file.samplerate)
    limits.require_memory("it", 8 * file.frames * file.channels, "Cut it up")
    wave = file.read(dtype="float32", always_2d=True).mean(1)
    if not len(wave) or not math.isfinite(wave.sum()):
        raise ValueError("it is empty, or has samples that are not finite")
    return torch.from_numpy(resample_poly(wave, rate, file.samplerate)).float()
