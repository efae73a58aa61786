"""The capsule layer in which a parent hears the children in its window."""

import math

from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts
from capskit.core.window import Window
from capskit.nn.convolution import Pair
from capskit.nn.routed import RoutedLayer, Transform, is_matrix, regroup
from capskit.routing import LayerShape, Routing, Votes


class CapsuleConv2d(RoutedLayer):
    """Routes poses `(batch, H, W, in_types, in_dim)` to `(batch, H', W', out_types, out_dim)`.

    A child's couplings sum to one over every parent, at every position, that sees it. Padding
    adds places but no children. `weight` is `(*kernel_size, in_types, out_types, out_dim, in_dim)`,
    and ends in `(4, 4)` instead under the "matrix" transform. The default routing is
    `DynamicRouting()`.
    """

    def __init__(
        self,
        in_types: int,
        in_dim: int,
        out_types: int,
        out_dim: int,
        kernel_size: Pair,
        stride: Pair = 1,
        padding: Pair = 0,
        *,
        routing: Routing | None = None,
        transform: Transform = "linear",
    ) -> None:
        require_counts(in_types=in_types, in_dim=in_dim, out_types=out_types, out_dim=out_dim)
        kernel, step = _pair("kernel_size", kernel_size, 1), _pair("stride", stride, 1)
        overlap = math.prod(max(1, size / by) for size, by in zip(kernel, step, strict=True))
        matrix = is_matrix(transform, in_dim, out_dim)
        shape = LayerShape(
            math.prod(kernel) * in_types, in_dim, out_types, out_dim, matrix, overlap
        )
        super().__init__(shape, (*kernel, in_types), routing, transform)
        self.in_types, self.kernel_size, self.stride = in_types, kernel, step
        self.padding = _pair("padding", padding, 0)

    def check(self, pose_shape: tuple[int, ...]) -> None:
        height, width = (max(self.kernel_size[i] - 2 * self.padding[i], 1) for i in (0, 1))
        capsule = (self.in_types, self.shape.in_dim)
        if pose_shape[3:] != capsule or pose_shape[1] < height or pose_shape[2] < width:
            raise CapskitError(
                f"CapsuleConv2d expected poses (batch, height, width, {capsule[0]}, {capsule[1]}) "
                f"on a grid of at least {height}x{width}, but got {pose_shape}."
            )

    def wire(self, children: Capsules, weight: Tensor, record: list[Tensor] | None) -> Votes:
        window = self._window(children)
        children = regroup(children, math.prod(window.grid), self.in_types)
        return Votes(children, weight.flatten(0, 1), window, self.shape.matrix, None, record)

    def arrange(self, values: Tensor, children: Capsules) -> Tensor:
        return values.unflatten(0, (children.pose.shape[0], *self._window(children).parent_grid))

    def _window(self, children: Capsules) -> Window:
        _, height, width, *_ = children.pose.shape
        return Window((height, width), self.kernel_size, self.stride, self.padding)

    def extra_repr(self) -> str:
        sizes = (self.in_types, self.shape.in_dim, self.shape.parents, self.shape.out_dim)
        window = (self.kernel_size, self.stride, self.padding)
        return f"{', '.join(map(str, sizes + window))}, routing={self.routing}"


def _pair(name: str, value: Pair, least: int) -> tuple[int, int]:
    pair = tuple(value) if isinstance(value, tuple | list) else (value, value)
    if len(pair) != 2 or not all(isinstance(each, int) and each >= least for each in pair):
        raise CapskitError(f"{name} must be one or two whole numbers from {least}, got {value!r}.")
    return pair[0], pair[1]
