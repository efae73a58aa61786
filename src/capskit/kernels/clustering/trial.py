"""Trying the GPU kernels against their reference, on hardware that we may never have seen."""

import math
import timeit
from collections.abc import Callable

import torch

from capskit.core.window import Window
from capskit.kernels.clustering import reference
from capskit.kernels.clustering.reference import Options

_TOLERANCE = 1e-4  # of a result's range
_TIMED_BATCH, _TIMED_VOTES = 64, 2**24
# A step of EM, and of dynamic routing, each with the slots of its weight and a number of programs.
# With one program the kernels loop; with many they leave partial sums.
_CASES = (
    (Options(Window((3, 2), (2, 1), (1, 1), (1, 0)), matrix=False, score="distance"), 2, 1),
    (Options(Window((2, 1), (2, 1)), matrix=False, score="dot", leak=True), 1, 64),
)


def errors(
    options: Options,
    sizes: tuple[int, ...],
    programs: int,
    device: torch.device,
    shifted: bool = False,
) -> dict[str, float]:
    """Of the values and each gradient, relative to their range, on random inputs.

    `sizes` are the batch, the weight's slots, the types, in_dim, the parents and out_dim.
    """
    from capskit.kernels.clustering import gpu

    batch, slots, types, in_dim, count, out_dim = sizes
    positions, rows = math.prod(options.window.grid), batch * math.prod(options.window.parent_grid)
    generator = torch.Generator().manual_seed(0)  # the user's random state stays as it is

    def drawn(*shape: int) -> torch.Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64, device="cpu")

    inputs = {
        "poses": 2 * drawn(batch, positions, types, in_dim) - 1,
        "activation": drawn(batch, positions, types),
        "weight": drawn(slots, types, count, *((4, 4) if options.matrix else (out_dim, in_dim)))
        - 0.5,
        "parents": drawn(rows, count, 1 + 2 * out_dim),
    }
    upstream = drawn(*inputs["parents"].shape) - 0.5
    offsets = drawn(positions, out_dim) if shifted else None
    poses, activation, weight, parents = (each.requires_grad_() for each in inputs.values())
    values = reference.step(poses, activation, weight, parents, offsets, options)
    expected = (
        values,
        *torch.autograd.grad(values, [*inputs.values()], upstream, materialize_grads=True),
    )
    with torch.no_grad():
        there = [each.float().to(device) for each in (*inputs.values(), upstream)]
        given = (
            there[0],
            there[1],
            there[2],
            there[3],
            None if offsets is None else offsets.float().to(device),
        )
        found = (
            gpu.step(*given, options, programs),
            *gpu.gradients(*given, there[4], options, programs),
        )
        return {
            name: float((ours.cpu() - theirs).abs().max() / theirs.abs().max().clamp_min(1e-6))
            for name, ours, theirs in zip(["values", *inputs], found, expected, strict=True)
        }


def slowdown(
    device: torch.device, in_dim: int, parents: int, out_dim: int, votes: int = _TIMED_VOTES
) -> float:
    """How many times as long the kernels take as the reference, for a step and its gradients.

    The step has about so many entries of `votes`. With few, only the launches would be timed.
    """
    from capskit.kernels.clustering import gpu

    types = max(1, votes // (_TIMED_BATCH * parents * out_dim))
    options = Options(Window((1,), (1,)), matrix=False, score="distance")
    poses, activation, weight, clusters = inputs = [
        torch.full(shape, 0.1, dtype=torch.float32, device=device, requires_grad=True)
        for shape in (
            (_TIMED_BATCH, 1, types, in_dim),
            (_TIMED_BATCH, 1, types),
            (1, types, parents, out_dim, in_dim),
            (_TIMED_BATCH, parents, 1 + 2 * out_dim),
        )
    ]

    @torch.no_grad()
    def ours() -> None:
        upstream = gpu.step(poses, activation, weight, clusters, None, options)
        gpu.gradients(poses, activation, weight, clusters, None, upstream, options)

    def theirs() -> None:
        values = reference.step(poses, activation, weight, clusters, None, options)
        torch.autograd.grad(values, inputs, values)

    return _least_seconds(ours, device) / _least_seconds(theirs, device)


def _least_seconds(run: Callable[[], None], device: torch.device) -> float:
    def finish() -> None:
        run()
        torch.get_device_module(device).synchronize(device)

    return min(timeit.repeat(finish, number=1, repeat=3))


def fault(device: torch.device, in_dim: int, parents: int, out_dim: int) -> str | None:
    """What is wrong with the kernels that are compiled for those sizes, if anything."""
    try:
        for options, slots, programs in _CASES:
            sizes = 3, slots, 2, in_dim, parents, out_dim
            for name, error in errors(options, sizes, programs, device).items():
                if not error <= _TOLERANCE:
                    return f"their results for the {name} are off by {error:.1e}"
        # Triton's interpreter, which stands in for a GPU in the tests, says nothing of speed.
        if device.type != "cpu" and (ratio := slowdown(device, in_dim, parents, out_dim)) > 1:
            return f"they take {ratio:.1f} times as long"
    except Exception as error:  # Triton, its compiler and the driver raise all kinds
        return f"they do not run: {' '.join(repr(error).split())[:200]}"
    return None
