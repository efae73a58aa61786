"""Trying the GPU kernels against their reference, on hardware that we may never have seen."""

import math
import timeit
from collections.abc import Callable

import torch

from capskit.core.window import Window
from capskit.kernels.clustering import reference
from capskit.kernels.clustering.reference import Inputs, Options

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

    per_pair = (4, 4) if options.matrix else (out_dim, in_dim)
    poses = 2 * drawn(batch, positions, types, in_dim) - 1
    activation = drawn(batch, positions, types)
    weight = drawn(slots, types, count, *per_pair) - 0.5
    parents = drawn(rows, count, 1 + 2 * out_dim)
    upstream = drawn(*parents.shape) - 0.5
    offsets = drawn(positions, out_dim) if shifted else None
    inputs = Inputs(poses, activation, weight, parents, offsets)
    there = Inputs._make(None if each is None else each.float().to(device) for each in inputs)
    of_inputs = gpu.gradients(there, upstream.float().to(device), options, programs)
    found = gpu.step(there, options, programs), *of_inputs
    learned = [each.requires_grad_() for each in inputs[:4]]
    values = reference.step(inputs, options)
    gradients = torch.autograd.grad(values, learned, upstream, materialize_grads=True)
    expected = values.detach(), *gradients
    return {
        name: float((ours.cpu() - theirs).abs().max() / theirs.abs().max().clamp_min(1e-6))
        for name, ours, theirs in zip(["values", *Inputs._fields[:4]], found, expected, strict=True)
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

    def filled(*shape: int) -> torch.Tensor:
        return torch.full(shape, 0.1, dtype=torch.float32, device=device, requires_grad=True)

    inputs = Inputs(
        filled(_TIMED_BATCH, 1, types, in_dim),
        filled(_TIMED_BATCH, 1, types),
        filled(1, types, parents, out_dim, in_dim),
        filled(_TIMED_BATCH, parents, 1 + 2 * out_dim),
    )

    @torch.no_grad()
    def ours() -> None:
        gpu.gradients(inputs, gpu.step(inputs, options), options)

    def theirs() -> None:
        values = reference.step(inputs, options)
        torch.autograd.grad(values, inputs[:4], values)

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
