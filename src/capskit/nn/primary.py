"""The first capsules, made from an ordinary feature map."""

from typing import Literal, cast

from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts
from capskit.core.squash import Squash, check_squash, length, squash
from capskit.kernels.squash.fused import squash_and_measure
from capskit.nn.convolution import convolution_of, run_fused

Sides = int | tuple[int, ...]
Padding = Sides | Literal["same"]
AXIS_NAMES = {1: "steps", 2: "height, width", 3: "depth, height, width"}


def _same_padding(kernel_size: Sides) -> Sides:
    if isinstance(kernel_size, tuple):
        return tuple(cast(int, _same_padding(side)) for side in kernel_size)
    if kernel_size % 2 == 0:
        raise CapskitError(f"padding='same' needs an odd kernel_size here, got {kernel_size}.")
    return kernel_size // 2


class _Primary(nn.Module):
    """A convolution whose channels at each position are read as `types` groups of `width`."""

    def __init__(
        self,
        in_channels: int,
        types: int,
        width: int,
        window: tuple[Sides, Sides, Padding],
        batch_norm: bool,
    ) -> None:
        super().__init__()
        kernel_size, stride, padding = window
        require_counts(in_channels=in_channels, types=types, kernel_size=kernel_size, stride=stride)
        if padding == "same" and stride == 1:
            padding = _same_padding(kernel_size)
        if isinstance(padding, str):
            raise CapskitError(
                f"padding must be a number of pixels, or 'same' at stride 1; got {padding!r}."
            )
        self.types = types
        axes = len(kernel_size) if isinstance(kernel_size, tuple) else 2
        if not 1 <= axes <= 3:
            raise CapskitError(f"kernel_size needs one, two or three sides, got {kernel_size}.")
        conv, norm = convolution_of(axes)
        channels = types * width
        self.conv = conv(in_channels, channels, kernel_size, stride, padding, bias=not batch_norm)
        self.norm = norm(channels) if batch_norm else nn.Identity()
        nn.init.kaiming_normal_(self.conv.weight, nonlinearity="linear")

    def grid(self, features: Tensor) -> Tensor:
        """`(batch, in_channels, H, W)` to `(batch, H', W', types, width)`."""
        conv, shape = self.conv, tuple(features.shape)
        window = zip(conv.kernel_size, conv.padding, strict=True)
        least = [max(side - 2 * pad, 1) for side, pad in window]
        fits = len(shape) == 2 + len(least) and shape[1] == conv.in_channels
        if not fits or any(side < most for side, most in zip(shape[2:], least, strict=True)):
            sides = AXIS_NAMES[len(least)]
            raise CapskitError(
                f"{type(self).__name__} expected features (batch, {conv.in_channels}, {sides}) of "
                f"at least {'x'.join(map(str, least))}, but got {shape}. The sides of "
                "kernel_size give the number of axes, as in (5,) for signals."
            )
        # Channels must come last before they are split, or a capsule would mix positions.
        return run_fused([conv, self.norm], features).movedim(1, -1).unflatten(-1, (self.types, -1))


class PrimaryCapsules(_Primary):
    """A convolution whose channels at each position are read as `types` capsules of `dim`.

    Poses are squashed, after batch norm if asked for, and their lengths are the activations. A
    `kernel_size` of one or three sides, such as `(5,)`, makes a layer for signals or volumes.
    """

    def __init__(
        self,
        in_channels: int,
        types: int,
        dim: int,
        kernel_size: Sides,
        stride: Sides = 1,
        padding: Padding = 0,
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
        if self.squash == "standard":
            return Capsules(*squash_and_measure(self.grid(features)))
        pose = squash(self.grid(features), self.squash)
        return Capsules(pose, length(pose))


class PrimaryMatrixCapsules(_Primary):
    """A convolution that gives each of `types` a 4x4 pose and, by a sigmoid, an activation."""

    def __init__(
        self,
        in_channels: int,
        types: int,
        kernel_size: Sides = 1,
        stride: Sides = 1,
        padding: Padding = 0,
        *,
        batch_norm: bool = False,
    ) -> None:
        super().__init__(in_channels, types, 17, (kernel_size, stride, padding), batch_norm)

    def forward(self, features: Tensor) -> Capsules:
        """`(batch, in_channels, H, W)` to capsules with poses `(batch, H', W', types, 16)`."""
        pose, logit = self.grid(features).split([16, 1], -1)
        return Capsules(pose.contiguous(), logit[..., 0].sigmoid())
