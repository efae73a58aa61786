"""Where a run computes."""

import os

import torch

from capskit.core.errors import CapskitError, option


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        # On a Mac the CPU has our kernels, and Apple's GPU has not.
        name = "cuda" if torch.cuda.is_available() else "cpu"
    try:
        device = torch.device(name)
        if device == torch.device("cuda"):  # under torchrun, each process has its own
            index = os.environ.get("LOCAL_RANK") or torch.cuda.current_device()
            device = torch.device("cuda", int(index))
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # by kind of device
        raise CapskitError(
            f"The device {str(name)!r} is not available here; use {option('device', 'cpu')}."
        ) from error
    return device
