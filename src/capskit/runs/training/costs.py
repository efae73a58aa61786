"""What a run would cost: the memory that it needs, and the steps that it can afford."""

import contextlib
import math
from collections.abc import Callable

import torch
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.memory import memory_limit
from capskit.core.task import Batch
from capskit.data.examples import Examples
from capskit.kernels.flops import flops_of
from capskit.models.base import Model
from capskit.models.recipe import Recipe
from capskit.runs.budget import Budget
from capskit.runs.storage.allocation import AllocationLimit, TooLargeError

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


def built_if_there_is_room(build: Callable[[], Model], device: torch.device) -> Model:
    """Only a large model is first outlined on the meta device, which takes a second to set up."""
    with contextlib.suppress(TooLargeError), AllocationLimit({}):
        model = build()
        require_room_for_weights(model, device)
        return model
    try:
        with torch.device("meta"):
            outline = build()
    except (RuntimeError, TypeError):  # a plug-in may read its tensors, which have no values there
        return build()
    require_room_for_weights(outline, device)
    return build()


def default_budget(
    model: Model, training: Examples, recipe: Recipe, device: torch.device
) -> Budget:
    """Whole epochs, unless the model's arithmetic would make those too slow."""
    limits, steps_per_epoch = model.default_budget, math.ceil(len(training) / recipe.batch_size)
    x, target = _costliest_example(model, training, device)
    flops = flops_of(lambda: model.eval()(x, target=target)) * len(training) / steps_per_epoch
    affordable = min(limits.most_steps, 1e12 * limits.teraflops / max(flops, 1))
    epochs = max(limits.epochs, math.ceil(limits.least_steps / steps_per_epoch))
    if epochs * steps_per_epoch <= affordable:
        return Budget(epochs)
    return Budget(steps=math.ceil(affordable))


def _costliest_example(model: Model, training: Examples, device: torch.device) -> Batch:
    """`training` is as it was read. Only one example is converted."""
    values, room = math.prod(model.task.input_shape), available(device)
    if model.input.frame and _PROBE_BYTES * values > room:
        raise CapskitError(
            f"Inputs of {values:,} values are too large to train on in {room / 1e9:,.1f} GB. Give "
            f"a smaller {option('size')}."
        )
    return model.objective.costliest(training)


def require_room_for_steps(
    model: Model, training: Examples, recipe: Recipe, device: torch.device
) -> None:
    example, room = _costliest_example(model, training, device), available(device)
    batch = min(recipe.batch_size, len(training))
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
    kept: list[Tensor] = []  # alive, so that no address is used twice

    def keep(tensor: Tensor) -> Tensor:
        kept.append(tensor.detach())
        return kept[-1]

    with torch.enable_grad(), torch.autograd.graph.saved_tensors_hooks(keep, lambda each: each):
        x, target = (torch.cat([each] * count).to(device) for each in example)
        model(x, target=target)
    storages = [each.untyped_storage() for each in kept]
    return sum({each.data_ptr(): each.nbytes() for each in storages}.values())
