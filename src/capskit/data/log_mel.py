"""The front end for audio. A checkpoint's `sample_rate` fixes all of it, so it must not change."""

import functools
import math

import torch
from torch import Tensor

BANDS = 40
FRAMES_PER_SECOND = 100
_WINDOW_SECONDS = 0.025
_QUIETEST = 1e-10  # the power of the rounding noise in 16-bit audio, roughly
_SILENCE, _FAINTEST_BAND = 1e-4, 1e-6  # as shares of the power of a clip's loudest frame


def hop_of(rate: int) -> int:
    """The samples from one frame to the next."""
    return rate // FRAMES_PER_SECOND


def log_mel(wave: Tensor, rate: int) -> Tensor:
    """`(samples,)` in [-1, 1] to `(frames, BANDS)`: the log of the power in each mel band.

    Of `(channels, samples)`, the channels' powers are averaged.
    """
    powers = torch.stack([_powers(channel, rate) for channel in torch.atleast_2d(wave)])
    return (powers.mean(0) + _QUIETEST).log()


def levelled(frames: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Log-mel `(batch, steps, BANDS)`, relative to the loudest frame of each, and their mask.

    The mask leaves out silence, so neither that nor the loudness of a clip can matter.
    """
    powers = (frames.where(mask[..., None], math.log(_QUIETEST)).exp() - _QUIETEST).clamp_min(0)
    loudness = powers.sum(2)
    loudest = loudness.amax(1, keepdim=True).clamp_min(_QUIETEST)
    audible = loudness >= _SILENCE * loudness.amax(1, keepdim=True)
    return (powers / loudest[..., None] + _FAINTEST_BAND).log(), mask & audible


def _powers(wave: Tensor, rate: int) -> Tensor:
    window = torch.hann_window(round(_WINDOW_SECONDS * rate))
    size = 2 ** math.ceil(math.log2(len(window)))
    spectra = torch.stft(
        wave,
        size,
        hop_length=hop_of(rate),
        win_length=len(window),
        window=window / window.sum(),
        pad_mode="constant",
        return_complex=True,
    )
    return spectra.abs().square().T @ _filters(rate, size)


@functools.cache
def _filters(rate: int, size: int) -> Tensor:
    """`(frequency, band)`: triangles, evenly spaced on the scale log(1 + f / 700)."""
    mels = (torch.fft.rfftfreq(size, 1 / rate) / 700).log1p()
    spacing = mels[-1] / (BANDS + 1)
    return (1 - (mels[:, None] / spacing - torch.arange(1, BANDS + 1)).abs()).clamp_min(0)
