"""What the encoders of sequences share."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.task import real_steps
from capskit.nn.row_norm import RowNorm

_BEND_OF_NOISE = 1.65  # the median size of the second differences of noise whose spread is 1


class StepConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, window: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, window, stride, window // 2, bias=False)
        self.norm = RowNorm(outputs)

    def forward(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Padding is zero before and after, as is what lies beyond the ends."""
        conv, mask = self.conv, mask[:, :: self.conv.stride[0]]
        # As an image of one row with its channels last. conv1d would copy it there and back.
        row, weight = steps[:, None].permute(0, 3, 1, 2), conv.weight[:, :, None]
        weight = weight.to(memory_format=torch.channels_last)
        row = F.conv2d(row, weight, None, (1, conv.stride[0]), (0, conv.kernel_size[0] // 2))
        return self.norm(row.squeeze(2).mT, mask).relu(), mask


def mean_and_spread(signals: list[Tensor]) -> tuple[Tensor, Tensor]:
    """`(channels,)` each, from batches. A channel that never changes gets the spread 1."""
    rows = [x[real_steps(x)][:: x.numel() // 2**16 + 1] for x in signals]
    spread, mean = torch.std_mean(torch.cat(rows).double(), 0, correction=0)
    return mean, spread.where(spread > 1e-6 * mean.abs(), 1)


def own_noise(signals: Tensor, mask: Tensor) -> Tensor:
    """`(batch, 1, channels)`: the spread of white noise that would make each as rough as it is."""
    bends = signals.where(mask[..., None], torch.nan).diff(2, dim=1).abs()
    return bends.nanmedian(1, keepdim=True).values.nan_to_num() / _BEND_OF_NOISE
