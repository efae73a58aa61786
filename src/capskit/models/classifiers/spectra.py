"""The front end for signals that oscillate: spectra of frames, at a short and a long scale.

Short frames show when something happens, such as the knocks of a bearing, and long frames show at
which frequency. Each length of frame is a view of the signal, with an encoder of its own.
"""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.task import real_steps
from capskit.data.examples import Examples
from capskit.models.classifiers.step_layers import StepConvolution, mean_and_spread

_SHORTEST_FRAME, _LONGEST_FRAME = 16, 256
_FEWEST_CYCLES = 16  # in an example. What is slower is a shape
_JUDGED = 256
_FAINTEST = 1e-6  # as a share of the power of the training signals
_KNOTS = 16  # of the random curve that colours a spectrum in training
_RIPPLE, _CHANGE_OF_SPEED = 2, 0.08  # for a `colouring` of 1: in log power, and as a share


def frames_for(training: Examples) -> tuple[int, ...]:
    """No frames, unless half of the power of a typical channel lies in fast oscillations."""
    some = training.take(slice(None, None, len(training) // _JUDGED + 1)).inputs
    shares = []
    for signal, real in zip(some, real_steps(some), strict=True):
        power = torch.fft.rfft(signal[real].nan_to_num(), dim=0)[1:].abs().square()
        shares.append(power[_FEWEST_CYCLES:].sum(0) / power.sum(0))
    if not torch.cat(shares).nanmedian() > 0.5:
        return ()
    quarter = 2 ** int(math.log2(real_steps(some).sum(1).median() / 4))
    longer = min(_LONGEST_FRAME, quarter)
    return tuple(sorted({max(_SHORTEST_FRAME, each) for each in (longer // 4, longer)}))


class SpectralView(nn.Module):
    """Gives a step for every `stride` steps of a signal. `frame` and `stride` are powers of two."""

    basis: Tensor
    colours: Tensor
    mean: Tensor
    spread: Tensor

    def __init__(
        self, channels: int, frame: int, stride: int, widths: Sequence[int], colouring: float
    ) -> None:
        super().__init__()
        self.hop, self.colouring = min(frame // 2, stride), colouring
        self.bins = frame // 2 + 1
        # As filters, since few runtimes of ONNX have a Fourier transform.
        angles = 2 * math.pi / frame * torch.outer(torch.arange(self.bins), torch.arange(frame))
        window = torch.hann_window(frame)
        basis = torch.cat([angles.cos(), angles.sin()]) * window / window.norm()
        self.register_buffer("basis", basis[:, None], persistent=False)
        colours = F.interpolate(torch.eye(_KNOTS)[None], self.bins, mode="linear")[0]
        self.register_buffer("colours", colours, persistent=False)
        width = channels * (self.bins + 1)
        self.register_buffer("mean", torch.zeros(width))
        self.register_buffer("spread", torch.ones(width))

        halvings, self.layers = int(math.log2(stride / self.hop)), nn.ModuleList()
        for index in range(max(len(widths), halvings)):
            outputs = widths[min(index, len(widths) - 1)]
            self.layers.append(StepConvolution(width, outputs, 5, 2 if index < halvings else 1))
            width = outputs
        self.width = width

    def initialise(self, batches: Sequence[tuple[Tensor, Tensor]]) -> None:
        """From arguments of `forward`."""
        frames = [
            self._frames(signals, 0).where(mask[:, :: self.hop, None], torch.nan)
            for signals, mask in batches
        ]
        mean, spread = mean_and_spread(frames)
        self.mean.copy_(mean)
        self.spread.copy_(spread)

    def forward(self, signals: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Scaled `(batch, steps, channels)` with zeros for padding, to `(batch, fewer, width)`."""
        frames, mask = self._frames(signals, self.colouring * self.training), mask[:, :: self.hop]
        frames = ((frames - self.mean) / self.spread).where(mask[..., None], 0)
        for layer in self.layers:
            frames, mask = layer(frames, mask)
        return frames, mask

    def _frames(self, signals: Tensor, colouring: float) -> Tensor:
        """Each channel's log power in every bin, and its local mean, which keeps slow shapes."""
        half = self.basis.shape[2] // 2
        padded = F.pad(signals.mT.flatten(0, 1)[:, None], (half, half - 1))
        real, imaginary = F.conv1d(padded, self.basis, stride=self.hop).mT.chunk(2, 2)
        power = (real.square() + imaginary.square() + _FAINTEST).log()
        level = real[..., :1] / self.basis[0].sum()
        if colouring:  # another sensor, mounting or load has another offset, gain and response
            draws = colouring * torch.randn(len(power), 1, _KNOTS + 2, device=power.device)
            offset, gain, response = draws.tensor_split([1, 2], 2)
            power, level = power + gain + response @ self.colours, level + offset / 2
            power = _with_other_lines(power, colouring, signals.shape[2])
        by_channel = torch.cat([power, level], 2).unflatten(0, (-1, signals.shape[2]))
        return by_channel.transpose(1, 2).flatten(2)


def _with_other_lines(power: Tensor, colouring: float, channels: int) -> Tensor:
    """Of `(batch * channels, frames, bins)`. At another speed, lines move and change in height."""
    count, _, bins = power.shape
    ripple = torch.randn(count, 1, bins // 2 + 1, device=power.device)
    power = power + _RIPPLE * colouring * F.interpolate(ripple, bins, mode="linear")
    draws = 2 * torch.rand(count // channels, 1, 1, device=power.device) - 1
    speeds = (_CHANGE_OF_SPEED * colouring * draws).exp().repeat_interleave(channels, 0)
    places = (speeds * torch.arange(bins, device=power.device)).clamp(max=bins - 1).expand_as(power)
    below, above = (power.gather(2, each.long()) for each in (places.floor(), places.ceil()))
    return below + (above - below) * places.frac()
