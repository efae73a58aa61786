"""One answer for each recording, from those for its windows."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor

from capskit.inputs.base import Origin
from capskit.models.base import Output

Answers = tuple[list[Origin], Tensor, Output]  # for a batch, with its inputs


def by_recording(batches: Iterable[Answers]) -> Iterator[Answers]:
    """The scores are the mean of the windows'. The rest is that of a window that scores like it.

    No batch may hold windows of two recordings.
    """
    number = 0

    def recording_of(batch: Answers) -> int:
        nonlocal number
        number += not batch[0][0].continues
        return number

    for _, own in itertools.groupby(batches, recording_of):
        scores, candidates = [], []
        for batch in own:
            scores.append(batch[2].scores)
            candidates.append(_one_of(batch, _nearest(scores[-1], scores[-1].mean(0))))
        mean = torch.cat(scores).mean(0)
        typical = _nearest(torch.cat([output.scores for *_, output in candidates]), mean)
        [origin], x, output = candidates[typical]
        yield [origin._replace(start=None)], x, dataclasses.replace(output, scores=mean[None])


def _nearest(scores: Tensor, wanted: Tensor) -> int:
    return int((scores - wanted).norm(dim=1).argmin())


def _one_of(batch: Answers, at: int) -> Answers:
    origins, x, output = batch
    pose = None if output.pose is None else output.pose[[at]]
    return [origins[at]], x[[at]], Output(output.scores[[at]], pose)
