"""A step of clustering on the C++ or the Triton kernels, which never store the votes."""

import functools
import importlib
import math
import typing
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from capskit.core.window import Window
from capskit.kernels import dispatch, native
from capskit.kernels.clustering import reference
from capskit.kernels.clustering.reference import Options, Score

_SCORES: tuple[Score, ...] = typing.get_args(Score)


def applies(poses: Tensor, weight: Tensor, offsets: Tensor | None, matrix: bool) -> bool:
    """Whether the kernel for the poses' device takes these inputs."""
    if not dispatch.on_triton(poses):
        return dispatch.use_kernel(poses, weight)
    out_dim, in_dim = (16, 16) if matrix else weight.shape[3:]
    inputs = in_dim + (0 if offsets is None else out_dim)
    return dispatch.use_triton((inputs, weight.shape[2], out_dim), poses, weight)


def step(
    poses: Tensor,
    activation: Tensor,
    weight: Tensor,
    parents: Tensor,
    offsets: Tensor | None,
    options: Options,
) -> Tensor:
    """`reference.step`."""
    inputs = poses, activation, weight, parents, offsets
    return dispatch.call_operator(forward, *inputs, encode(options))


def encode(options: Options) -> list[int]:
    """Operators take no nested tuples."""
    window, matrix, score, leak, through_couplings = options
    flags = [int(matrix), _SCORES.index(score), int(leak), int(through_couplings)]
    return [*flags, int(window.transposed), *[each for axis in window.axes for each in axis[:6]]]


def _decode(code: list[int]) -> Options:
    return _options_of(*code)


@functools.lru_cache(maxsize=64)
def _options_of(*code: int) -> Options:
    matrix, score, leak, through_couplings, transposed, *sides = code
    grid, kernel, stride, padding, dilation, extra = (tuple(sides[at::6]) for at in range(6))
    window = Window(grid, kernel, stride, padding, dilation, extra, bool(transposed))
    return Options(window, bool(matrix), _SCORES[score], bool(leak), bool(through_couplings))


def sources_of(window: Window, like: Tensor) -> Tensor:
    """`window.sources` on that tensor's device, from a cache where that is safe."""
    return _sources(window) if dispatch.use_eager_kernel(like) else window.sources(like.device)


@functools.lru_cache(maxsize=32)
def _sources(window: Window) -> Tensor:
    return window.sources(torch.device("cpu")).contiguous()


def _run(name: str, code: list[int], *tensors: Tensor | None) -> None:
    poses, _, weight, parents = typing.cast(tuple[Tensor, ...], tensors[:4])
    sources, (_, count, record) = _sources(_decode(code).window), parents.shape
    sizes = [*poses.shape, len(weight), count, record // 2, *sources.shape, *code[:4]]
    dense = (None if each is None else each.contiguous() for each in tensors)
    native.call(name, sizes, sources, *dense, lanes=count)


def _gpu() -> Any:
    return importlib.import_module("capskit.kernels.clustering.gpu")  # which needs Triton


def _empty_moments(
    poses: Tensor, activation: Tensor, weight: Tensor, parents: Tensor, *_: object
) -> Tensor:
    return parents.new_empty(parents.shape)


def _empty_gradients(*inputs: Any) -> list[Tensor]:
    return [each.new_empty(each.shape) for each in inputs[:4]]


@custom_op("capskit::clustering_step", mutates_args=(), device_types=("cpu", "cuda"))
def forward(
    poses: Tensor,
    activation: Tensor,
    weight: Tensor,
    parents: Tensor,
    offsets: Tensor | None,
    code: list[int],
) -> Tensor:
    options, (batch, _, types, in_dim) = _decode(code), poses.shape
    window, (_, count, record) = options.window, parents.shape
    positions, dim = math.prod(window.grid), 16 if options.matrix else record // 2
    slots = 1 if len(weight) == 1 else math.prod(window.kernel)
    native.require_shapes(
        poses=(poses, (batch, positions, types, 16 if options.matrix else in_dim)),
        activation=(activation, poses.shape[:3]),
        weight=(weight, (slots, types, count, *((4, 4) if options.matrix else (dim, in_dim)))),
        parents=(parents, (batch * math.prod(window.parent_grid), count, 1 + 2 * dim)),
        offsets=(offsets, (positions, dim)),
    )
    if dispatch.on_triton(poses):
        return _gpu().step(poses, activation, weight, parents, offsets, options)
    moments = _empty_moments(poses, activation, weight, parents)
    _run("clustering_step", code, poses, activation, weight, parents, offsets, moments)
    return moments


@custom_op("capskit::clustering_gradients", mutates_args=(), device_types=("cpu", "cuda"))
def backward(
    poses: Tensor,
    activation: Tensor,
    weight: Tensor,
    parents: Tensor,
    offsets: Tensor | None,
    upstream: Tensor,
    code: list[int],
) -> list[Tensor]:
    inputs = poses, activation, weight, parents
    if dispatch.on_triton(poses):
        return _gpu().gradients(*inputs, offsets, upstream, _decode(code))
    gradients = _empty_gradients(*inputs)
    _run("clustering_gradients", code, *inputs, offsets, upstream, *gradients)
    return gradients


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    ctx.save_for_backward(*inputs[:5])
    ctx.code = inputs[5]


def _differentiate(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
    inputs = ctx.saved_tensors
    if dispatch.needs_reference_backward():
        options = [_decode(ctx.code)]
        return *dispatch.reference_gradients(reference.step, inputs, options, upstream), None
    return *backward(*inputs, upstream, ctx.code), None, None


forward.register_fake(_empty_moments)
backward.register_fake(_empty_gradients)
forward.register_autograd(_differentiate, setup_context=_save)
