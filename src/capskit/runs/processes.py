"""Several processes on one run, as torchrun starts them. With one, all of this does nothing."""

import atexit
import contextlib
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
import torch.distributed as dist
from torch import Tensor, nn

from capskit.core.errors import CapskitError, option
from capskit.core.task import Batch

Value = TypeVar("Value")

_LOST = re.compile("gloo|nccl|connection", re.IGNORECASE)
_joined = False  # a program's own process group is not ours to use


def launched() -> bool:
    return int(os.environ.get("WORLD_SIZE", "1")) > 1 and "MASTER_ADDR" in os.environ


def count() -> int:
    return dist.get_world_size() if _joined else 1


def rank() -> int:
    return dist.get_rank() if _joined else 0


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[None]:
    """Within the block, every process must make the same calls to this module."""
    global _joined
    if _joined or not launched():
        yield
        return
    if not dist.is_initialized():  # it stays, as torchrun's store cannot host a second one
        if device.type == "cuda":
            torch.cuda.set_device(device)
        dist.init_process_group("cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo")
        atexit.register(_leave)
    _joined = True
    try:
        yield
    except RuntimeError as error:
        if not (isinstance(error, dist.DistError) or _LOST.search(str(error))):
            raise
        raise CapskitError(
            "Lost touch with another process. The last checkpoint is intact; go on with "
            f"{option('resume', True)}, on any number of processes. "
            f"({' '.join(str(error).split())[:200]})"
        ) from error
    finally:
        _joined = False


def _leave() -> None:
    if dist.is_initialized():  # the program may have destroyed the group itself
        dist.destroy_process_group()


def from_first(make: Callable[[], Value]) -> Value:
    """What `make` gives, or the user's mistake that it raises, in the first process."""
    if not _joined:
        return make()
    box: list[Any] = [None]
    if rank() == 0:
        try:
            box = [make()]
        except CapskitError as error:
            box = [error]
    dist.broadcast_object_list(box)
    if isinstance(box[0], CapskitError):
        raise box[0]
    return box[0]


def from_all(value: Value) -> list[Value]:
    found = [value] * count()
    if _joined:
        dist.all_gather_object(found, value)
    return found


def highest(value: float) -> float:
    if _joined:
        dist.all_reduce(shared := torch.tensor(value, dtype=torch.float64), dist.ReduceOp.MAX)
        return float(shared)
    return value


def mean(values: Tensor) -> Tensor:
    if _joined:
        dist.all_reduce(values)
    return values / count()


def share_buffers(model: nn.Module) -> None:
    """Each process's batch norm has seen its own last batch; those of the first count."""
    for buffer in model.buffers() if _joined else ():
        dist.broadcast(buffer, 0)


class _Loss(nn.Module):
    def __init__(self, model: nn.Module, loss: Callable[[Batch], Tensor]) -> None:
        super().__init__()
        self.model, self.loss = model, loss

    def forward(self, batch: Batch) -> Tensor:
        return self.loss(batch)


def averaging(model: nn.Module, loss: Callable[[Batch], Tensor]) -> Callable[[Batch], Tensor]:
    """`loss`, with gradients that are the mean over all processes."""
    if not _joined:
        return loss
    # A stage may train only some of the weights.
    return nn.parallel.DistributedDataParallel(_Loss(model, loss), find_unused_parameters=True)
