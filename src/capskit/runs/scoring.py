"""Running a model over examples."""

import itertools
import math
from collections.abc import Callable

import torch
from torch import Tensor

from capskit.data.examples import UNKNOWN, Examples
from capskit.models.base import Model, Output
from capskit.objectives.scored import Scored
from capskit.runs import processes

SCORING_BATCH = 128
_VALUES_PER_BATCH, _VALUES_PER_CLASS = 2**21, 16

# From the indices of some examples, and perhaps their targets.
Shortcut = Callable[[Tensor, Tensor | None], Output]


def scoring_batch(model: Model) -> int:
    """Large inputs and many classes get small batches, so that scoring fits where training does."""
    values = max(math.prod(model.task.input_shape), _VALUES_PER_CLASS * len(model.task.classes))
    return max(1, min(SCORING_BATCH, _VALUES_PER_BATCH // values))


@torch.no_grad()
def score(
    model: Model,
    examples: Examples,
    enough: Callable[[], bool] = lambda: False,
    shortcut: Shortcut | None = None,
) -> Scored:
    """Scores `examples` in eval mode and in order, until they end or `enough` says so.

    Several processes take the batches in turn, and all get the whole result.
    """
    model.eval()
    labelled = model.objective.supervised and bool((examples.labels.long() != UNKNOWN).all())
    own, device = {}, next(model.parameters()).device
    batches = torch.arange(len(examples)).split(scoring_batch(model))
    for number in range(processes.rank(), len(batches), processes.count()):
        indices = batches[number]
        target = examples.labels[indices].to(device) if labelled else None
        if shortcut:
            output, found = shortcut(indices, target), {}
        else:
            output = model(x := examples.batch(indices).x.to(device), target=target)
            found = model.measure(x, output)
        found |= {name: getattr(output, name) for name in ("scores", "features", "owners")}
        found |= {} if output.loss is None else {"loss": output.loss.expand(len(indices))}
        own[number] = {name: each.cpu() for name, each in found.items() if each is not None}
        if enough():
            break
    done = {number: piece for each in processes.from_all(own) for number, piece in each.items()}
    pieces = [done[number] for number in itertools.takewhile(done.__contains__, itertools.count())]
    joined = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
    loss = float(joined.pop("loss").double().mean()) if "loss" in joined else None
    scores = joined.pop("scores")
    features, owners = joined.pop("features", None), joined.pop("owners", None)
    labels = examples.labels[: len(scores)]
    return Scored(scores, model.decide(scores), labels, loss, joined, features, owners)
