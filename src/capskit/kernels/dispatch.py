"""The one place that chooses between a kernel and its reference."""

import collections
import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

from capskit.core.errors import CapskitError
from capskit.core.precision import without_autocast
from capskit.kernels import native
from capskit.kernels.clustering import trial

log = logging.getLogger(__name__)

TRITON_DEVICE = "cuda"  # tests make it the CPU, for Triton's interpreter
WIDEST_ON_GPU = 64  # wider tiles would not fit the shared memory of every GPU
_BACKENDS = ("auto", "reference")
_PLAIN_TYPES = frozenset((Tensor, nn.Parameter))
_BUILT = bool(native.instruction_sets())
_trials: dict[str, dict[tuple[int, ...], bool]] = {}  # by device and sizes: whether it passed


def _constant(function: Callable[..., bool]) -> Callable[..., bool]:
    """torch.compile calls such a function once, and does not trace it.

    This is what `torch.compiler.assume_constant_result` does, but that imports the compiler.
    """
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


class _Choice(threading.local):  # not a ContextVar, which torch.compile cannot trace
    def __init__(self) -> None:
        self.backend = "auto"
        self.made_in_backward = False
        # Each change of backend, with the number of the first autograd node that it applies to.
        self.history = collections.deque[tuple[int, str]](maxlen=10_000)


_choice = _Choice()
_first_threads_history = _choice.history


@contextlib.contextmanager
def backend(name: str | None) -> Iterator[None]:
    """Within the block, this thread uses compiled kernels ("auto") or plain PyTorch ("reference").

    A backward pass keeps the backend of its forward pass, wherever it is called. None keeps the
    backend that is in force.
    """
    name = _backend_in_force("cpu") if name is None else name
    if name not in _BACKENDS:
        raise CapskitError(f"There is no backend {name!r}; use 'auto' or 'reference'.")
    previous = _choice.backend, _choice.made_in_backward
    _choose(name, in_backward=_running_node() is not None)
    try:
        yield
    finally:
        _choose(*previous)


def _choose(name: str, in_backward: bool) -> None:
    changed = name != _choice.backend
    _choice.backend, _choice.made_in_backward = name, in_backward
    if changed and not torch.compiler.is_compiling() and _running_node() is None:
        hooks = torch._C._autograd._top_saved_tensors_default_hooks(True)
        # A block inside a checkpointed function is entered again when that is recomputed.
        if not (hooks and hooks[0].__module__ == "torch.utils.checkpoint"):
            _choice.history.append((torch._C._autograd._get_sequence_nr(), name))


def _running_node() -> Any:
    """The autograd node whose backward pass is running, if any."""
    return None if torch.compiler.is_compiling() else torch._C._current_autograd_node()


def _backend_in_force(device: str) -> str:
    """torch.utils.checkpoint repeats a forward pass during the backward one, by which time its
    block may have ended. The repeat must take the same path as the first pass did."""
    if (node := _running_node()) is None or _choice.made_in_backward:
        return _choice.backend
    # A GPU's backward pass runs in a thread of PyTorch's own.
    history = _choice.history if device == "cpu" else _first_threads_history
    earlier = (name for first, name in reversed(history) if first <= node._sequence_nr())
    return next(earlier, "auto")


def use_kernel(*tensors: Tensor) -> bool:
    """Whether a C++ kernel may take these inputs, here and now."""
    return _suits(tensors, "cpu") and (_BUILT or _say_not_built())


def use_eager_kernel(*tensors: Tensor) -> bool:
    """Likewise for kernels that replace PyTorch's own operators, and are no operators themselves.

    Under torch.compile and autocast, PyTorch's own are the better choice.
    """
    return (
        _runs_as_written(tensors) and not torch.is_autocast_enabled("cpu") and use_kernel(*tensors)
    )


def use_whole_routing(poses: Tensor, *learned: Tensor) -> bool:
    """Likewise for kernels that do all the iterations of a routing. Triton's take single steps."""
    return not on_triton(poses) and use_eager_kernel(poses, *learned)


def call_operator(operator: Any, *arguments: object) -> Any:
    """Calls a custom operator or, where nothing would record it, just its function.

    That saves a tenth of a millisecond, and the second that the first operator takes to import
    PyTorch's compiler.
    """
    tensors = (each for each in arguments if isinstance(each, Tensor))
    unrecorded = not torch.is_grad_enabled() and _runs_as_written(tensors)
    return (operator._init_fn if unrecorded else operator)(*arguments)


