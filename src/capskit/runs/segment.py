"""Giving a class to every pixel or voxel."""

from collections.abc import Iterable, Iterator
from typing import Any

from capskit.data.readers.reading import Names, ReadOptions
from capskit.data.sources import Data, Source
from capskit.kernels import dispatch
from capskit.models.base import reading_for
from capskit.runs.devices import choose_device
from capskit.runs.storage import checkpoint
from capskit.runs.storage.picture_folder import PictureFolder


def segment(
    run: checkpoint.Run,
    *inputs: Data,
    out: Source,
    input_column: Names | None = None,
    skip_bad: bool = False,
    device: str = "auto",
    backend: str | None = None,
) -> list[dict[str, Any]]:
    """Writes a mask for each image, volume or cube of any size, in the order given.

    Each result has `input`, the path of its `mask`, and `areas`: the pixels or voxels by class. A
    mask has the grid of its input and the values of the training masks. It is NIfTI for NIfTI, and
    otherwise PNG for an image and TIFF for a volume.

    Args:
        run: one that was trained on masks.
        out: the folder that gets the masks, as NAME-segmented.png and so on.
        input_column: the array to read, in files that hold several.
        skip_bad: go on without the inputs that cannot be read.
    """
    with dispatch.backend(backend):
        return list(stream(run, inputs, out, input_column, skip_bad, device))


def stream(
    run: checkpoint.Run,
    inputs: Iterable[Data],
    out: Source,
    input_column: Names | None,
    skip_bad: bool,
    device: str,
) -> Iterator[dict[str, Any]]:
    """`segment`, one input in memory at a time."""
    model = checkpoint.opened(run).to(choose_device(device))
    reading = reading_for(model, ReadOptions(input_column=input_column, skip_bad=skip_bad))
    found = model.objective.segmentations(inputs, reading)
    masks = PictureFolder(out, "out", "segmented")
    for name, areas, suffix, content in found:
        yield {"input": name, "mask": str(masks.write_file(name, suffix, content)), "areas": areas}
