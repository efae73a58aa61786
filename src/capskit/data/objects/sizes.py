"""How large the objects of each class are, as measured on the training data."""

import logging
from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Examples, as_floats
from capskit.data.objects.foreground import foreground
from capskit.data.scenes import Scenes

log = logging.getLogger(__name__)

WORKING_SIZE = 20.0  # a detector sees every object about so many pixels large
_SAMPLE = 100  # objects of a class that are measured
_LEAST_SCALES = (0.8, 1.25)
_STRAY_SHARE, _FEWEST_STRAYS = 0.05, 3  # of the boxes of a class, at each end of their sizes
_SMALLEST = 3.0  # pixels
_FARTHEST_EDGE = 128  # from a point, in pixels

Pairs = tuple[tuple[float, ...], ...]


@dataclass(frozen=True)
class ObjectSizes:
    """By class, in the pixels of the user's files."""

    usual_sizes: tuple[float, ...] = ()  # the length that has the scale 1
    usual_boxes: Pairs = ()  # the width and height of an upright object at that scale
    crop_sizes: Pairs = ()  # the width and height of a training image, if those were crops
    scale_ranges: Pairs = ()  # or else the least and the greatest scale of the marked objects,
    mark_counts: tuple[int, ...] = ()  # and their number

    @classmethod
    def of_frame(cls, classes: int, width: float, height: float) -> Self:
        """For a model that has seen no data: objects fill their images."""
        box = ((float(width), float(height)),) * classes
        return cls((float(max(width, height)),) * classes, box, box)

    @classmethod
    def of_crops(cls, crops: Examples) -> Self:
        """An object fills its crop, or on a plain background as much of it as it covers."""
        boxes, sizes = [], []
        for label in range(len(crops.classes)):
            members = (crops.labels == label).nonzero()[:, 0]
            some = crops.take(members[:: len(members) // _SAMPLE + 1] if len(members) else slice(1))
            size = torch.tensor([crops.shape[:0:-1]])
            size = size if some.file_sizes is None else some.file_sizes[some.rows]
            sizes.append(size.float().median(0).values)
            boxes.append((sizes[-1] * _covered(as_floats(some.inputs))).clamp_min(1))
        lengths = tuple(max(float(box.max()), _SMALLEST) for box in boxes)
        return cls(lengths, _pairs(boxes), _pairs(sizes))

    @classmethod
    def of_scenes(cls, scenes: Scenes, point_size: float | None) -> Self:
        """`point_size` is that of objects that are marked by points, if the user gave it."""
        marks, lengths, boxes, ranges, counts = scenes.all_marks(), [], [], [], []
        if point_size and bool(marks[:, 3:].all()):
            raise CapskitError(f"The boxes give the objects' sizes; leave out {option('size')}.")
        estimates = []
        for label, name in enumerate(scenes.classes):
            own = marks[marks[:, 0] == label, 3:]
            counts.append(len(own))
            if not len(own := own[own.all(1)]):
                size = point_size or _size_about_points(scenes, label)
                own = torch.full((1, 2), float(size))
                estimates += [f"{name!r} {size:.0f}"] if counts[-1] and not point_size else []
            sizes = size_of_boxes(own)
            lengths.append(max(float(sizes.median()), _SMALLEST))
            boxes.append(torch.full((2,), lengths[-1]))
            least, most = (each / lengths[-1] for each in _range_without_strays(sizes))
            ranges.append(torch.tensor([min(least, _LEAST_SCALES[0]), max(most, _LEAST_SCALES[1])]))
        if estimates:
            log.info(
                "From the edges about the points, the objects are this many pixels across: %s. If "
                "that is far off, give %s.",
                *(first_few(estimates), option("size")),
            )
        return cls(tuple(lengths), _pairs(boxes), (), _pairs(ranges), tuple(counts))


def size_of_boxes(sides: Tensor) -> Tensor:
    """`(..., 2)` to the root mean square `(...)`, which stays the same when an ellipse turns."""
    return sides.square().mean(-1).sqrt()


def _range_without_strays(sizes: Tensor) -> tuple[float, float]:
    """A slip of the mouse makes a tiny box, and the cost of a search grows with its inverse."""
    strays = min(max(_FEWEST_STRAYS, int(_STRAY_SHARE * len(sizes))), len(sizes) // 4)
    ordered = sizes.sort().values.tolist()
    return ordered[strays], ordered[-1 - strays]


def _pairs(pairs: list[Tensor]) -> Pairs:
    return tuple(tuple(round(value, 3) for value in pair.tolist()) for pair in pairs)


def _covered(crops: Tensor) -> Tensor:
    """`(2,)`: the median share of the width and of the height that an object spans."""
    found = foreground(crops)
    solid, spans = (found.opacity[:, 0] > 0.5) | ~found.plain[:, None, None], []
    for used in (solid.any(1), solid.any(2)):
        margins = used.int().argmax(1) + used.flip(1).int().argmax(1)
        spans.append((1 - margins / used.shape[1]).median())
    return torch.stack(spans)


def _size_about_points(scenes: Scenes, label: int) -> float:
    """Twice the distance from the points at which the image has last changed fast, on average."""
    radii, turns = torch.arange(_FARTHEST_EDGE + 1.0), torch.arange(32) * torch.pi / 16
    rings = radii[:, None, None] * torch.stack([turns.cos(), turns.sin()], 1)
    places, profiles = (scenes.labels[..., 0] == label).nonzero(), []
    for scene, mark in places[:: len(places) // _SAMPLE + 1].tolist():
        picture, point = scenes.picture(scene), scenes.labels[scene, mark, 1:3]
        left, top = (point - _FARTHEST_EDGE).clamp_min(0).int().tolist()
        near = picture[None, :, top : top + 2 * _FARTHEST_EDGE, left : left + 2 * _FARTHEST_EDGE]
        grid = 2 * (point - torch.tensor([left, top]) + rings) / torch.tensor(near.shape[:1:-1]) - 1
        values = F.grid_sample(as_floats(near), grid[None], "bilinear", "border", False)
        profiles.append(values[0].mean(2))
    if not profiles:
        return WORKING_SIZE
    # Weighted by the radius, since an object's outline is longer than the edges within it.
    change = torch.stack(profiles).mean(0).diff(dim=1).norm(dim=0) * radii[1:].sqrt()
    return 2 * float(F.avg_pool1d(change[None], 3, 1, 1).argmax() + 1)
