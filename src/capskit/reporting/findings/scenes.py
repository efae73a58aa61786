"""What a detector makes of a few small scenes, as they turn and as its routing iterates."""

import copy
import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.pose_votes import Parents, PoseVotes
from capskit.data.examples import as_floats
from capskit.data.objects.found import Found
from capskit.data.objects.sizes import WORKING_SIZE
from capskit.data.objects.windows import region
from capskit.data.scenes import Scenes
from capskit.models.geometric.detector import Detector
from capskit.models.geometric.geometric import Geometric
from capskit.models.geometric.made_scenes import Layout, made_scenes
from capskit.models.geometric.parse_trees import groups_of_parts, shares_of_parts
from capskit.models.geometric.search import Search, Tile
from capskit.nn.geometric import frames
from capskit.reporting.report_data import ReportData

SIDE, TURNS = 96, 12  # of a scene as the model sees it; and the angles at which it does
_RADIUS = 0.44 * SIDE  # objects further from the middle would leave the view as it turns
_LAYOUT = Layout(objects=4, side=68, gap=17)
_SCENES, _MOST_ITERATIONS, _MOST_PARTS = 3, 4, 400
_LEAST_SHARE = 0.05


class Scene(NamedTuple):
    picture: Tensor  # (channels, side, side), perhaps finer than the model sees it
    zoom: float  # the model's pixels for each of the user's
    real: Tensor  # bool (side, side): which pixels are no padding


class Step(NamedTuple):
    """After some number of iterations."""

    objects: Found  # in the model's pixels
    owner: Tensor  # (part,): its row in `objects`, or -1
    share: Tensor  # (part,): how much of it the owner has
    group: Tensor  # (part,): numbered from 0 within its owner


class View(NamedTuple):
    """A scene at one angle. A model without capsules has no parts, and one step."""

    parts: Tensor  # (part, 4)
    votes: PoseVotes | None  # without the batch axis
    steps: list[Step]


def scenes_of(report_data: ReportData, model: Detector) -> list[Scene]:
    """Pieces of the kept scenes, one for each class; or scenes made from the kept crops."""
    examples = report_data.sample.examples
    if isinstance(examples, Scenes):
        pieces = (_piece_about(examples, label, model) for label in range(len(model.classes)))
        return [each for each in pieces if each][: 2 * _SCENES]
    if not (examples.classes and (examples.labels >= 0).any()):
        return []
    made = made_scenes(examples, model, _LAYOUT, _SCENES)
    margin = round(model.fineness * (SIDE - _LAYOUT.side) / 2)
    pictures = F.pad(as_floats(made.store), (margin,) * 4, "replicate")
    real = F.pad(torch.ones(made.shape[1:], dtype=torch.bool), (margin,) * 4)
    return [Scene(each, 1 / model.fineness, real) for each in pictures]


def _piece_about(scenes: Scenes, label: int, model: Detector) -> Scene | None:
    """The square about the marked object of that class that is furthest from an edge."""
    candidates = []
    for index in range(len(scenes)):
        marks, size = scenes.marks(index), torch.tensor(scenes.picture(index).shape[:0:-1])
        for centre in marks[marks[:, 0] == label, 1:3]:
            candidates.append((float(centre.minimum(size - centre).min()), index, centre.tolist()))
    if not candidates:
        return None
    _, index, (x, y) = max(candidates)
    zoom, picture = WORKING_SIZE / model.sizes.usual_sizes[label], scenes.picture(index)
    fineness, side = min(max(1 / zoom, 1), 4), round(SIDE / zoom)
    left, top = (max(0, round(each - side / 2)) for each in (x, y))
    piece = model.input.pixels(region(picture, (left, top), (side, side), zoom * fineness))
    middle = [(x - left) * zoom * fineness, (y - top) * zoom * fineness, 0, 0]
    seen = _seen_from(piece, torch.tensor(middle), round(SIDE * fineness))[0]
    offsets = (torch.arange(seen.shape[1]) + 0.5 - seen.shape[1] / 2) / (zoom * fineness)
    rows, columns = (
        (at + offsets >= 0) & (at + offsets <= end)
        for at, end in zip((y, x), picture.shape[1:], strict=True)
    )
    return Scene(seen, zoom, rows[:, None] & columns)


def _seen_from(image: Tensor, pose: Tensor, side: int) -> Tensor:
    """`(1, channels, side, side)`, centred on `pose` `(4,)` and turned with it."""
    samples = frames.sample(image, pose[None, None], frames.square_offsets(side, 1))
    return samples[:, 0].mT.unflatten(2, (side, side))


def _turned(image: Tensor, turn: int) -> Tensor:
    side = image.shape[3]
    return _seen_from(image, torch.tensor([side / 2, side / 2, -math.tau * turn / TURNS, 0]), side)


def views_of(scene: Scene, model: Detector, made: bool) -> list[View]:
    """For each of `TURNS` equal anticlockwise turns."""
    upright = F.interpolate(scene.picture[None], SIDE, mode="bilinear", antialias=True)
    search, views = Search(copy.deepcopy(model), made), []
    everywhere = torch.tensor([[-math.inf] * 2, [math.inf] * 2])
    for turn in range(TURNS):
        image, fine = (_turned(each, turn) for each in (upright, scene.picture[None]))
        zoom = torch.full((2,), float(scene.zoom))
        tile = Tile(image, torch.zeros(2), zoom, everywhere, level=0, fine=fine)
        if isinstance(search.model, Geometric):
            views.append(_parsed(search, search.model, tile, model.config.iterations))
        else:
            objects, none = _shown(search, model.find(tile.image), tile), torch.empty(0)
            views.append(View(torch.empty(0, 4), None, [Step(objects, none, none, none)]))
    return views


def _parsed(search: Search, model: Geometric, tile: Tile, iterations: int) -> View:
    steps = []
    for count in sorted({*range(min(iterations, _MOST_ITERATIONS)), iterations}):
        for routing in model.routings():
            routing.iterations = count
        parse = model.parse(tile.image)
        inside = (parse.parts.pose[0, :, :2] - SIDE / 2).norm(dim=1) < SIDE / 2
        kept = (inside & (parse.parts.activation[0] > 0)).nonzero()[:_MOST_PARTS, 0]
        objects = _shown(search, parse.objects, tile)
        shares = shares_of_parts(parse)[0, kept][:, objects.number]
        share, owner = F.pad(shares, (1, 0), value=_LEAST_SHARE).max(1)
        group = torch.zeros_like(owner)
        for index, row in enumerate(objects.number.tolist(), 1):
            group[owner == index] = groups_of_parts(parse, row, kept[owner == index])
        steps.append(Step(objects, owner - 1, share * (owner > 0), group))
    votes = PoseVotes(*(each[0, kept] for each in parse.votes))
    return View(parse.parts.pose[0, kept], votes, steps)


def _shown(search: Search, candidates: Parents, tile: Tile) -> Found:
    found = search.merged([search.in_tile(candidates, tile)])
    found = found._replace(centre=found.centre * tile.zoom, box=found.box * tile.zoom)
    inside = (found.centre - SIDE / 2).norm(dim=1) < _RADIUS
    # The threshold is for scores that pool several levels of the pyramid, and this is only one.
    return found.take(inside & (found.score >= search.model.threshold / 2))
