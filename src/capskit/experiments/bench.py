"""Timing the kernels beside their references, on this machine."""

import logging
import statistics
import time
from typing import Any

import torch

from capskit.core.errors import unknown_name
from capskit.core.settings import require_counts
from capskit.experiments.bench_cases import CASES, Pass
from capskit.experiments.info import machine
from capskit.experiments.peak_memory import extra_megabytes
from capskit.kernels.dispatch import backend
from capskit.runs.devices import choose_device

log = logging.getLogger(__name__)

_MATRIX_BATCH = 8  # on the CPU, where the reference needs gigabytes for more


def bench(
    *cases: str,
    batch_size: int | None = None,
    repeats: int = 5,
    compiled: bool = False,
    device: str = "auto",
) -> dict[str, Any]:
    """Times a forward and backward pass of each case, or of all, on both backends.

    With `compiled`, torch.compile of the reference takes part too. The sides take turns, so that a
    busy machine slows all. Each gets the median time and the extra peak memory. The batch is by
    default 128, but 8 for matrix capsules on the CPU.
    """
    require_counts(batch_size=128 if batch_size is None else batch_size, repeats=repeats)
    for name in cases:
        if name not in CASES:
            raise unknown_name("benchmark", name, CASES)
    results, where = {}, choose_device(device)
    for name in cases or CASES:
        log.info("Measuring %s.", name)
        batch = batch_size or (_MATRIX_BATCH if "matrix" in name and where.type == "cpu" else 128)
        with torch.random.fork_rng(devices=[where] if where.type == "cuda" else []), where:
            run = CASES[name](batch)
        sides = {"auto": run, "reference": run}
        if compiled:
            sides["compiled"] = run._replace(loss=torch.compile(run.loss))
        rounds = [
            [_milliseconds(*each, where) for each in sides.items()] for _ in range(1 + repeats)
        ]
        medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
        results[name] = {"batch_size": batch, "speedup": round(medians[1] / medians[0], 2)} | {
            side: {"ms": round(median, 2), "extra_mb": _megabytes(side, each, name, batch, where)}
            for (side, each), median in zip(sides.items(), medians, strict=True)
        }
    return {**machine(where), "cases": results}


def _milliseconds(side: str, run: Pass, device: torch.device) -> float:
    with backend("auto" if side == "auto" else "reference"):
        start = time.perf_counter()
        run()
        torch.get_device_module(device).synchronize()
        return 1000 * (time.perf_counter() - start)


def _megabytes(side: str, run: Pass, case: str, batch: int, device: torch.device) -> float | None:
    if device.type != "cuda":
        on_cpu = device.type == "cpu" and side != "compiled"
        return extra_megabytes(case, batch, side) if on_cpu else None
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    _milliseconds(side, run, device)
    return round((torch.cuda.max_memory_allocated(device) - before) / 1e6, 1)
