"""What models and data agree on, without knowing each other."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import Field
from torch import Tensor

from capskit.core.settings import checked

InputKind = Literal["image", "volume", "signal", "text", "table", "points", "scene", "raster"]
_Change = Annotated[float, Field(ge=0, le=0.9)]


@dataclass(frozen=True)
class Task:
    """The shape of one input, and the names of the classes or clusters in score order."""

    input_shape: tuple[int, ...]
    classes: tuple[str, ...]
    objective: str = "classes"  # what is asked of the model; see `capskit.objectives`
    words: int = 0  # the size of a text's vocabulary
    answers: int = 0  # how many labels every multi-label example has; 0 if that varies
    columns: tuple[int, ...] = ()  # how many of a mixed table's are numbers, categories and texts
    # What the objective measured on the training targets, such as the sizes of objects, as JSON.
    measured: Mapping[str, Any] = field(default_factory=dict, hash=False)

    @property
    def multi_label(self) -> bool:
        return self.objective == "multi_label"


class Batch(NamedTuple):
    x: Tensor  # (batch, *input_shape), though sequences may be shorter
    target: Tensor  # (batch,) class indices, or bool (batch, classes)


def real_steps(sequences: Tensor) -> Tensor:
    """Bool `(batch, steps)`. Words `(batch, steps)` are padded with 0, and signals with NaN."""
    return sequences != 0 if sequences.ndim == 2 else ~sequences.isnan().all(2)


@checked
class Augmentation:
    """The largest random change of each kind, in either direction."""

    shift: _Change = 0.0  # as a share of the image's side
    zoom: _Change = 0.0  # as a share of its size
    rotate: Annotated[float, Field(ge=0, le=180)] = 0.0  # in degrees
    warp: _Change = 0.0  # bends the image smoothly; as a share of its side
    flip: bool = False  # mirror half the images, left to right
    whole_pixels: bool = False  # shift by whole pixels, which does not blur
    brightness: _Change = 0.0  # added to every value
    contrast: _Change = 0.0  # as a share of each value's distance from its image's mean
    erase: _Change = 0.0  # the side of a patch that is blanked, as a share of the image's
    reflect: bool = False  # what comes into view mirrors the image, where otherwise it is black
