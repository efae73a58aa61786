"""The capsule layers in which a parent hears the children in its window."""

import math
from typing import ClassVar, Literal

from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts
from capskit.core.window import Window
from capskit.nn.primary import AXIS_NAMES, Sides
from capskit.nn.routed import RoutedLayer, Transform, is_matrix, regroup
from capskit.routing import LayerShape, Routing, Votes


class CapsuleConv(RoutedLayer):
    """The one wiring of windows. A subclass says how many axes it has."""

    axes: ClassVar[int]
    transposed: ClassVar[bool] = False

    def __init__(
        self,
        in_types: int,
        in_dim: int,
        out_types: int,
        out_dim: int,
        kernel_size: Sides,
        stride: Sides = 1,
        padding: Sides | Literal["same", "valid"] = 0,
        dilation: Sides = 1,
        *,
        routing: Routing | None = None,
        transform: Transform = "linear",
    ) -> None:
        require_counts(in_types=in_types, in_dim=in_dim, out_types=out_types, out_dim=out_dim)
        kernel, step = self._sides("kernel_size", kernel_size, 1), self._sides("stride", stride, 1)
        matrix = is_matrix(transform, in_dim, out_dim)
        slots, filled = math.prod(kernel), 1.0
        overlap = math.prod(max(1, size / by) for size, by in zip(kernel, step, strict=True))
        if self.transposed:  # a child reaches a whole window, and few slots hold one
            overlap, filled = slots, overlap / slots
        shape = LayerShape(slots * in_types, in_dim, out_types, out_dim, matrix, overlap, filled)
        super().__init__(shape, (*kernel, in_types), routing, transform)
        self.in_types, self.kernel_size, self.stride = in_types, kernel, step
        self.dilation = self._sides("dilation", dilation, 1)
        if padding == "same":
            self.padding, self.extra = self._same_padding()
        else:
            self.padding = self._sides("padding", 0 if padding == "valid" else padding, 0)
            self.extra = (0,) * self.axes

    def window(self, grid: tuple[int, ...]) -> Window:
        sides = self.kernel_size, self.stride, self.padding, self.dilation, self.extra
        return Window(tuple(grid), *sides, self.transposed)

    def check(self, pose_shape: tuple[int, ...]) -> None:
        grid, capsule = pose_shape[1:-2], (self.in_types, self.shape.in_dim)
        fits = len(grid) == self.axes and pose_shape[-2:] == capsule
        if not fits or any(side < 1 for side in (*grid, *self.window(grid).parent_grid)):
            raise CapskitError(
                f"{type(self).__name__} expected poses (batch, {AXIS_NAMES[self.axes]}, "
                f"{capsule[0]}, {capsule[1]}) on a grid of at least {self._smallest_grid()}, but "
                f"got {pose_shape}."
            )

    def wire(self, children: Capsules, weight: Tensor, record: list[Tensor] | None) -> Votes:
        window = self.window(children.pose.shape[1:-2])
        children = regroup(children, math.prod(window.grid), self.in_types)
        by_slot = weight.flatten(0, self.axes - 1)
        return Votes(children, by_slot, window, self.shape.matrix, None, record)

    def arrange(self, values: Tensor, children: Capsules) -> Tensor:
        parent_grid = self.window(children.pose.shape[1:-2]).parent_grid
        return values.unflatten(0, (children.pose.shape[0], *parent_grid))

    def extra_repr(self) -> str:
        sizes = (self.in_types, self.shape.in_dim, self.shape.parents, self.shape.out_dim)
        window = (self.kernel_size, self.stride, self.padding, self.dilation)
        return f"{', '.join(map(str, sizes + window))}, routing={self.routing}"

    def _sides(self, name: str, value: object, least: int) -> tuple[int, ...]:
        sides = tuple(value) if isinstance(value, tuple | list) else (value,) * self.axes
        whole = [each for each in sides if isinstance(each, int) and each >= least]
        if not len(whole) == len(sides) == self.axes:
            words = ", or 'same' or 'valid'" if name == "padding" else ""
            raise CapskitError(
                f"{name} must be a whole number from {least}, or one for each axis "
                f"({AXIS_NAMES[self.axes]}){words}; got {value!r}."
            )
        return tuple(whole)

    def _same_padding(self) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """What both ends of each axis get, and the `extra` of a `Window`."""
        if not self.transposed and max(self.stride) > 1:
            raise CapskitError(
                f"As in PyTorch, padding='same' needs stride 1, but the stride is {self.stride}. "
                "Give the padding as a number."
            )
        sides = zip(self.kernel_size, self.dilation, self.stride, strict=True)
        totals = [dilation * (kernel - 1) + 1 - stride for kernel, dilation, stride in sides]
        padding = tuple(max(total, 0) // 2 for total in totals)
        sign = -1 if self.transposed else 1  # there, padding takes parents away
        extra = tuple(sign * (each - 2 * end) for each, end in zip(totals, padding, strict=True))
        return padding, extra

    def _smallest_grid(self) -> str:
        sides = []
        for axis in self.window((1,) * self.axes).axes:
            while axis.parents < 1:
                axis = axis._replace(size=axis.size + 1)
            sides.append(str(axis.size))
        return "x".join(sides)


class CapsuleConv1d(CapsuleConv):
    """As `CapsuleConv2d`, for poses `(batch, steps, in_types, in_dim)`."""

    axes = 1


class CapsuleConv2d(CapsuleConv):
    """Routes poses `(batch, H, W, in_types, in_dim)` to `(batch, H', W', out_types, out_dim)`.

    `kernel_size`, `stride`, `padding` and `dilation` are as in PyTorch. A child's couplings sum to
    one over every parent, at every position, that sees it. Padding adds places but no children.
    `weight` is `(*kernel_size, in_types, out_types, out_dim, in_dim)`, and ends in `(4, 4)` instead
    under the "matrix" transform. The default routing is `DynamicRouting()`.
    """

    axes = 2


class CapsuleConv3d(CapsuleConv):
    """As `CapsuleConv2d`, for poses `(batch, D, H, W, in_types, in_dim)`."""

    axes = 3


class CapsuleConvTranspose2d(CapsuleConv):
    """As `CapsuleConv2d`, but each child votes for a window of parents, which enlarges the grid.

    The parents' grid is that of `torch.nn.ConvTranspose2d`. With `padding="same"` it is exactly
    `stride` times that of the children.
    """

    axes, transposed = 2, True