def _runs_as_written(tensors: Iterable[Tensor]) -> bool:
    """No compiler, mode or subclass stands between Python and the tensors' memory."""
    return (
        not torch.compiler.is_compiling()
        and not torch._C._len_torch_dispatch_stack()
        and _PLAIN_TYPES.issuperset(map(type, tensors))
    )


def use_triton(sizes: tuple[int, int, int], *tensors: Tensor) -> bool:
    """Likewise for the GPU kernels. `sizes` are a vote's inputs, the parents, and its entries."""
    fits = max(sizes[0], sizes[2]) <= WIDEST_ON_GPU and _suits(tensors, TRITON_DEVICE)
    return fits and _triton_works(str(tensors[0].device), *sizes)


def on_triton(tensor: Tensor) -> bool:
    return tensor.device.type == TRITON_DEVICE


@_constant
def _say_not_built() -> bool:
    _warn_once(
        "capskit was built without its CPU kernels, and takes a path that is several times slower. "
        "For those, install GCC or Clang (on Windows, use WSL), and then capskit again."
    )
    return False


@functools.cache
def _warn_once(message: str) -> None:
    log.warning("%s", message)


@_constant
def _triton_works(device: str, *sizes: int) -> bool:
    """Each size is compiled apart, so each is tried. One fault condemns them all."""
    trials = _trials.setdefault(device, {})
    if sizes not in trials and all(trials.values()):
        # In a thread of its own, which has none of the caller's autocast, hooks or inference mode.
        with ThreadPoolExecutor(1) as pool:
            fault = pool.submit(trial.fault, torch.device(device), *sizes).result()
        if fault:
            log.warning("Using plain PyTorch in place of the kernels on %s, as %s.", device, fault)
        trials[sizes] = not fault
    return all(trials.values())


def _suits(tensors: Sequence[Tensor], device: str) -> bool:
    for each in tensors:
        here = each.is_cpu if device == "cpu" else each.is_cuda
        if not (here and each.dtype == torch.float32 and each.numel() > 0):
            return False
    return _backend_in_force(device) == "auto" and _is_not_traced()


def has_values(tensor: Tensor) -> bool:
    """Whether Python may read the tensor's values, and act on them."""
    return type(tensor) is Tensor and not tensor.is_meta and _is_not_traced()


def _is_not_traced() -> bool:
    return (
        not torch.compiler.is_exporting()
        and not torch.jit.is_tracing()  # type: ignore[attr-defined]
        # Custom operators raise under torch.func.grad, and silently drop forward-mode tangents.
        and not torch._C._are_functorch_transforms_active()
        and torch.autograd.forward_ad._current_level < 0
    )


def needs_reference_backward(*upstream: Tensor) -> bool:
    """Inside a backward pass: whether its result is to be differentiated again.

    A kernel that is no operator also gives its `upstream` gradients, since those that are batched
    by vmap, or known to be zero, have no memory to read.
    """
    return torch.is_grad_enabled() or not all(
        torch._C._has_storage(each) and not each._is_zerotensor() for each in upstream
    )


def reference_gradients(
    reference: Callable[..., Tensor | Sequence[Tensor]],
    inputs: Sequence[Tensor | None],
    options: Sequence[object],
    upstream: Tensor | Sequence[Tensor],
) -> tuple[Tensor | None, ...]:
    """The gradients of `reference(*inputs, *options)`: one per input, then None per option."""
    again = torch.is_grad_enabled()
    with torch.enable_grad():
        # Aliases make these partial derivatives, although one input may be computed from another.
        aliases = [None if value is None else value.view_as(value) for value in inputs]
        wanted = [value for value in aliases if value is not None and value.requires_grad]
        with without_autocast(wanted[0]):
            outputs = reference(*aliases, *options)
    pairs = zip(tree_leaves(outputs), tree_leaves(upstream), strict=True)
    if not (linked := [pair for pair in pairs if pair[0].requires_grad]):
        return (None,) * (len(inputs) + len(options))
    outputs, upstream = zip(*linked, strict=True)
    found = torch.autograd.grad(outputs, wanted, upstream, create_graph=again, allow_unused=True)
    by_input = dict(zip(map(id, wanted), found, strict=True))
    return *[by_input.get(id(value)) for value in aliases], *[None] * len(options)
