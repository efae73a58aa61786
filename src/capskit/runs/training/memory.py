"""Refusing a run that would not fit, before it is built or trained."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.memory import memory_limit
from capskit.core.task import Batch
from capskit.data.examples import Examples
from capskit.models.base import Model

# A weight, its gradient, two moments and the best so far; and most of that twice more to save it.
_COPIES_OF_WEIGHTS, _COPIES_OF_FROZEN = 12, 6
_COPIES_OF_ACTIVATIONS = 1.5  # what the backward pass keeps, and the gradients that pass through
_PROBE_BYTES = 400  # for each input value, to measure what a step on two examples needs


def available(device: torch.device) -> float:
    """In bytes; infinite where the system does not say."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[1]
    return memory_limit()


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
            f"train, where there are {room / 1e9:,.1f} GB. Give a smaller {option('size')}, or a "
            f"smaller model such as {option('model', 'compact')}."
        )
    return needed


def require_room_to_build(build: Callable[[], Model], device: torch.device) -> None:
    try:
        with torch.device("meta"):
            outline = build()
    except (RuntimeError, TypeError):  # a plug-in may read its tensors, which have no values there
        return
    require_room_for_weights(outline, device)


def require_room_for_steps(
    model: Model, training: Examples, batch: int, device: torch.device
) -> None:
    """`training` is as it was read. Only one example is converted."""
    values, room = math.prod(model.task.input_shape), available(device)
    if model.preprocessing.frame and _PROBE_BYTES * values > room:
        raise CapskitError(
            f"Inputs of {values:,} values are too large to train on in {room / 1e9:,.1f} GB. Give "
            f"a smaller {option('size')}."
        )
    training = model.preprocessing.conform(training.take(slice(1)), crop=False, quiet=True)
    x, target = training.batch(slice(1))
    if training.kind in ("text", "signal"):  # a stand-in for the longest
        x = torch.ones(1, *training.shape, dtype=x.dtype)
    example = Batch(model.preprocessing.crop(x), target)
    weights = require_room_for_weights(model, device)
    model.to(device).eval()
    one, two = (kept_for_backward(model, example, count, device) for count in (1, 2))
    each = _COPIES_OF_ACTIVATIONS * max(two - one, 1)
    if (needed := weights + batch * each) > room:
        fitting = int(0.8 * (room - weights) / each)
        advice = f"{option('batch_size', fitting)} or " if fitting else ""
        raise CapskitError(
            f"Batches of {batch:,} would need about {needed / 1e9:,.1f} GB, where there are "
            f"{room / 1e9:,.1f} GB. Give {advice}a smaller {option('size')}."
        )


def kept_for_backward(model: Model, example: Batch, count: int, device: torch.device) -> int:
    """The bytes that a pass over `count` copies of `example` keeps, weights included."""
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
