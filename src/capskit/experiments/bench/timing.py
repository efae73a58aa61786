"""Timing on a machine whose speed varies."""

import time
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F


class Timing(NamedTuple):
    """In milliseconds: the median, and the 20% and 80% quantiles."""

    median: float
    low: float
    high: float


def in_turns(
    runs: Mapping[str, Callable[[], object]], repeats: int, device: torch.device
) -> dict[str, Timing]:
    """They take turns, so that a busy machine slows all alike. The first round does not count."""
    rounds = [[_milliseconds(run, device) for run in runs.values()] for _ in range(1 + repeats)]
    quantiles = np.quantile(rounds[1:], [0.5, 0.2, 0.8], axis=0).T.tolist()
    return {name: Timing(*each) for name, each in zip(runs, quantiles, strict=True)}


def product_gflops(device: torch.device) -> float:
    """The speed of float32 matrix products. On some CPUs, those inside a convolution are faster."""
    side = 1024 if device.type == "cpu" else 4096
    square = torch.full((side, side), 0.5, device=device)
    runs = {"product": partial(torch.mm, square, square)}
    if device.type == "cpu":
        image = square.view(4, 16, 16, side).permute(0, 3, 1, 2)
        runs["convolution"] = partial(F.conv2d, image, square[..., None, None])
    return 2e-6 * side**3 / min(each.median for each in in_turns(runs, 9, device).values())


def _milliseconds(run: Callable[[], object], device: torch.device) -> float:
    start = time.perf_counter()
    run()
    torch.get_device_module(device).synchronize()
    return 1000 * (time.perf_counter() - start)
