"""A step of clustering on the C++ or the Triton kernels, which never store the votes."""

import functools
import importlib
import math
import typing
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.library import custom_op

from capskit.core.window import Window
from capskit.kernels import dispatch, native, operators
from capskit.kernels.clustering import reference
from capskit.kernels.clustering.reference import Inputs, Options, Score

_SCORES: tuple[Score, ...] = typing.get_args(Score)


def applies(poses: Tensor, weight: Tensor, offsets: Tensor | None, matrix: bool) -> bool:
    """Whether the kernel for the poses' device takes these inputs."""
    if not dispatch.on_triton(poses):
        return dispatch.use_kernel(poses, weight)
    out_dim, in_dim = (16, 16) if matrix else weight.shape[3:]
    inputs = in_dim + (0 if offsets is None else out_dim)
    return dispatch.use_triton((inputs, weight.shape[2], out_dim), poses, weight)


def step(inputs: Inputs, options: Options) -> Tensor:
    """`reference.step`."""
    return dispatch.call_operator(forward, *inputs, encode(options))


def encode(options: Options) -> list[int]:
    """Operators take no nested tuples."""
    window, matrix, score, leak, through_couplings = options
    flags = [int(matrix), _SCORES.index(score), int(leak), int(through_couplings)]
    return [*flags, int(window.transposed), *[each for axis in window.axes for each in axis[:6]]]


@functools.lru_cache(maxsize=64)
def _decode(*code: int) -> Options:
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


def run_kernel(
    name: str, code: list[int], poses: Tensor, weight: Tensor, *rest: Tensor | bytes | None
) -> None:
    """`rest` are the arguments that follow the sizes and the wiring."""
    sources, dim = _sources(_decode(*code).window), 16 if code[0] else weight.shape[3]
    sizes = [*poses.shape, len(weight), weight.shape[2], dim, *sources.shape, *code[:4]]
    dense = [each.contiguous() if isinstance(each, Tensor) else each for each in rest]
    native.call(name, sizes, sources, *dense, lanes=weight.shape[2])


def _run(name: str, code: list[int], inputs: Inputs, *rest: Tensor) -> None:
    run_kernel(name, code, inputs.poses, inputs.weight, *inputs, *rest)


def require_children(options: Options, count: int, dim: int, *tensors: Any) -> None:
    """Checks the poses, activation, weight and offsets that vote for `count` parents of `dim`."""
    poses, activation, weight, offsets = tensors
    window, (batch, _, types, in_dim) = options.window, poses.shape
    positions, slots = math.prod(window.grid), 1 if len(weight) == 1 else math.prod(window.kernel)
    native.require_shapes(
        poses=(poses, (batch, positions, types, 16 if options.matrix else in_dim)),
        activation=(activation, poses.shape[:3]),
        weight=(weight, (slots, types, count, *((4, 4) if options.matrix else (dim, in_dim)))),
        offsets=(offsets, (positions, dim)),
    )


def _gpu() -> Any:
    return importlib.import_module("capskit.kernels.clustering.gpu")  # which needs Triton


def _inputs(arguments: Sequence[Any]) -> Inputs:
    """From the flat arguments of an operator."""
    return Inputs(*arguments[:5])


@custom_op("capskit::clustering_step", mutates_args=(), device_types=("cpu", "cuda"))
def forward(
    poses: Tensor,
    activation: Tensor,
    weight: Tensor,
    parents: Tensor,
    offsets: Tensor | None,
    code: list[int],
) -> Tensor:
    options, (_, count, record) = _decode(*code), parents.shape
    dim = 16 if options.matrix else record // 2
    require_children(options, count, dim, poses, activation, weight, offsets)
    rows = len(poses) * math.prod(options.window.parent_grid)
    native.require_shapes(parents=(parents, (rows, count, 1 + 2 * dim)))
    inputs = Inputs(poses, activation, weight, parents, offsets)
    if dispatch.on_triton(poses):
        return _gpu().step(inputs, options)
    moments = parents.new_empty(parents.shape)
    _run("clustering_step", code, inputs, moments)
    return moments


@custom_op("capskit::clustering_gradients", mutates_args=(), device_types=("cpu", "cuda"))
def backward(inputs: list[Tensor | None], upstream: Tensor, code: list[int]) -> list[Tensor]:
    if dispatch.on_triton(upstream):
        return _gpu().gradients(_inputs(inputs), upstream, _decode(*code))
    gradients = operators.empty_gradients(inputs[:4])
    _run("clustering_gradients", code, _inputs(inputs), upstream, *gradients)
    return gradients


def _definition(*arguments: Any) -> Tensor:
    return reference.step(_inputs(arguments), _decode(*arguments[-1]))


@forward.register_fake
def _describe_forward(*arguments: Any) -> Tensor:
    parents = _inputs(arguments).parents
    return parents.new_empty(parents.shape)


backward.register_fake(lambda inputs, *_: operators.empty_gradients(inputs[:4]))
operators.register_backward(forward, backward, _definition)
