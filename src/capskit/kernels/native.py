"""Loads the compiled CPU kernels and calls them."""

import ctypes
import functools
import os
import sys
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from capskit.core.errors import CapskitError

_LANES = {"avx512": 16, "avx2": 8, "baseline": 4}
MOST_LANES = max(_LANES.values())  # a multiple of this fills whole vectors in every build
_TORCH_LIBRARY = {"darwin": "libtorch_cpu.dylib", "win32": "torch_cpu.dll"}


def _library_path(instruction_set: str) -> Path | None:
    if folder := os.environ.get("CAPSKIT_KERNELS"):
        folders = [Path(folder)]
    else:
        # An editable install keeps built files apart from the sources; the package lists both.
        folders = [Path(root, "lib") for root in sys.modules["capskit.kernels"].__path__]
    paths = (folder / f"libcapskit_{instruction_set}.so" for folder in folders)
    return next((path for path in paths if path.is_file()), None)


@functools.cache
def _library(instruction_set: str) -> ctypes.CDLL:
    library = ctypes.CDLL(str(_library_path(instruction_set)))
    # The shim's symbols are not global after `import torch`, so open its library by path.
    name = _TORCH_LIBRARY.get(sys.platform, "libtorch_cpu.so")
    shim = ctypes.CDLL(str(Path(torch.__file__).parent / "lib" / name))
    library.capskit_borrow_threads(shim.torch_parallel_for, shim.torch_get_num_threads)
    return library


@functools.cache
def instruction_sets() -> tuple[str, ...]:
    """The builds that this machine can run, fastest first; none if the kernels are not built."""
    if _library_path("baseline") is None:
        return ()
    lanes = _library("baseline").capskit_cpu_lanes()
    usable = [name for name, needed in _LANES.items() if needed <= lanes]
    # "wide" exists in sanitizer builds only; see CMakeLists.txt.
    return tuple(name for name in [*usable, "wide"] if _library_path(name))


def instruction_set(lanes: int = 16) -> str:
    """The fastest build for work that fills so many `lanes`, unless `CAPSKIT_ISA` names another."""
    usable = instruction_sets()
    fastest = "avx2" if "avx2" in usable and lanes <= _LANES["avx2"] else usable[0]
    chosen = os.environ.get("CAPSKIT_ISA") or fastest
    if chosen not in usable:
        raise CapskitError(
            f"CAPSKIT_ISA is {chosen!r}, but this machine runs only {', '.join(usable)}."
        )
    return chosen


def call(name: str, *arguments: Tensor | Sequence[int] | float | None, lanes: int = 16) -> None:
    """Runs `capskit_<name>`.

    Tensors and bytes go as pointers, integers as int64 and floats as float32.
    """
    function = getattr(_library(instruction_set(lanes)), f"capskit_{name}")
    if function(*map(_to_c, arguments)):
        raise MemoryError(f"the {name} kernel could not allocate its working memory")


def _to_c(argument: Tensor | Sequence[int] | float | None) -> object:
    if isinstance(argument, Tensor):
        return ctypes.c_void_p(argument.data_ptr())
    if argument is None or isinstance(argument, bytes):
        return argument
    if isinstance(argument, int):
        return ctypes.c_int64(argument)
    if isinstance(argument, float):
        return ctypes.c_float(argument)
    return _as_array(tuple(argument))


@functools.lru_cache(maxsize=1024)
def _as_array(sizes: tuple[int, ...]) -> object:
    """The kernels only read these."""
    return (ctypes.c_int64 * len(sizes))(*sizes)


def channels_last(images: Tensor) -> Tensor:
    return images.contiguous(memory_format=torch.channels_last)


def empty_channels_last(like: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.empty(
        shape, dtype=like.dtype, device=like.device, memory_format=torch.channels_last
    )


def require_shapes(**expected: tuple[Tensor | None, Sequence[int]]) -> None:
    """A kernel trusts its sizes, so a mismatch must be caught before it corrupts memory."""
    for name, (tensor, shape) in expected.items():
        if tensor is not None and (tensor.shape != tuple(shape) or tensor.dtype != torch.float32):
            raise CapskitError(
                f"Expected the {name} to be {tuple(shape)} of torch.float32, "
                f"but got {tuple(tensor.shape)} of {tensor.dtype}."
            )
