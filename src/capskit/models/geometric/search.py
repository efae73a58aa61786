"""Finding the objects in an image of any size, through a pyramid of tiles."""

import itertools
import math
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import torch
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.pose_votes import Parents
from capskit.core.query import Scales
from capskit.data.objects.found import Found
from capskit.data.objects.sizes import WORKING_SIZE, size_of_boxes
from capskit.data.objects.windows import region
from capskit.models.geometric import merging

if TYPE_CHECKING:
    from capskit.models.geometric.detector import Detector

LEVEL_STEP = math.sqrt(2)  # between the levels of the image pyramid
_TILE, _MARGIN = 256, 28  # in the pixels of a level
_SLACK = 1.13  # a level also serves objects that are so much further from its own size
_ANY_SCALE = (0.5, 1e4)  # crops say little about how large their objects are in a picture
_SHORTEST = 4  # pixels. A search for smaller objects would only take very long
_LEAST_SCORE = 0.01
_RANGE_TOLERANCE = 0.25  # of the log scale, beyond the range of a class
# As a share of an object's size. A close look places objects well enough to tell apart nearer ones.
_SAME_PLACE, _SAME_PLACE_SEEN_CLOSELY = 0.5, 0.25

Pair = tuple[int, int]


class Tile(NamedTuple):
    image: Tensor  # (1, channels, H, W), as the model takes it
    corner: Tensor  # (2,): its top left in the picture
    zoom: Tensor  # (2,): its pixels for each of the picture's, across and down
    own: Tensor  # (2, 2): the least and greatest x and y of the objects that it answers for
    level: int  # of the pyramid
    fine: Tensor | None = None  # the same, for a model that takes a close look

    def in_picture(self, points: Tensor) -> Tensor:
        return points.cpu() / self.zoom + self.corner


class Search:
    """With `made`, it is for scenes that `made_scenes` gives, and not for the user's pictures."""

    def __init__(
        self, model: "Detector", made: bool = False, scales: Scales = (None, None)
    ) -> None:
        self.model, self.made, sizes = model, made, model.sizes
        usual = torch.tensor(sizes.usual_sizes)
        self.lengths = torch.full_like(usual, WORKING_SIZE * model.fineness) if made else usual
        self.boxes = torch.tensor(sizes.usual_boxes) * (self.lengths / usual)[:, None]
        ranges = torch.tensor([_ANY_SCALE] * len(usual) if sizes.crop_sizes else sizes.scale_ranges)
        for least, most in ((model.config.min_scale, model.config.max_scale), scales):
            ranges = _with_ends(ranges, least, most)
        self.scale_ranges, self.narrowed = ranges, any(scales)
        if self.narrowed and (shortest := (ranges[:, 0] * usual).max()) < _SHORTEST:
            raise CapskitError(
                f"At that {option('scale')}, objects are {shortest:.2g} pixels long. None under "
                f"{_SHORTEST} pixels can be found."
            )

    @torch.no_grad()
    def __call__(self, picture: Tensor) -> Found:
        """Every candidate in `(channels, H, W)`, which has bytes or floats as it was read."""
        pieces = [self.in_tile(self.model.find(tile.image), tile) for tile in self.tiles(picture)]
        return self.merged(pieces)

    def zooms(self, longest: int) -> list[float]:
        """The factors of the pyramid's levels, up to objects as long as the picture."""
        sizes = self.lengths[:, None] * self.scale_ranges
        # An object needs the levels beside its own for its full score, as the threshold assumes.
        if self.narrowed:
            sizes = sizes * torch.tensor([1 / LEVEL_STEP, LEVEL_STEP])
        sizes = sizes.clamp(max=LEVEL_STEP * longest) * torch.tensor([_SLACK, 1 / _SLACK])
        ends = ((WORKING_SIZE / sizes).log() / math.log(LEVEL_STEP)).round().long().sort(1).values
        steps = {step for first, last in ends.tolist() for step in range(first, last + 1)}
        return [2 ** (step / 2) for step in sorted(steps)]

    def tiles(self, picture: Tensor) -> Iterator[Tile]:
        for level, zoom in enumerate(self.zooms(max(picture.shape[1:]))):
            spans = (_spans(side, zoom) for side in picture.shape[:0:-1])
            for across, down in itertools.product(*spans):
                corner, sides = (across.start, down.start), (across.length, down.length)
                own = torch.tensor([across.own, down.own]).T
                image, fine = self._piece(picture, corner, sides, zoom), None
                if self.model.close_look:
                    fine = self._piece(picture, corner, sides, zoom * self.model.fineness)
                exact_zoom = torch.tensor(image.shape[:1:-1]) / torch.tensor(sides)
                yield Tile(image, torch.tensor(corner), exact_zoom, own, level, fine)

    def _piece(self, picture: Tensor, corner: Pair, sides: Pair, zoom: float) -> Tensor:
        image = region(picture, corner, sides, zoom).to(self.model.threshold.device)
        return image if self.made else self.model.input.pixels(image)

    def in_tile(self, objects: Parents, tile: Tile) -> Found:
        """The objects that belong to `tile`, numbered by their rows."""
        rows = objects.activation.shape[1]
        if self.model.close_look:
            objects = self.model.close_look(tile.fine, objects, tile.image.shape[2:])
        score, label, pose, elongation = (each[0].cpu() for each in objects[:4])
        scale = WORKING_SIZE * pose[:, 3].exp() / tile.zoom.mean() / self.lengths[label]
        least, most = self.scale_ranges[label].unbind(1)
        excess = torch.maximum(least / scale, scale / most).log().clamp_min(0)
        score = score * (-((excess / _RANGE_TOLERANCE) ** 2)).exp()
        boxes = scale[:, None] * self.boxes[label]
        upright = _elongated(boxes, elongation[:, 0])
        if not self.model.sizes.crop_sizes:  # each marked object had a shape of its own
            axis = torch.stack([(2 * pose[:, 2]).cos(), (2 * pose[:, 2]).sin()], 1)
            boxes = _elongated(boxes, (elongation * axis).sum(1))
        centre = tile.in_picture(pose[:, :2])
        level, number = torch.full_like(label, tile.level), torch.arange(len(label)) % rows
        found = Found(label, score, centre, pose[:, 2], scale, upright, boxes, level, number)
        inside = ((centre >= tile.own[0]) & (centre <= tile.own[1])).all(1)
        return found.take(inside & (score >= _LEAST_SCORE))

    def merged(self, pieces: list[Found]) -> Found:
        """One answer in each place. In annotated scenes, objects may well lie on each other."""
        same_place = _SAME_PLACE_SEEN_CLOSELY if self.model.close_look else _SAME_PLACE
        found = merging.pooled(Found.joined(pieces), self.lengths, same_place)
        return merging.without_parts(found, self.lengths) if self.model.sizes.crop_sizes else found


def _with_ends(ranges: Tensor, least: float | None, most: float | None) -> Tensor:
    """`(classes, 2)`. An end that is not given stays, unless the other one passes it."""
    least, most = (each and min(each, _ANY_SCALE[1]) for each in (least, most))
    ranges = ranges.clamp(least or 0, most or math.inf)
    if least:
        ranges[:, 0] = least
    if most:
        ranges[:, 1] = most
    return ranges


def _elongated(boxes: Tensor, elongation: Tensor) -> Tensor:
    """`(object, 2)`: boxes of the same size, whose (w² - h²) / (w² + h²) is `elongation`."""
    wide = elongation[:, None].clamp(-0.98, 0.98)
    return size_of_boxes(boxes)[:, None] * torch.cat([1 + wide, 1 - wide], 1).sqrt()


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
