"""The capsule layer in which every child votes for every parent."""

import math
from typing import Any

import torch
from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.settings import require_counts
from capskit.core.window import Window
from capskit.nn.routed import RoutedLayer, Transform, is_matrix, regroup
from capskit.routing import LayerShape, Routing, Votes


class CapsuleLinear(RoutedLayer):
    """Routes poses `(batch, *child, in_dim)` to parents `(batch, out_capsules, out_dim)`.

    Several child axes, such as a grid and its types, are flattened. `weight` is
    `(child, parent, out_dim, in_dim)`, and ends in `(4, 4)` instead under the "matrix" transform.

    Args:
        in_capsules: the number of children. With None there may be any number, in any order, and
            all share `(parent, out_dim, in_dim)`.
        routing: by default `DynamicRouting()`.
        transform: a vote is a "linear" map of the pose, or the "matrix" product pose x weight.
            For `InterestRouting`, also a "single" `(out_dim, in_dim)` map for all pairs, or "none".
        types: with `in_capsules=None`, takes `(batch, *grid, types, in_dim)` for any grid, and
            shares `(type, parent, out_dim, in_dim)` over it.
        coordinates: with `types`, adds each child's place on the grid, from 0 to 1 per axis, to its
            votes: to the last column of a matrix, or to the first entries of a vector.
    """

    def __init__(
        self,
        in_capsules: int | None,
        in_dim: int,
        out_capsules: int,
        out_dim: int,
        *,
        routing: Routing | None = None,
        transform: Transform = "linear",
        types: int | None = None,
        coordinates: bool = False,
    ) -> None:
        counts = {"in_capsules": in_capsules, "types": types}
        voters = {name: count for name, count in counts.items() if count is not None}
        require_counts(**voters, in_dim=in_dim, out_capsules=out_capsules, out_dim=out_dim)
        if len(voters) > 1 or (coordinates and types is None):
            raise CapskitError(
                "types shares weights over any grid, so it needs in_capsules=None; and coordinates "
                "needs types."
            )
        matrix = is_matrix(transform, in_dim, out_dim)
        shape = LayerShape(in_capsules, in_dim, out_capsules, out_dim, matrix)
        super().__init__(shape, tuple(voters.values()), routing, transform)
        self.types, self.coordinates = types, coordinates

    def check(self, pose_shape: tuple[int, ...]) -> None:
        children, in_dim = self.shape.children, self.shape.in_dim
        fits = len(pose_shape) >= 3 and pose_shape[-1] == in_dim
        if self.types is not None:
            expected = f"(batch, *grid, {self.types}, {in_dim})"
            fits = fits and pose_shape[-2] == self.types
            if self.coordinates:
                most = 4 if self.shape.matrix else self.shape.out_dim
                expected += f" with 1 to {most} grid axes"
                fits = fits and 1 <= len(pose_shape) - 3 <= most
        else:
            expected = f"(batch, {children or 'children'}, {in_dim}), or a grid of as many children"
            fits = fits and (children is None or math.prod(pose_shape[1:-1]) == children)
        if not fits:
            raise CapskitError(f"CapsuleLinear expected poses {expected}, but got {pose_shape}.")

    def wire(self, children: Capsules, weight: Tensor, record: list[Tensor] | None) -> Votes:
        types = self.shape.children or self.types or 1
        positions = 1 if self.shape.children else math.prod(children.pose.shape[1:-1]) // types
        offsets = self._offsets(children.pose) if self.coordinates else None
        children = regroup(children, positions, types)
        weight = weight.view(1, types, *weight.shape[-3:])
        window = Window((positions, 1), (positions, 1))
        return Votes(children, weight, window, self.shape.matrix, offsets, record)

    def _offsets(self, pose: Tensor) -> Tensor:
        """`(position, out_dim)`: the centre of each cell of the grid."""
        like: dict[str, Any] = {"dtype": pose.dtype, "device": pose.device}
        centres = [(torch.arange(size, **like) + 0.5) / size for size in pose.shape[1:-2]]
        places = torch.stack(torch.meshgrid(*centres, indexing="ij"), -1).flatten(0, -2)
        entries = torch.eye(self.shape.out_dim, **like)
        return places @ (entries[3::4] if self.shape.matrix else entries)[: len(centres)]

    def extra_repr(self) -> str:
        sizes = (self.shape.children, self.shape.in_dim, self.shape.parents, self.shape.out_dim)
        return f"{', '.join(map(str, sizes))}, routing={self.routing}"
