"""The first capsules, made from an ordinary feature map."""

from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts
from capskit.core.squash import Squash, check_squash, length, squash
from capskit.nn.convolution import Conv2d, Pair


class PrimaryCapsules(nn.Module):
    """A convolution whose channels at each position are read as `types` capsules of `dim`.

    Poses are squashed, after batch norm if asked for, and their lengths are the activations.
    """

    def __init__(
        self,
        in_channels: int,
        types: int,
        dim: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        *,
        squash: Squash = "standard",
        batch_norm: bool = False,
    ) -> None:
        super().__init__()
        require_counts(
            in_channels=in_channels, types=types, dim=dim, kernel_size=kernel_size, stride=stride
        )
        check_squash(squash)
        if isinstance(padding, str):
            raise CapskitError(f"padding must be a number of pixels, got {padding!r}.")
        self.types, self.dim, self.squash = types, dim, squash
        self.conv = Conv2d(in_channels, types * dim, kernel_size, stride, padding, not batch_norm)
        self.norm = nn.BatchNorm2d(types * dim) if batch_norm else nn.Identity()
        nn.init.kaiming_normal_(self.conv.weight, nonlinearity="linear")

    def forward(self, features: Tensor) -> Capsules:
        """`(batch, in_channels, H, W)` to capsules with poses `(batch, H', W', types, dim)`."""
        conv = self.conv
        height, width = (
            max(k - 2 * p, 1) for k, p in zip(conv.kernel_size, conv.padding, strict=True)
        )
        shape = tuple(features.shape)
        if len(shape) != 4 or shape[1] != conv.in_channels or shape[2] < height or shape[3] < width:
            raise CapskitError(
                f"PrimaryCapsules expected features (batch, {conv.in_channels}, height, width) of "
                f"at least {height}x{width}, but got {shape}."
            )
        # Channels must come last before they are split, or a capsule would mix positions.
        grid = self.norm(conv(features)).permute(0, 2, 3, 1).unflatten(-1, (self.types, self.dim))
        pose = squash(grid, self.squash)
        return Capsules(pose, length(pose))
