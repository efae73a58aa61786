"""Refusing a run that would not fit, before it is built or trained."""

import contextlib
import os
from pathlib import Path

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.task import Batch
from capskit.data.examples import Examples
from capskit.data.preprocessing import Preprocessing
from capskit.models.base import Model

# A weight, its gradient, two moments and the best so far; and most of that twice more to save it.
_COPIES_OF_WEIGHTS, _COPIES_OF_FROZEN = 12, 6
_COPIES_OF_ACTIVATIONS = 1.5  # what the backward pass keeps, and the gradients that pass through
_CGROUP = Path("/sys/fs/cgroup/memory.max")


def available(device: torch.device) -> float:
    """In bytes; infinite where the system does not say."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    limits = [float("inf")]
    with contextlib.suppress(AttributeError, ValueError, OSError):
        limits.append(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))
    with contextlib.suppress(ValueError, OSError):
        limits.append(int(_CGROUP.read_text()))
    return min(limits)


def require_room_for_weights(model: Model, device: torch.device) -> float:
    """Gives the bytes that they take in training. `model` may be on the meta device."""
    needed = sum(
        each.nbytes * (_COPIES_OF_WEIGHTS if each.requires_grad else _COPIES_OF_FROZEN)
        for each in model.parameters()
    )
    if needed > (room := available(device)):
        count = sum(each.numel() for each in model.parameters())
        raise CapskitError(
            f"This model would have {count:,} parameters, and need about {needed / 1e9:,.1f} GB to "
            f"train, where there are {room / 1e9:,.1f} GB. Give a smaller --size, or a smaller "
            "model such as --model compact."
        )
    return needed


def largest(training: Examples, preprocessing: Preprocessing) -> Batch:
    """One example, or a stand-in of the length of the longest."""
    x, target = training.batch(slice(1))
    if training.kind in ("text", "signal"):
        return Batch(torch.ones(1, *training.shape, dtype=x.dtype), target)
    return Batch(preprocessing.crop(x), target)


def require_room_for_steps(model: Model, example: Batch, batch: int, device: torch.device) -> None:
    """`example` is a batch of one, which is as large as any."""
    weights, room = require_room_for_weights(model, device), available(device)
    model.to(device).eval()
    one, two = (_kept_for_backward(model, example, count, device) for count in (1, 2))
    each = _COPIES_OF_ACTIVATIONS * max(two - one, 1)
    if (needed := weights + batch * each) > room:
        fitting = int(0.8 * (room - weights) / each)
        way_out = f"--batch-size {fitting} or " if fitting else ""
        raise CapskitError(
            f"Batches of {batch:,} would need about {needed / 1e9:,.1f} GB, where there are "
            f"{room / 1e9:,.1f} GB. Give {way_out}a smaller --size."
        )


def _kept_for_backward(model: Model, example: Batch, count: int, device: torch.device) -> int:
    sizes = {}

    def keep(tensor: Tensor) -> Tensor:
        sizes[tensor.untyped_storage().data_ptr()] = tensor.untyped_storage().nbytes()
        kept.append(tensor.detach())
        return kept[-1]

    kept: list[Tensor] = []  # alive, so that no address is used twice
    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda each: each):
        x, target = (torch.cat([each] * count).to(device) for each in example)
        model(x, target=target)
    return sum(sizes.values())
