"""What is installed, and which path will run."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from capskit.core import settings
from capskit.data.builtin import BUILT_IN
from capskit.data.store import cache_folder
from capskit.kernels import dispatch, native
from capskit.models import registry
from capskit.routing.registry import PRESETS, ROUTINGS


def info() -> dict[str, Any]:
    """Versions, the machine, the kernels in use, and each model's default settings."""
    return {
        **machine(),
        "instruction_sets": list(native.instruction_sets()),
        "cuda": torch.cuda.is_available(),
        "data": list(BUILT_IN),
        "data_cache": str(cache_folder()),
        "routings": [*ROUTINGS, *PRESETS],
        "presets": [
            f"{name}:{each}" for name, kind in registry.MODELS.items() for each in kind.presets
        ],
        "models": {
            name: registry.describe(kind.default_config) | settings.flatten(kind.recipe)
            for name, kind in registry.MODELS.items()
        },
    }


def machine() -> dict[str, Any]:
    """What a timing depends on."""
    compiled = dispatch.use_kernel(torch.zeros(1, dtype=torch.float32, device="cpu"))
    return {
        "capskit": metadata.version("capskit"),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "cpu": _cpu_name(),
        "threads": torch.get_num_threads(),
        "kernels": native.instruction_set() if compiled else "reference",
    }


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
