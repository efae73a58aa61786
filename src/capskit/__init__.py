"""Capsule networks for PyTorch."""

import importlib
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from capskit import nn, plot, routing
    from capskit.core.capsules import Capsules
    from capskit.core.errors import CapskitError
    from capskit.experiments.bench.bench import bench
    from capskit.experiments.compare.compare import compare
    from capskit.experiments.info import info
    from capskit.experiments.papers.reproduce import reproduce
    from capskit.kernels.dispatch import backend
    from capskit.models.registry import create_model
    from capskit.reporting.page.report import report
    from capskit.runs.evaluate import evaluate
    from capskit.runs.export import export
    from capskit.runs.predict import predict
    from capskit.runs.storage.checkpoint import load
    from capskit.runs.train import train

__version__ = "0.1.0"
__all__ = [
    "CapskitError",
    "Capsules",
    "backend",
    "bench",
    "compare",
    "create_model",
    "evaluate",
    "export",
    "info",
    "load",
    "nn",
    "plot",
    "predict",
    "report",
    "reproduce",
    "routing",
    "train",
]

# Names are imported on first use, so that `capskit --help` need not wait for PyTorch.
_HOMES = {
    "CapskitError": "core.errors",
    "Capsules": "core.capsules",
    "backend": "kernels.dispatch",
    "bench": "experiments.bench.bench",
    "compare": "experiments.compare.compare",
    "create_model": "models.registry",
    "evaluate": "runs.evaluate",
    "export": "runs.export",
    "info": "experiments.info",
    "load": "runs.storage.checkpoint",
    "predict": "runs.predict",
    "report": "reporting.page.report",
    "reproduce": "experiments.papers.reproduce",
    "train": "runs.train",
}


def __getattr__(name: str) -> object:
    if name in _HOMES:
        return getattr(importlib.import_module(f"capskit.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"capskit.{name}")
    raise AttributeError(f"module 'capskit' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
