"""The memory that one pass adds.

On the CPU, it is measured in a new process, where no memory freed earlier can hide it.
"""

import ctypes
import re
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

import torch

from capskit.experiments.bench.cases import CASES
from capskit.kernels.dispatch import backend

_RESET_PEAK = Path("/proc/self/clear_refs")


def extra_megabytes(case: str, batch: int, backend_name: str) -> float | None:
    """Peak resident memory beyond inputs and weights, gradients included. None off Linux."""
    if not _RESET_PEAK.exists():
        return None
    command = [sys.executable, "-m", __name__, case, str(batch), backend_name]
    child = subprocess.run(command, capture_output=True, text=True, check=False)
    return None if child.returncode else round(float(child.stdout), 1)


def extra_gpu_megabytes(run: Callable[[], object], device: torch.device) -> float:
    torch.cuda.reset_peak_memory_stats(device)
    before = torch.cuda.memory_allocated(device)
    run()
    return round((torch.cuda.max_memory_allocated(device) - before) / 1e6, 1)


def _megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text()
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def _measure(case: str, batch: int) -> float:
    CASES[case].build(2)()  # loads code and starts threads, which are no cost of the pass
    run = CASES[case].build(batch)
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)  # or the pass could reuse, unseen, what the warm-up freed
    _RESET_PEAK.write_text("5")
    before = _megabytes("VmRSS")
    run()
    return _megabytes("VmHWM") - before


if __name__ == "__main__":
    with backend(sys.argv[3]):
        print(_measure(sys.argv[1], int(sys.argv[2])))
