"""One answer in each place, from the candidates of all the tiles and levels of a search."""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from capskit.data.objects.found import Found
from capskit.nn.geometric import frames

_SAME_SCALE = 0.8  # of the log size
_RUNNER_UP = 0.1  # the share of its score that is left to what another object explains
_PART_SCALE = 0.4  # a part is at least so much smaller than its whole, in log size
_LEAST_WHOLE = 0.3  # the score of an object that claims what lies on it
_WHOLE_SHARE = 0.8  # and of the score of what it claims


def pooled(found: Found, lengths: Tensor, same_place: float) -> Found:
    """One object of a class in each place, whose score pools those of the pyramid's levels.

    Where classes dispute a place, the best keeps its score, and the others keep a little. `lengths`
    `(classes,)` have the scale 1, and `same_place` is a distance as a share of an object's size.
    """
    found = _best_first(found)
    label, score, level = found.label.tolist(), found.score.tolist(), found.level.tolist()
    counted = [{each} for each in level]  # neighbouring tiles may both report one object
    for best, other in _rivals(found, lengths, same_place):
        if score[best] and label[other] == label[best]:
            if level[other] not in counted[best]:
                counted[best].add(level[other])
                score[best] += score[other]
            score[other] = 0

    found = _best_first(found._replace(score=torch.tensor(score).tanh()))
    beaten = [False] * len(found.label)
    for best, other in _rivals(found, lengths, same_place):
        beaten[other] = beaten[other] or not beaten[best]
    return _set_back(found, torch.tensor(beaten, dtype=torch.bool))


def without_parts(found: Found, lengths: Tensor) -> Found:
    """What lies on a much larger object, which is about as sure, is taken for a part of that."""
    from scipy.spatial import KDTree

    size, claimed = found.scale * lengths[found.label], torch.zeros(len(found.label)).bool()
    centres = KDTree(found.centre.numpy())
    for whole in (found.score >= _LEAST_WHOLE).nonzero()[:, 0].tolist():
        centre, half = found.centre[whole], found.sides[whole] / 2
        near = torch.tensor(centres.query_ball_point(centre.numpy(), float(half.norm())))
        pose = torch.cat([centre, found.angle[whole, None], torch.zeros(1)])
        inside = (frames.locate(pose, found.centre[near]).abs() < half).all(1)
        smaller = (size[whole] / size[near]).log() > _PART_SCALE
        claimed[near] |= inside & smaller & (found.score[whole] > _WHOLE_SHARE * found.score[near])
    return _set_back(found, claimed)


def _rivals(found: Found, lengths: Tensor, same_place: float) -> Iterator[tuple[int, int]]:
    """In order, each object with every later one that has about its place and size."""
    from scipy.spatial import KDTree

    centre, size = found.centre.numpy(), (found.scale * lengths[found.label]).numpy()
    for best, near in enumerate(KDTree(centre).query_ball_point(centre, same_place * size)):
        for other in sorted(near):
            if other > best and abs(math.log(size[other] / size[best])) <= _SAME_SCALE:
                yield best, other


def _set_back(found: Found, chosen: Tensor) -> Found:
    return _best_first(found._replace(score=found.score * torch.where(chosen, _RUNNER_UP, 1)))


def _best_first(found: Found) -> Found:
    """Without those that have no score."""
    order = found.score.argsort(descending=True, stable=True)
    return found.take(order[: int((found.score > 0).sum())])
