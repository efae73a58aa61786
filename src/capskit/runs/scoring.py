"""Running a model over examples."""

import itertools
import math
from collections.abc import Callable
from typing import Any, cast

import torch
from torch import Tensor

from capskit.data.examples import UNKNOWN, Examples
from capskit.data.scenes import Scenes
from capskit.models.base import Model, Output
from capskit.models.geometric.detector import Detector
from capskit.models.geometric.search import Search
from capskit.objectives.scored import Scored
from capskit.runs import processes
from capskit.runs.novelty import described_by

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
    described: bool = False,
) -> Scored:
    """Scores `examples` in eval mode and in order, until they end or `enough` says so.

    Several processes take the batches in turn, and all get the whole result. If `described`, its
    `features` are those by which novelty is judged.
    """
    model.eval()
    if isinstance(examples, Scenes):
        return _score_scenes(cast(Detector, model), examples, enough)
    known = examples.numeric or bool((examples.labels.long() != UNKNOWN).all())
    labelled = model.objective.supervised and known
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
        found |= {"features": described_by(model, output)} if described else {}
        found |= {} if output.loss is None else {"loss": output.loss.expand(len(indices))}
        own[number] = {name: each.cpu() for name, each in found.items() if each is not None}
        if enough():
            break
    pieces = _gathered(own)
    joined = {name: torch.cat([piece[name] for piece in pieces]) for name in pieces[0]}
    loss = float(joined.pop("loss").double().mean()) if "loss" in joined else None
    scores = joined.pop("scores")
    features, owners = joined.pop("features", None), joined.pop("owners", None)
    labels = examples.labels[: len(scores)]
    return Scored(scores, model.decide(scores), labels, loss, joined, features, owners)


def _score_scenes(model: Detector, scenes: Scenes, enough: Callable[[], bool]) -> Scored:
    own, search = {}, Search(model, scenes.made)
    for number in range(processes.rank(), len(scenes), processes.count()):
        own[number] = search(scenes.picture(number))
        if enough():
            break
    objects = tuple(_gathered(own))
    scores = torch.stack([each.best_scores(len(model.classes)) for each in objects])
    labels = scenes.labels[: len(scores)]
    return Scored(scores, scores.argmax(1), labels, None, {}, objects=objects)


def _gathered(own: dict[int, Any]) -> list[Any]:
    """The numbered pieces of all processes, in order, up to the first that none has done."""
    done = {number: piece for each in processes.from_all(own) for number, piece in each.items()}
    return [done[number] for number in itertools.takewhile(done.__contains__, itertools.count())]
