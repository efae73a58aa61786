"""Finding, counting and orienting objects in images."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from capskit.core.errors import CapskitError, option
from capskit.core.settings import Share, convert_option
from capskit.data.objects.drawing import drawn
from capskit.data.objects.found import Found
from capskit.data.objects.pictures import whole_pictures
from capskit.data.readers.reading import Reading
from capskit.data.sources import Data, Source
from capskit.kernels import dispatch
from capskit.models.geometric.detector import Detector
from capskit.models.geometric.geometric import Geometric
from capskit.models.geometric.parse_trees import Members, search_with_parts
from capskit.models.geometric.search import Search
from capskit.runs.devices import choose_device
from capskit.runs.storage import checkpoint
from capskit.runs.storage.picture_folder import PictureFolder


def detect(
    run: checkpoint.Run,
    *inputs: Data,
    threshold: float | None = None,
    parts: bool = False,
    draw: Source | None = None,
    skip_bad: bool = False,
    device: str = "auto",
    backend: str | None = None,
) -> list[dict[str, Any]]:
    """Finds the objects in images, folders and arrays of any size, in the order given.

    Each result has `input` and `objects`, the best first. An object has `label`, `score`, `x`, `y`,
    `angle`, `scale` and `box` (left, top, right, bottom). Lengths are in the image's pixels, from
    its top left corner. `angle` is in degrees, anticlockwise from how the class stood in training,
    or None for a class that has no orientation. `scale` is 1 at the class's size in training.

    Args:
        run: one of a model that finds objects, such as "geometric".
        threshold: the least score. By default it is that which was fitted in training.
        parts: give each object its `parts`, each with `x`, `y`, `angle`, `share` and `group`.
        draw: a folder that gets each image with its objects, as NAME-objects.png.
        skip_bad: go on without the images that cannot be read.
    """
    with dispatch.backend(backend):
        return list(stream(run, inputs, threshold, parts, draw, skip_bad, device))


def stream(
    run: checkpoint.Run,
    inputs: Iterable[Data],
    threshold: float | None,
    parts: bool,
    draw: Source | None,
    skip_bad: bool,
    device: str,
) -> Iterator[dict[str, Any]]:
    """`detect`, one image in memory at a time."""
    threshold = convert_option("threshold", threshold, Share | None)
    model = checkpoint.opened(run).to(choose_device(device))
    if not isinstance(model, Detector):
        raise CapskitError(
            f"This model does not find objects. Train one with {option('model', 'geometric')}, or "
            "use predict."
        )
    if parts and not isinstance(model, Geometric):
        raise CapskitError(f"This model finds no parts; leave out {option('parts', True)}.")
    least = float(model.threshold) if threshold is None else threshold
    reading = Reading(skip_bad=skip_bad).for_model(model.preprocessing)
    search, drawings = (
        Search(model),
        None if draw is None else PictureFolder(draw, "draw", "objects"),
    )
    for name, picture in whole_pictures(inputs, reading):
        if parts and isinstance(model, Geometric):
            found, members = search_with_parts(model, picture)
        else:
            found, members = search(picture), []
        objects = described(model, found.take(found.score >= least))
        for each, own in zip(objects, members, strict=False):
            each["parts"] = _parts(own)
        if drawings:
            value_range = model.preprocessing.value_range
            drawings.write(name, drawn(picture, objects, model.classes, value_range))
        yield {"input": name, "objects": objects}


def described(model: Detector, found: Found) -> list[dict[str, Any]]:
    """The objects as `detect` gives them."""
    oriented, objects = model.oriented.tolist(), []
    for label, score, (x, y), angle, scale, (width, height), *_ in zip(
        *(each.tolist() for each in found), strict=True
    ):
        box = x - width / 2, y - height / 2, x + width / 2, y + height / 2
        objects.append(
            {
                "label": model.classes[label],
                "score": round(score, 6),
                "x": round(x, 2),
                "y": round(y, 2),
                "angle": _degrees(angle) if oriented[label] else None,
                "scale": round(scale, 3),
                "box": [round(each, 2) for each in box],
            }
        )
    return objects


def _parts(members: Members) -> list[dict[str, Any]]:
    return [
        {
            "x": round(x, 2),
            "y": round(y, 2),
            "angle": _degrees(angle),
            "share": round(share, 3),
            "group": group,
        }
        for (x, y), angle, share, group in zip(*(each.tolist() for each in members), strict=True)
    ]


def _degrees(angle: float) -> float:
    return round(math.degrees(math.remainder(angle, math.tau)), 1)
