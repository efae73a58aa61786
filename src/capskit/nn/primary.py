"""The first capsules, made from an ordinary feature map."""

from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts
from capskit.core.squash import Squash, check_squash, length, squash
from capskit.nn.convolution import Conv2d, Pair


class _Primary(nn.Module):
    """A convolution whose channels at each position are read as `types` groups of `width`."""

    def __init__(
        self, in_channels: int, types: int, width: int, window: tuple[Pair, ...], batch_norm: bool
    ) -> None:
        super().__init__()
        kernel_size, stride, padding = window
        require_counts(in_channels=in_channels, types=types, kernel_size=kernel_size, stride=stride)
        if isinstance(padding, str):
            raise CapskitError(f"padding must be a number of pixels, got {padding!r}.")
        self.types = types
        self.conv = Conv2d(in_channels, types * width, kernel_size, stride, padding, not batch_norm)
        self.norm = nn.BatchNorm2d(types * width) if batch_norm else nn.Identity()
        nn.init.kaiming_normal_(self.conv.weight, nonlinearity="linear")

    def grid(self, features: Tensor) -> Tensor:
        """`(batch, in_channels, H, W)` to `(batch, H', W', types, width)`."""
        conv, shape = self.conv, tuple(features.shape)
        height, width = (max(conv.kernel_size[i] - 2 * conv.padding[i], 1) for i in (0, 1))
        if len(shape) != 4 or shape[1] != conv.in_channels or shape[2] < height or shape[3] < width:
            raise CapskitError(
                f"{type(self).__name__} expected features (batch, {conv.in_channels}, height, "
                f"width) of at least {height}x{width}, but got {shape}."
            )
        # Channels must come last before they are split, or a capsule would mix positions.
        return self.norm(conv(features)).permute(0, 2, 3, 1).unflatten(-1, (self.types, -1))


class PrimaryCapsules(_Primary):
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
        require_counts(dim=dim)
        check_squash(squash)
        super().__init__(in_channels, types, dim, (kernel_size, stride, padding), batch_norm)
        self.squash = squash

    def forward(self, features: Tensor) -> Capsules:
        """`(batch, in_channels, H, W)` to capsules with poses `(batch, H', W', types, dim)`."""
        pose = squash(self.grid(features), self.squash)
        return Capsules(pose, length(pose))


class PrimaryMatrixCapsules(_Primary):
    """A convolution that gives each of `types` a 4x4 pose and, by a sigmoid, an activation."""

    def __init__(
        self,
        in_channels: int,
        types: int,
        kernel_size: Pair = 1,
        stride: Pair = 1,
        padding: Pair = 0,
        *,
        batch_norm: bool = False,
    ) -> None:
        super().__init__(in_channels, types, 17, (kernel_size, stride, padding), batch_norm)

    def forward(self, features: Tensor) -> Capsules:
        """`(batch, in_channels, H, W)` to capsules with poses `(batch, H', W', types, 16)`."""
        pose, logit = self.grid(features).split([16, 1], -1)
        return Capsules(pose.contiguous(), logit[..., 0].sigmoid())
