"""Which children a parent sees."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor


class Window(NamedTuple):
    """A window that slides over a grid of children. Each field is (along y, along x)."""

    grid: tuple[int, int]
    kernel: tuple[int, int]
    stride: tuple[int, int] = (1, 1)
    padding: tuple[int, int] = (0, 0)

    @property
    def parent_grid(self) -> tuple[int, int]:
        height, width = (
            (size + 2 * padding - kernel) // stride + 1
            for size, kernel, stride, padding in zip(*self, strict=True)
        )
        return height, width

    @property
    def is_whole(self) -> bool:
        """Whether there is one parent position, which sees every child."""
        return self.kernel == self.grid and self.padding == (0, 0)

    def unfold(self, values: Tensor) -> Tensor:
        """`(batch, position, type, ...)` to `(batch * parent position, slot * type, ...)`.

        A slot is a place in the window. Padding is zero.
        """
        if self.is_whole:
            return values.flatten(1, 2)
        rest, (down, across) = values.shape[3:], self.padding
        grid = F.pad(values.flatten(2).unflatten(1, self.grid), (0, 0, across, across, down, down))
        for axis in (0, 1):
            grid = grid.unfold(axis + 1, self.kernel[axis], self.stride[axis])
        children = self.kernel[0] * self.kernel[1] * values.shape[2]
        return grid.movedim(3, -1).reshape(-1, children, *rest)

    def fold(self, values: Tensor) -> Tensor:
        """The way back from `unfold`, which sums over the windows that hold a child."""
        slots, rest = self.kernel[0] * self.kernel[1], values.shape[2:]
        if self.is_whole:
            return values.unflatten(1, (slots, -1))
        rows, types = self.parent_grid[0] * self.parent_grid[1], values.shape[1] // slots
        columns = (
            values.reshape(len(values) // rows, rows, slots, -1).permute(0, 3, 2, 1).flatten(1, 2)
        )
        grid = F.fold(columns, self.grid, self.kernel, padding=self.padding, stride=self.stride)
        return grid.flatten(2).mT.unflatten(2, (types, *rest))

    def per_child(self, values: Tensor, reduce: str) -> Tensor:
        """Gives each of `(rows, slot * type)` the "sum" or "amax" over its child's entries."""
        if self.is_whole:
            return values
        types = values.shape[1] // (self.kernel[0] * self.kernel[1])
        count = self.grid[0] * self.grid[1] * types
        numbers = torch.arange(1, count + 1, device=values.device)  # 0 stands for all padding
        child = self.unfold(numbers.view(1, -1, types)).flatten()
        flat = values.reshape(-1, len(child))
        child = child.expand_as(flat)
        totals = flat.new_zeros(flat.shape[0], count + 1)
        totals = totals.scatter_reduce(1, child, flat, reduce, include_self=False)
        return totals.gather(1, child).view_as(values)
