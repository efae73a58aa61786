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

log = logging.getLogger(__name__)

_BACKENDS = ("auto", "reference")


def bench(*cases: str, batch_size: int = 128, repeats: int = 5) -> dict[str, Any]:
    """Times a forward and backward pass of each case, or of all, on both backends.

    The backends take turns, so that a busy machine slows both. Each gets the median time and the
    extra peak memory.
    """
    require_counts(batch_size=batch_size, repeats=repeats)
    for name in cases:
        if name not in CASES:
            raise unknown_name("benchmark", name, CASES)
    results = {}
    for name in cases or CASES:
        log.info("Measuring %s.", name)
        with torch.random.fork_rng(devices=[]):
            run = CASES[name](batch_size)
        rounds = [[_milliseconds(run, each) for each in _BACKENDS] for _ in range(1 + repeats)]
        medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
        results[name] = {"speedup": round(medians[1] / medians[0], 2)} | {
            each: {"ms": round(median, 1), "extra_mb": extra_megabytes(name, batch_size, each)}
            for each, median in zip(_BACKENDS, medians, strict=True)
        }
    return {**machine(), "batch_size": batch_size, "cases": results}


def _milliseconds(run: Pass, backend_name: str) -> float:
    with backend(backend_name):
        start = time.perf_counter()
        run()
        return 1000 * (time.perf_counter() - start)
