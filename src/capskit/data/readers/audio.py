"""Audio files of any rate and length, as signals of log-mel frames."""

import contextlib
import math
import statistics
from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data import limits
from capskit.data.examples import Examples
from capskit.data.log_mel import FRAMES_PER_SECOND, log_mel
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import DAMAGE, Tree
from capskit.data.recordings import Recordings
from capskit.data.schema import Schema

_LOWEST_RATE, _HIGHEST_RATE = 1000, 48_000


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Examples:
    """Unlabelled `(frames, BANDS)` signals. Its `rows` are the indices of the readable ones."""
    schema = reading.schema or Schema(sample_rate=_usual_rate(tree, names), mixes_powers=True)
    if not schema.sample_rate:
        raise CapskitError(f"{tree.shown(names[0])} is audio, and the training data was not.")
    clips = {}
    for index, name in enumerate(names):
        with reading.noting_faults(tree.shown(name)), _opened(tree, name) as file:
            if not reading.keeps_whole:
                limits.require_few_steps("it", FRAMES_PER_SECOND * file.frames // file.samplerate)
            clips[index] = log_mel(_waves(file, schema), schema.sample_rate)
    recordings = Recordings.of(clips, names, schema)
    return recordings if reading.keeps_whole else recordings.padded()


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


def _waves(file: Any, schema: Schema) -> Tensor:
    """`(channels, samples)`, at the schema's rate."""
    from scipy.signal import resample_poly

    limits.require_memory("it", 48 * file.frames * file.channels, "Cut it up")
    waves = file.read(dtype="float32", always_2d=True)
    if not len(waves) or not math.isfinite(waves.sum()):
        raise ValueError("it is empty, or has samples that are not finite")
    waves = waves if schema.mixes_powers else waves.mean(1, keepdims=True)
    return torch.from_numpy(resample_poly(waves, schema.sample_rate, file.samplerate).T).float()
