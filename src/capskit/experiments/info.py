"""What is installed, and which path will run."""

import platform
from importlib import metadata
from pathlib import Path
from typing import Any

import torch

from capskit.core import settings
from capskit.core.registry import load_installed_plugins
from capskit.data.datasets.builtin import BUILT_IN
from capskit.data.store import cache_folder
from capskit.kernels import dispatch, native
from capskit.models import configs
from capskit.models.registry import MODELS
from capskit.routing.registry import PRESETS, ROUTINGS
from capskit.runs.devices import choose_device


def info() -> dict[str, Any]:
    """Versions, the machine, the kernels in use, and each model's default settings."""
    load_installed_plugins()
    return {
        **machine(choose_device("auto")),
        "instruction_sets": list(native.instruction_sets()),
        "cuda": torch.cuda.is_available(),
        "data": list(BUILT_IN),
        "data_cache": str(cache_folder()),
        "routings": [*ROUTINGS, *PRESETS],
        "presets": [f"{name}:{each}" for name, model in MODELS.items() for each in model.presets],
        "models": {
            name: configs.describe(model.default_config, False) | settings.flatten(model.recipe)
            for name, model in MODELS.items()
        },
    }


def machine(device: torch.device) -> dict[str, Any]:
    """What a timing on `device` depends on."""
    probe, kernels = torch.zeros(1, dtype=torch.float32, device=device), "reference"
    if dispatch.use_triton((8, 10, 16), probe):
        kernels = "triton"
    elif dispatch.use_kernel(probe):
        kernels = native.instruction_set()
    return {
        "capskit": metadata.version("capskit"),
        "torch": str(torch.__version__),
        "python": platform.python_version(),
        "cpu": _cpu_name(),
        "gpu": torch.cuda.get_device_name(device) if probe.is_cuda else None,
        "threads": torch.get_num_threads(),
        "kernels": kernels,
    }


def _cpu_name() -> str:
    listing = Path("/proc/cpuinfo")
    for line in listing.read_text().splitlines() if listing.exists() else []:
        if line.startswith("model name"):
            return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
