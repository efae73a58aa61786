"""Stops a checkpoint's settings from building a far larger model than its tensors fill."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from capskit.core.errors import CapskitError

_FACTORIES = {torch.empty, torch.zeros, torch.ones, torch.full, torch.rand, torch.randn}
# A constructor may also make scratch tensors, and buffers that are not saved.
_MARGIN, _ALWAYS_ALLOWED = 8, 2**26
_LEAST_CHARGE = 2**12  # for each tensor, so that endless tiny layers also meet the limit


class TooLargeError(CapskitError):
    pass


class AllocationLimit(TorchFunctionMode):
    """Counts the values of new tensors, before their memory is taken."""

    def __init__(self, saved: Mapping[str, Tensor]) -> None:
        super().__init__()
        self.saved = sum(each.numel() for each in saved.values())
        self.left = _MARGIN * (self.saved + _LEAST_CHARGE * len(saved)) + _ALWAYS_ALLOWED

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func in _FACTORIES and args:
            size = args[0] if isinstance(args[0], tuple | list) else args
            self.left -= max(math.prod(size), _LEAST_CHARGE)
            if self.left < 0:
                raise TooLargeError(
                    f"its settings ask for a far larger model than its {self.saved:,} weights."
                )
        return func(*args, **(kwargs or {}))
