"""Where a run computes."""

import torch

from capskit.core.errors import CapskitError


def choose_device(name: str | torch.device) -> torch.device:
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else "cpu")
    try:
        device = torch.device(name)
        torch.zeros(1, device=device).item()
    except (RuntimeError, AssertionError, ImportError) as error:  # by kind of device
        raise CapskitError(
            f"The device {str(name)!r} is not available here; use --device cpu."
        ) from error
    return device
