"""Which children a parent sees, on a grid with any number of axes."""

import math
from typing import NamedTuple

import torch
from torch import Tensor


class Axis(NamedTuple):
    """A window along one axis. The fields mean what they do in PyTorch's convolutions."""

    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int
    extra: int
    transposed: bool

    @property
    def parents(self) -> int:
        reach = self.dilation * (self.kernel - 1)
        if self.transposed:
            return (self.size - 1) * self.stride - 2 * self.padding + self.extra + reach + 1
        return (self.size + 2 * self.padding + self.extra - reach - 1) // self.stride + 1

    def children(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """`(parent, slot)` each: the place of the child, and whether there is one."""
        parent = torch.arange(self.parents, device=device)[:, None]
        offset = torch.arange(self.kernel, device=device) * self.dilation - self.padding
        if not self.transposed:
            child = parent * self.stride + offset
            return child, (child >= 0) & (child < self.size)
        child = (parent - offset) // self.stride
        return child, (child >= 0) & (child < self.size) & (child * self.stride + offset == parent)


class Window(NamedTuple):
    """A window that slides over a grid of children. A field has an entry for each axis.

    An empty field has PyTorch's default. `extra` is further padding at the end of an axis. A
    `transposed` window slides over the parents instead, and `extra` then adds parents at the end.
    """

    grid: tuple[int, ...]
    kernel: tuple[int, ...]
    stride: tuple[int, ...] = ()
    padding: tuple[int, ...] = ()
    dilation: tuple[int, ...] = ()
    extra: tuple[int, ...] = ()
    transposed: bool = False

    @property
    def axes(self) -> list[Axis]:
        ones, zeros = (1,) * len(self.grid), (0,) * len(self.grid)
        stride, dilation = self.stride or ones, self.dilation or ones
        padding, extra = self.padding or zeros, self.extra or zeros
        fields = self.grid, self.kernel, stride, padding, dilation, extra
        return [Axis(*each) for each in zip(*fields, [self.transposed] * len(ones), strict=True)]

    @property
    def parent_grid(self) -> tuple[int, ...]:
        return tuple(axis.parents for axis in self.axes)

    @property
    def is_full(self) -> bool:
        """Whether every slot of every window holds a child. A slot is a place in the window."""
        return not (self.transposed or any(self.padding) or any(self.extra))

    @property
    def is_whole(self) -> bool:
        """Whether there is one parent position, which sees every child."""
        return self.kernel == self.grid and self.is_full

    def sources(self, device: torch.device) -> Tensor:
        """`(parent position, slot)`: the position of the child there, counted from 1; or else 0."""
        position = torch.zeros(1, 1, dtype=torch.long, device=device)
        real = torch.ones_like(position, dtype=torch.bool)
        for axis in self.axes:
            child, inside = axis.children(device)
            shape = position.shape[0] * axis.parents, position.shape[1] * axis.kernel
            position = (position[:, None, :, None] * axis.size + child[:, None]).reshape(shape)
            real = (real[:, None, :, None] & inside[:, None]).reshape(shape)
        return (position + 1) * real

    def unfold(self, values: Tensor, sources: Tensor | None = None) -> Tensor:
        """`(batch, position, type, ...)` to `(batch * parent position, slot * type, ...)`.

        A slot without a child is zero. A caller that has the `sources` can give them.
        """
        if self.is_whole:
            return values.flatten(1, 2)
        padded = torch.cat([torch.zeros_like(values[:, :1]), values], 1)
        sources = self.sources(values.device) if sources is None else sources
        seen = padded.index_select(1, sources.flatten())
        return seen.reshape(-1, math.prod(self.kernel) * values.shape[2], *values.shape[3:])

    def fold(self, values: Tensor) -> Tensor:
        """The way back from `unfold`, which sums over the windows that hold a child."""
        by_slot = values.unflatten(1, (math.prod(self.kernel), -1))
        if self.is_whole:
            return by_slot
        sources = self.sources(values.device).flatten()
        seen = by_slot.reshape(-1, len(sources), *by_slot.shape[2:])
        totals = seen.new_zeros(len(seen), 1 + math.prod(self.grid), *seen.shape[2:])
        return totals.index_add_(1, sources, seen)[:, 1:]

    def per_child(self, values: Tensor, reduce: str) -> Tensor:
        """Gives each of `(rows, slot * type)` the "sum" or "amax" over its child's entries."""
        if self.is_whole:
            return values
        types = values.shape[1] // math.prod(self.kernel)
        count = math.prod(self.grid) * types
        numbers = torch.arange(1, count + 1, device=values.device)  # 0 stands for all padding
        child = self.unfold(numbers.view(1, -1, types)).flatten()
        flat = values.reshape(-1, len(child))
        child = child.expand_as(flat)
        totals = flat.new_zeros(flat.shape[0], count + 1)
        totals = totals.scatter_reduce(1, child, flat, reduce, include_self=False)
        return totals.gather(1, child).view_as(values)
