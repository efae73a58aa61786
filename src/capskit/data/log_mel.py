"""The front end for audio. A checkpoint's `sample_rate` fixes all of it, so it must not change."""

import functools
import math

import torch
from torch import Tensor

BANDS = 40
FRAMES_PER_SECOND = 100
_WINDOW_SECONDS = 0.025
_QUIETEST = 1e-10  # the power of the rounding noise in 16-bit audio, roughly


def log_mel(wave: Tensor, rate: int) -> Tensor:
    """`(samples,)` in [-1, 1] to `(frames, BANDS)`: the log of the power in each mel band."""
    window = torch.hann_window(round(_WINDOW_SECONDS * rate))
    size = 2 ** math.ceil(math.log2(len(window)))
    spectra = torch.stft(
        wave,
        size,
        hop_length=rate // FRAMES_PER_SECOND,
        win_length=len(window),
        window=window / window.sum(),
        pad_mode="constant",
        return_complex=True,
    )
    return (spectra.abs().square().T @ _filters(rate, size) + _QUIETEST).log()


@functools.cache
def _filters(rate: int, size: int) -> Tensor:
    """`(frequency, band)`: triangles, evenly spaced on the scale log(1 + f / 700)."""
    mels = (torch.fft.rfftfreq(size, 1 / rate) / 700).log1p()
    spacing = mels[-1] / (BANDS + 1)
    return (1 - (mels[:, None] / spacing - torch.arange(1, BANDS + 1)).abs()).clamp_min(0)
