"""Tiled convolution on the compiled kernels: expand, multiply plane by plane, collapse.

*Planes* are transformed tiles, `(tile, plane, channel)`. The gradients use the same three
operations, since expanding and collapsing are each other's adjoint.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.library import custom_op

from capskit.kernels import dispatch, native
from capskit.kernels.convolution import plan, reference
from capskit.kernels.convolution.plan import output_size

_FEWEST_TAPS = 10


def tiles_for(
    images: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int]
) -> list[int] | None:
    """The tile sizes for `conv2d`; None where it does not apply, or would be slower."""
    # Its general transforms cost more than small filters can save.
    if weight.shape[2:].numel() < _FEWEST_TAPS or not dispatch.use_kernel(images, weight):
        return None
    outputs = list(map(output_size, images.shape[2:], weight.shape[2:], stride, padding))
    channels = weight.shape[1], weight.shape[0]
    return plan.choose_tiles(images.shape[0], channels, outputs, weight.shape[2:], stride)


def conv2d(
    images: Tensor, weight: Tensor, stride: Sequence[int], padding: Sequence[int], tile: list[int]
) -> Tensor:
    """`reference.conv2d`. The result has its channels last."""
    return dispatch.call_operator(tiled_conv2d, images, weight, [*stride], [*padding], tile)[0]


class _Cut(NamedTuple):
    """How one axis of a tensor is cut into tiles, and the matrix that transforms each."""

    size: int
    tiles: int
    step: int
    padding: int
    matrix: Tensor


class _Tiling(NamedTuple):
    y: _Cut
    x: _Cut

    def expand(self, images: Tensor) -> Tensor:
        """`(count, channel, H, W)` to planes."""
        count, channels = images.shape[:2]
        planes = len(self.y.matrix) * len(self.x.matrix)
        result = images.new_empty(count * self.y.tiles * self.x.tiles, planes, channels)
        if not images.is_contiguous():
            images = native.channels_last(images)
        self._run("tiles_expand", images, result)
        return result

    def collapse(self, planes: Tensor, channels_last: bool = True) -> Tensor:
        """Planes to `(count, channel, H, W)`."""
        count = len(planes) // (self.y.tiles * self.x.tiles)
        shape = count, planes.shape[2], self.y.size, self.x.size
        result = (
            native.empty_channels_last(planes, shape) if channels_last else planes.new_empty(shape)
        )
        self._run("tiles_collapse", result, planes)
        return result

    def _run(self, name: str, images: Tensor, planes: Tensor) -> None:
        axes: list[Tensor | Sequence[int]] = []
        for size, tiles, step, padding, matrix in self:
            axes += [(size, tiles, matrix.shape[1], step, padding, matrix.shape[0]), matrix]
        channels_first = not images.is_contiguous(memory_format=torch.channels_last)
        native.call(name, images, planes, *images.shape[:2], channels_first, *axes)


class _Layout:
    """The tilings of one convolution's three tensors, and which planes multiply."""

    def __init__(self, *per_axis: Sequence[int]) -> None:
        """Takes (y, x) pairs: the image size, kernel size, stride, padding and tile size."""
        images, filters, outputs, points = [], [], [], []
        for size, kernel, stride, padding, tile in zip(*per_axis, strict=True):
            axis = plan.axis_plan(kernel, stride, tile)
            out_size = output_size(size, kernel, stride, padding)
            tiles = (out_size + tile - 1) // tile
            images.append(_Cut(size, tiles, tile * stride, padding, axis.inputs))
            filters.append(_Cut(kernel, 1, 0, 0, axis.filters))
            outputs.append(_Cut(out_size, tiles, tile, 0, axis.outputs))
            points.append(axis.point_of_plane)
        self.inputs, self.filters, self.outputs = (_Tiling(*c) for c in (images, filters, outputs))
        point_of_plane = (points[0][:, None] * len(outputs[1].matrix) + points[1]).flatten()
        # Term t multiplies planes `self.plane[t]` of images and filters into `self.point[t]`.
        self.point, self.plane = point_of_plane.sort(stable=True)


