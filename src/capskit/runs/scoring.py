"""Running a model over examples."""

import functools
import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from capskit.data.examples import Examples
from capskit.models.base import Model, Output
from capskit.objectives.scored import Scored
from capskit.runs import processes

# From the indices of some examples, and perhaps their targets.
Shortcut = Callable[[Tensor, Tensor | None], Output]


@torch.no_grad()
def score(
    model: Model,
    examples: Examples,
    enough: Callable[[int], bool] = lambda count: False,
    shortcut: Shortcut | None = None,
) -> Scored:
    """Scores prepared `examples` in eval mode and in order, until they end or are `enough`.

    Several processes take the batches in turn, and all get the whole result.
    """
    objective, device = model.eval().objective_for(examples), next(model.parameters()).device
    examples, own = examples.take(slice(None)), {}

    def forward(indices: Tensor, target: Tensor | None) -> tuple[Output, dict[str, Tensor]]:
        target = None if target is None else target.to(device)
        if shortcut:
            return shortcut(indices, target), {}
        output = model(x := examples.batch(indices).x.to(device), target=target)
        return output, {name: each.cpu() for name, each in model.measure(x, output).items()}

    batches = torch.arange(len(examples)).split(objective.batch_size)
    for number in range(processes.rank(), len(batches), processes.count()):
        indices = batches[number]
        batch = examples.take(indices)
        own[number] = objective.score_batch(batch, functools.partial(forward, indices))
        if enough(int(indices[-1]) + 1):
            break
    done = {number: piece for each in processes.from_all(own) for number, piece in each.items()}
    return Scored.joined([done[at] for at in itertools.takewhile(done.get, itertools.count())])
