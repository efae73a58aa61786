"""The one place that chooses between a kernel and its reference."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.kernels import native

_BACKENDS = ("auto", "reference")
_BUILT = bool(native.instruction_sets())


class _Choice(threading.local):  # not a ContextVar, which torch.compile cannot trace
    def __init__(self) -> None:
        self.backend = "auto"


_choice = _Choice()


@contextlib.contextmanager
def backend(name: str) -> Iterator[None]:
    """Within the block, this thread uses compiled kernels ("auto") or plain PyTorch ("reference").

    A backward pass keeps the backend of its forward pass, wherever it is called.
    """
    if name not in _BACKENDS:
        raise CapskitError(f"There is no backend {name!r}; use 'auto' or 'reference'.")
    previous, _choice.backend = _choice.backend, name
    try:
        yield
    finally:
        _choice.backend = previous


def use_kernel(*tensors: Tensor) -> bool:
    """Whether a compiled kernel may take these inputs, here and now."""
    return (
        _BUILT
        and _choice.backend == "auto"
        and all(t.device.type == "cpu" and t.dtype == torch.float32 for t in tensors)
        and all(t.numel() > 0 for t in tensors)
        and not torch.compiler.is_exporting()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        # Custom operators raise under torch.func.grad, and silently drop forward-mode tangents.
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )


def needs_reference_backward() -> bool:
    """Inside a backward pass: whether its result is to be differentiated again."""
    return torch.is_grad_enabled()


def reference_gradients(
    reference: Callable[..., Tensor],
    inputs: Sequence[Tensor | None],
    options: Sequence[object],
    upstream: Tensor,
) -> list[Tensor | None]:
    """Differentiable gradients of `reference(*inputs, *options)`, one per input."""
    # Aliases make these partial derivatives, although one input may be computed from another.
    aliases = [None if value is None else value.view_as(value) for value in inputs]
    wanted = [value for value in aliases if value is not None and value.requires_grad]
    with torch.autocast("cpu", enabled=False):
        output = reference(*aliases, *options)
    if not output.requires_grad:
        return [None] * len(inputs)
    found = torch.autograd.grad(output, wanted, upstream, create_graph=True, allow_unused=True)
    by_input = dict(zip(map(id, wanted), found, strict=True))
    return [by_input.get(id(value)) for value in aliases]
