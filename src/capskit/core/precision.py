"""Arithmetic that must stay in full precision under autocast."""

import contextlib
from typing import Any

import torch
from torch import Tensor


def under_autocast(like: Tensor) -> bool:
    device = like.device.type
    return torch.amp.is_autocast_available(device) and torch.is_autocast_enabled(device)


def without_autocast(like: Tensor) -> contextlib.AbstractContextManager[Any]:
    """Turns autocast off on that tensor's device, if it is on."""
    if under_autocast(like):
        return torch.autocast(like.device.type, enabled=False)
    return contextlib.nullcontext()
