"""Counting arithmetic, in a way that is the same on every machine."""

from collections.abc import Callable
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from capskit.kernels.dispatch import backend


def flops_of(work: Callable[[], object]) -> int:
    """In the products and convolutions of the references."""
    with backend("reference"), torch.no_grad(), (counter := _Counter()):
        work()
    return counter.flops


class _Counter(TorchDispatchMode):
    """Counts as PyTorch's `FlopCounterMode` does, but does not import the compiler."""

    def __init__(self) -> None:
        from torch.utils.flop_counter import flop_registry

        super().__init__()
        self.formulas, self.flops = flop_registry, 0

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        out = func(*args, **(kwargs := kwargs or {}))
        if formula := self.formulas.get(func._overloadpacket):
            self.flops += formula(*args, **kwargs, out_val=out)
        return out
