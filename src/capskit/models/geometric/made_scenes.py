"""Scenes made from held-out crops, to test and to show a model that learned from crops."""

import math
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples, as_floats
from capskit.data.objects import pasting
from capskit.data.objects.sizes import WORKING_SIZE
from capskit.data.scenes import Scenes
from capskit.models.geometric import lessons

if TYPE_CHECKING:
    from capskit.models.geometric.detector import Detector

_MARGIN = 0.6 * WORKING_SIZE  # from an object's centre to the edge, at scale 1
_CANDIDATES = 200  # places that are tried for each object


class Layout(NamedTuple):
    """Lengths are in units of which an object at scale 1 has as many as the working size."""

    objects: int
    side: int
    gap: float = 0  # the least distance between two centres
    scales: tuple[float, float] = (1, 1)


def made_scenes(
    crops: Examples, model: "Detector", layout: Layout, count: int, clutter: float = 0
) -> Scenes:
    """`crops` are as the model takes them. Each is used in turn, at any angle.

    The share `clutter` of the scenes has photos for a background, and the others have that of the
    crops. They are drawn as finely as the model can see.
    """
    known = (crops.labels >= 0).nonzero()[:, 0]
    if not len(known):
        raise CapskitError("Scenes are made from crops with labels that the model knows.")
    rng, pictures = np.random.default_rng(0), []
    turns = np.resize(rng.permutation(known.numpy()), (count, layout.objects))
    poses = torch.stack([_poses(layout, rng) for _ in range(count)])
    poses[..., :2] *= model.fineness
    side, length = round(layout.side * model.fineness), WORKING_SIZE * model.fineness
    every = torch.arange(layout.objects)[None]
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for index, (members, pose) in enumerate(zip(torch.from_numpy(turns), poses, strict=True)):
            some = crops.take(members)
            inputs = as_floats(some.inputs)
            if index < round(clutter * count):
                canvas = model.backgrounds.whole(index, side)
            else:
                canvas = pasting.backdrop(inputs[:1], (side, side))
            placing = every, pose[None], every >= 0
            scene = lessons.pasted(
                inputs, some.labels, model.sizes, *placing, canvas, varied=False, length=length
            )
            pictures.append((255 * scene.images[0]).round().byte())
    labels = crops.labels[torch.from_numpy(turns)][..., None]
    boxes = length * poses[..., 3:].exp().expand(-1, -1, 2)
    marks, store = torch.cat([labels, poses[..., :2], boxes], 2), torch.stack(pictures)
    return Scenes(
        store, marks, crops.classes, "scene", pictures=list(store), made_angles=poses[..., 2]
    )


def _poses(layout: Layout, rng: np.random.Generator) -> Tensor:
    """`(objects, 4)`. An object for which no place is far enough from the others gets the best."""
    poses = np.zeros((layout.objects, 4), np.float32)
    for index in range(layout.objects):
        log_scale = rng.uniform(*np.log(layout.scales))
        margin = _MARGIN * math.exp(log_scale)
        places = rng.uniform(margin, layout.side - margin, (_CANDIDATES, 2))
        distances = np.linalg.norm(places[:, None] - poses[:index, :2], axis=2)
        place = places[distances.min(1, initial=layout.gap).argmax()]
        poses[index] = *place, rng.uniform(-math.pi, math.pi), log_scale
    return torch.from_numpy(poses)