def _products(a: Tensor, in_a: Tensor, b: Tensor, in_b: Tensor, in_out: Tensor) -> Tensor:
    """`out[:, in_out[t]] += a[:, in_a[t]] @ b[:, in_b[t]]` for all t, on (row, plane, column)."""
    out = a.new_empty(len(a), int(in_out.max()) + 1, b.shape[2])
    operands: list[Tensor | Sequence[int]] = []
    for stack, planes in ((a, in_a), (b, in_b), (out, in_out)):
        operands += [stack, (stack.stride(1), stack.stride(0), stack.stride(2)), planes]
    native.call("plane_products", *operands, len(in_out), (len(a), b.shape[2], len(b)))
    return out


@custom_op("capskit::tiled_conv2d", mutates_args=(), device_types="cpu")
def tiled_conv2d(
    images: Tensor, weight: Tensor, stride: list[int], padding: list[int], tile: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    """`reference.conv2d`, then the planes of the images and the filters, for the backward pass."""
    native.require_shapes(weight=(weight, (len(weight), images.shape[1], *weight.shape[2:])))
    layout = _Layout(images.shape[2:], weight.shape[2:], stride, padding, tile)
    inputs, filters = layout.inputs.expand(images), layout.filters.expand(weight)
    sums = _products(inputs, layout.plane, filters.transpose(0, 2), layout.plane, layout.point)
    return layout.outputs.collapse(sums), inputs, filters


@custom_op("capskit::tiled_conv2d_backward", mutates_args=(), device_types="cpu")
def tiled_conv2d_backward(
    gradient: Tensor,
    inputs: Tensor,
    filters: Tensor,
    size: list[int],
    kernel: list[int],
    stride: list[int],
    padding: list[int],
    tile: list[int],
    wanted: list[bool],
) -> list[Tensor]:
    """The gradients of the images and of the weight, as far as `wanted`."""
    layout = _Layout(size, kernel, stride, padding, tile)
    sums, point, plane = layout.outputs.expand(gradient), layout.point, layout.plane
    jobs = [(layout.inputs, sums, filters), (layout.filters, sums.transpose(0, 2), inputs)]
    return [
        tiling.collapse(_products(left, point, right, plane, plane), tiling is layout.inputs)
        for (tiling, left, right), is_wanted in zip(jobs, wanted, strict=True)
        if is_wanted
    ]


@tiled_conv2d.register_fake
def _describe_forward(
    images: Tensor, weight: Tensor, stride: list[int], padding: list[int], tile: list[int]
) -> tuple[Tensor, Tensor, Tensor]:
    sizes, tiles, planes = [], images.shape[0], 1
    for axis in range(2):
        kernel = weight.shape[2 + axis]
        sizes.append(output_size(images.shape[2 + axis], kernel, stride[axis], padding[axis]))
        tiles *= (sizes[axis] + tile[axis] - 1) // tile[axis]
        planes *= plan.plane_count(kernel, stride[axis], tile[axis])
    return (
        native.empty_channels_last(images, (images.shape[0], weight.shape[0], *sizes)),
        images.new_empty(tiles, planes, images.shape[1]),
        images.new_empty(weight.shape[0], planes, images.shape[1]),
    )


@tiled_conv2d_backward.register_fake
def _describe_backward(gradient: Tensor, _: Tensor, filters: Tensor, *rest: Any) -> list[Tensor]:
    size, kernel, *_window, wanted = rest
    channels = filters.shape[2]
    of_images = native.empty_channels_last(gradient, (gradient.shape[0], channels, *size))
    of_weight = gradient.new_empty(filters.shape[0], channels, *kernel)
    return list(itertools.compress([of_images, of_weight], wanted))


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.save_for_backward(*inputs[:2], *output[1:])
    ctx.options = inputs[2:]
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # or the planes would each get a tensor of zeros


def _backward(ctx: Any, gradient: Tensor | None, *_: object) -> tuple[Tensor | None, ...]:
    images, weight, *planes = ctx.saved_tensors
    if gradient is None:
        return (None,) * 5
    if dispatch.needs_reference_backward():
        inputs, window = (images, weight), ctx.options[:2]
        return *dispatch.reference_gradients(reference.conv2d, inputs, window, gradient), None
    wanted = list(ctx.needs_input_grad[:2])
    sizes = list(images.shape[2:]), list(weight.shape[2:])
    found = iter(tiled_conv2d_backward(gradient, *planes, *sizes, *ctx.options, wanted))
    return *[next(found) if is_wanted else None for is_wanted in wanted], None, None, None


tiled_conv2d.register_autograd(_backward, setup_context=_save)
