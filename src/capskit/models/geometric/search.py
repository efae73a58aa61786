"""Finding the objects in an image of any size: a pyramid of tiles, and one answer in a place."""

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from capskit.core.pose_votes import Parents
from capskit.data.objects.found import Found
from capskit.data.objects.sizes import WORKING_SIZE, size_of_boxes
from capskit.data.objects.windows import region

if TYPE_CHECKING:
    from capskit.models.geometric.detector import Detector

LEVEL_STEP = math.sqrt(2)  # between the levels of the image pyramid
_TILE, _MARGIN = 256, 28  # in the pixels of a level
_SLACK = 1.13  # a level also serves objects that are so much further from its own size
_LEAST_SCORE = 0.01
_RANGE_TOLERANCE = 0.25  # of the log scale, beyond the range of a class
_SAME_PLACE, _SAME_SCALE = 0.5, 0.8  # as a share of the better one's size; of the log size
_RUNNER_UP = 0.1  # the share of its score that is left to another class in the same place


class Tile(NamedTuple):
    image: Tensor  # (1, channels, H, W), as the model takes it
    corner: Tensor  # (2,): its top left in the picture
    zoom: Tensor  # (2,): its pixels for each of the picture's, across and down
    own: Tensor  # (2, 2): the least and greatest x and y of the objects that it answers for
    level: int  # of the pyramid

    def in_picture(self, points: Tensor) -> Tensor:
        return points.cpu() / self.zoom + self.corner


class Search:
    """With `made`, it is for scenes that `made_scenes` gives, and not for the user's pictures."""

    def __init__(self, model: "Detector", made: bool = False) -> None:
        self.model, self.made, sizes = model, made, model.sizes
        usual = torch.tensor(sizes.usual_sizes)
        self.lengths = torch.full_like(usual, WORKING_SIZE) if made else usual
        self.box_sizes = size_of_boxes(torch.tensor(sizes.usual_boxes)) * self.lengths / usual
        given = model.config.min_scale, model.config.max_scale
        ranges = [[given[end] or each[end] for end in (0, 1)] for each in sizes.scale_ranges]
        self.scale_ranges = torch.tensor(ranges).sort(1).values

    @torch.no_grad()
    def __call__(self, picture: Tensor) -> Found:
        """Every candidate in `(channels, H, W)`, which has bytes or floats as it was read."""
        pieces = [self.in_tile(self.model.find(tile.image), tile) for tile in self.tiles(picture)]
        return self.merged(pieces)

    def zooms(self) -> list[float]:
        """The factors by which the levels of the pyramid are enlarged."""
        sizes = self.lengths[:, None] * self.scale_ranges * torch.tensor([_SLACK, 1 / _SLACK])
        ends = ((WORKING_SIZE / sizes).log() / math.log(LEVEL_STEP)).round().long().sort(1).values
        steps = {step for first, last in ends.tolist() for step in range(first, last + 1)}
        return [2 ** (step / 2) for step in sorted(steps)]

    def tiles(self, picture: Tensor) -> Iterator[Tile]:
        for level, zoom in enumerate(self.zooms()):
            spans = (_spans(side, zoom) for side in picture.shape[:0:-1])
            for across, down in itertools.product(*spans):
                corner, sides = (across.start, down.start), (across.length, down.length)
                own = torch.tensor([across.own, down.own]).T
                image = region(picture, corner, sides, zoom).to(self.model.threshold.device)
                image = image if self.made else self.model.input.pixels(image)
                exact_zoom = torch.tensor(image.shape[:1:-1]) / torch.tensor(sides)
                yield Tile(image, torch.tensor(corner), exact_zoom, own, level)

    def in_tile(self, objects: Parents, tile: Tile) -> Found:
        """The objects that belong to `tile`, numbered by their rows."""
        score, label, pose, elongation = (each[0].cpu() for each in objects[:4])
        scale = WORKING_SIZE * pose[:, 3].exp() / tile.zoom.mean() / self.lengths[label]
        least, most = self.scale_ranges[label].unbind(1)
        excess = torch.maximum(least / scale, scale / most).log().clamp_min(0)
        score = score * (-((excess / _RANGE_TOLERANCE) ** 2)).exp()
        wide = elongation[:, :1].clamp(-0.98, 0.98)
        box = (scale * self.box_sizes[label])[:, None] * torch.cat([1 + wide, 1 - wide], 1).sqrt()
        centre = tile.in_picture(pose[:, :2])
        level, number = torch.full_like(label, tile.level), torch.arange(len(label))
        found = Found(label, score, centre, pose[:, 2], scale, box, level, number)
        inside = ((centre >= tile.own[0]) & (centre <= tile.own[1])).all(1)
        return found.take(inside & (score >= _LEAST_SCORE))

    def merged(self, pieces: list[Found]) -> Found:
        """One object of a class in each place, whose score pools those of the pyramid's levels.

        Where classes dispute a place, the best keeps its score, and the others keep a little.
        """
        found = _best_first(Found.joined(pieces))
        label, score = found.label.tolist(), found.score.tolist()
        level = found.level.tolist()
        counted = [{each} for each in level]  # neighbouring tiles may both report one object
        for best, other in self._rivals(found):
            if score[best] and label[other] == label[best]:
                if level[other] not in counted[best]:
                    counted[best].add(level[other])
                    score[best] += score[other]
                score[other] = 0

        found = _best_first(found._replace(score=torch.tensor(score).tanh()))
        beaten = [False] * len(found.label)
        for best, other in self._rivals(found):
            beaten[other] = beaten[other] or not beaten[best]
        kept_share = torch.where(torch.tensor(beaten, dtype=torch.bool), _RUNNER_UP, 1)
        return _best_first(found._replace(score=found.score * kept_share))

    def _rivals(self, found: Found) -> Iterator[tuple[int, int]]:
        """In order, each object with every later one that has about its place and size."""
        from scipy.spatial import KDTree

        centre, size = found.centre.numpy(), (found.scale * self.lengths[found.label]).numpy()
        for best, near in enumerate(KDTree(centre).query_ball_point(centre, _SAME_PLACE * size)):
            for other in sorted(near):
                if other > best and abs(math.log(size[other] / size[best])) <= _SAME_SCALE:
                    yield best, other


def _best_first(found: Found) -> Found:
    """Without those that have no score."""
    order = found.score.argsort(descending=True, stable=True)
    return found.take(order[: int((found.score > 0).sum())])


class _Span(NamedTuple):
    """A tile along one axis, in the picture's pixels."""

    start: int
    length: int
    own: tuple[float, float]  # the ends of what it answers for


def _spans(side: int, zoom: float) -> list[_Span]:
    count = max(1, math.ceil((side * zoom - 2 * _MARGIN) / _TILE))
    margin, spans = math.ceil(_MARGIN / zoom), []
    for first, last in itertools.pairwise(side * step // count for step in range(count + 1)):
        start, end = max(0, first - margin), min(side, last + margin)
        # Tiles share a little, lest each put an object on their border in the other.
        spans.append(_Span(start, end - start, (first - 3 / zoom, last + 3 / zoom)))
    return spans
