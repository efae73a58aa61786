"""Room for many examples, on disk if they are large."""

import math
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import platformdirs
import torch
from torch import Tensor

from capskit.core.errors import CapskitError, option

LARGEST_IN_MEMORY = 2**25  # bytes


def cache_folder() -> Path:
    if chosen := os.environ.get("CAPSKIT_DATA"):
        return Path(chosen).expanduser()
    return platformdirs.user_cache_path("capskit", appauthor=False)


def allocate(shape: Sequence[int], dtype: torch.dtype) -> Tensor:
    """Zeros. A large tensor is mapped to a file with no name, which goes when the tensor does."""
    size = math.prod(shape) * dtype.itemsize
    if size <= LARGEST_IN_MEMORY:
        return torch.zeros(*shape, dtype=dtype)
    folder = cache_folder()  # not the temporary folder, which is often memory
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryFile(dir=folder) as file:
            # Reserved now, since a full disk under a mapping would kill the process.
            if hasattr(os, "posix_fallocate"):
                os.posix_fallocate(file.fileno(), 0, size)
            mapped = np.memmap(file, np.uint8, "w+", shape=(size,))
    except OSError as error:
        raise CapskitError(
            f"The data needs {size / 1e9:,.2f} GB in {folder} ({error.strerror or error}). Give a "
            f"smaller {option('size')}, or set CAPSKIT_DATA to a folder with more room."
        ) from error
    return torch.from_numpy(mapped).view(dtype).view(*shape)


class Shelf:
    """Keeps many tensors of different sizes, in slabs that are large enough to go to disk."""

    def __init__(self) -> None:
        self.free, self.taken = torch.empty(0, dtype=torch.uint8), 0

    def put(self, values: Tensor) -> Tensor:
        """Gives the copy to keep."""
        size = math.ceil(values.nbytes / 8) * 8  # so that the next is aligned
        self.taken += size
        if self.taken <= LARGEST_IN_MEMORY:
            return values
        if size > len(self.free):
            self.free = allocate((max(size, 2 * LARGEST_IN_MEMORY),), torch.uint8)
        room, self.free = self.free[: values.nbytes], self.free[size:]
        return room.view(values.dtype).view(values.shape).copy_(values)
