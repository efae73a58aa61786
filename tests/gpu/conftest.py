"""These tests run on a GPU where there is one, and else in Triton's interpreter."""

import importlib.util
import threading

import pytest
import torch

from capskit.kernels import dispatch


@pytest.fixture
def device(monkeypatch):
    if importlib.util.find_spec("triton") is None:
        pytest.skip("the GPU kernels were not tested: Triton is not installed")
    if torch.cuda.is_available():
        return torch.device("cuda", 0)
    monkeypatch.setattr(dispatch, "TRITON_DEVICE", "cpu")
    return torch.device("cpu")


@pytest.fixture
def launches(device, monkeypatch):
    """The names of the Triton kernels that have run, but for their trials."""
    from capskit.kernels.clustering import gpu

    names, launch = [], gpu._Votes._launch

    def spy(self, kernel, *arguments):
        if not threading.current_thread().name.startswith("ThreadPoolExecutor"):
            names.append(kernel.__name__)
        launch(self, kernel, *arguments)

    monkeypatch.setattr(gpu._Votes, "_launch", spy)
    return names
