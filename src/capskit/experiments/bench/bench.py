"""Timing the kernels beside their references, on this machine."""

import logging
from dataclasses import replace
from typing import Any

import torch
from torch._dynamo.exc import TorchDynamoException

from capskit.core.errors import CapskitError, option, unknown_name
from capskit.core.settings import require_counts
from capskit.experiments.bench.cases import CASES, Case
from capskit.experiments.bench.peak_memory import extra_gpu_megabytes, extra_megabytes
from capskit.experiments.bench.timing import in_turns, product_gflops
from capskit.experiments.info import machine
from capskit.kernels.dispatch import backend
from capskit.runs.devices import choose_device

log = logging.getLogger(__name__)

_GPU_BATCH, _GROWTH = 128, 10
_INFERENCES = 5  # for each timed pass, as they are short


def bench(
    *cases: str,
    batch_size: int | None = None,
    repeats: int = 5,
    compiled: bool = False,
    device: str = "auto",
) -> dict[str, Any]:
    """Times a forward and backward pass of each case, or of all, on both backends.

    With `compiled`, torch.compile of the reference is timed too. For each backend, the result has
    the median time in `ms` and its `spread`, the time for one example in `inference_ms`, and the
    peak memory in `extra_mb` where that can be measured. A kernel's `share` is its speed as a
    fraction of `product_gflops`, that of a matrix product. A routing's `growth` says how many times
    as long it takes with ten times the children, the parents or the batch.
    """
    require_counts(batch_size=1 if batch_size is None else batch_size, repeats=repeats)
    for name in cases:
        if name not in CASES:
            raise unknown_name("benchmark", name, CASES)
    results, where = {}, choose_device(device)
    speed = product_gflops(where)
    for name in cases or CASES:
        log.info("Measuring %s.", name)
        batch = batch_size or (CASES[name].batch if where.type == "cpu" else _GPU_BATCH)
        with torch.random.fork_rng([where] if where.type == "cuda" else []):
            try:
                results[name] = _compare(name, batch, repeats, compiled, where, speed)
            except TorchDynamoException as error:
                reason = " ".join(str(error).split())[:200]
                raise CapskitError(
                    f"Leave out {option('compiled', True)}: it fails here. ({reason})"
                ) from error
            if CASES[name].grows:
                results[name]["growth"] = _growth(CASES[name], batch, repeats, where)
    return {"cases": results, "product_gflops": round(speed, 1), "machine": machine(where)}


def _compare(
    name: str, batch: int, repeats: int, compiled: bool, device: torch.device, speed: float
) -> dict[str, Any]:
    with device:
        run, single = CASES[name].build(batch), CASES[name].build(1)
    # As a decorator, `backend` is in force during each call.
    runs = {side: backend(side)(run) for side in ("auto", "reference")}
    infer = {side: backend(side)(single.infer) for side in runs}
    if compiled:
        runs["compiled"] = backend("reference")(replace(run, loss=torch.compile(run.loss)))
        infer["compiled"] = backend("reference")(torch.compile(single.infer))
    timings = in_turns(runs, repeats, device)
    with torch.no_grad():
        inferences = in_turns(infer, _INFERENCES * repeats, device)
    ours = timings["auto"].median
    result: dict[str, Any] = {
        "batch_size": batch,
        "speedup": round(timings["reference"].median / ours, 2),
        "share": round(2e-6 * run.multiplications / ours / speed, 3) or None,
    }
    for side, (median, *spread) in timings.items():
        memory = extra_gpu_megabytes(runs[side], device) if device.type == "cuda" else None
        if device.type == "cpu" and side != "compiled":
            memory = extra_megabytes(name, batch, side)
        result[side] = {
            "ms": round(median, 2),
            "spread": [round(each, 2) for each in spread],
            "extra_mb": memory,
            "inference_ms": round(inferences[side].median, 3),
        }
    return result


def _growth(case: Case, batch: int, repeats: int, device: torch.device) -> dict[str, float]:
    usual = {"batch": batch, "children": 1, "parents": 1}
    sizes = {"usual": usual} | {key: usual | {key: _GROWTH * usual[key]} for key in usual}
    with device:
        runs = {key: backend("auto")(case.build(**each)) for key, each in sizes.items()}
    timings = in_turns(runs, repeats, device)
    return {key: round(timings[key].median / timings["usual"].median, 1) for key in usual}
