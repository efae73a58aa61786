"""Finding, counting and orienting objects in images."""

from collections.abc import Iterable, Iterator
from typing import Any

from capskit.core.errors import CapskitError, option
from capskit.core.query import Query, Scales
from capskit.core.settings import Positive, Share, convert_option
from capskit.data.readers.reading import ReadOptions
from capskit.data.sources import Data, Source
from capskit.kernels import dispatch
from capskit.models.base import reading_for
from capskit.runs.devices import choose_device
from capskit.runs.storage import checkpoint
from capskit.runs.storage.picture_folder import PictureFolder


def detect(
    run: checkpoint.Run,
    *inputs: Data,
    threshold: float | None = None,
    scale: str | Scales | None = None,
    parts: bool = False,
    draw: Source | None = None,
    skip_bad: bool = False,
    device: str = "auto",
    backend: str | None = None,
) -> list[dict[str, Any]]:
    """Finds the objects in images, folders and arrays of any size, in the order given.

    Each result has `input` and `objects`, the best first. An object has `label`, `score`, `x`, `y`,
    `angle`, `scale`, an upright `box` (left, top, right, bottom) and the four `corners` of a box
    that turns with it. Lengths are in the image's pixels, from its top left corner. `angle` is in
    degrees, anticlockwise from how the class stood in training, or None for a class that has no
    orientation. `scale` is 1 at the class's size in training.

    Args:
        run: one of a model that finds objects, such as "geometric".
        threshold: the least score. By default it is that which was fitted in training.
        scale: the least and the greatest `scale` to search, as a pair or as "0.5:2". An end that
            is left out stays as the model has it.
        parts: give each object its `parts`, each with `x`, `y`, `angle`, `share` and `group`.
        draw: a folder that gets each image with its objects, as NAME-objects.png.
        skip_bad: go on without the images that cannot be read.
    """
    with dispatch.backend(backend):
        return list(stream(run, inputs, threshold, scale, parts, draw, skip_bad, device))


def stream(
    run: checkpoint.Run,
    inputs: Iterable[Data],
    threshold: float | None,
    scale: object,
    parts: bool,
    draw: Source | None,
    skip_bad: bool,
    device: str,
) -> Iterator[dict[str, Any]]:
    """`detect`, one image in memory at a time."""
    query = Query(convert_option("threshold", threshold, Share | None), parts, _scales(scale))
    model = checkpoint.opened(run).to(choose_device(device))
    reading = reading_for(model, ReadOptions(skip_bad=skip_bad))
    detections = model.objective.detections(inputs, reading, query)
    drawings = None if draw is None else PictureFolder(draw, "draw", "objects")
    for name, objects, drawn in detections:
        if drawings:
            drawings.write(name, drawn())
        yield {"input": name, "objects": objects}


def _scales(given: object) -> Scales:
    if given is None:
        return None, None
    ends = [end.strip() or None for end in given.split(":")] if isinstance(given, str) else given
    if not isinstance(ends, list | tuple) or len(ends) != 2:
        raise CapskitError(f"{option('scale')} takes MIN:MAX, such as 0.5:2, but got {given!r}.")
    least, most = (convert_option("scale", end, Positive | None) for end in ends)
    if least and most and least > most:
        raise CapskitError(f"{option('scale')} takes the least scale first, but got {given!r}.")
    return least, most
