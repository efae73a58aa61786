"""What models and data agree on, without knowing each other."""

from dataclasses import dataclass
from typing import Literal, NamedTuple

from torch import Tensor

from capskit.core.settings import require_range

InputKind = Literal["image", "volume", "signal", "text", "points"]


@dataclass(frozen=True)
class Task:
    """The shape of one input, and the names of the classes or clusters in score order."""

    input_shape: tuple[int, ...]
    classes: tuple[str, ...]
    several: bool = False  # whether an example may have several labels
    words: int = 0  # the size of a text's vocabulary
    answers: int = 0  # of several labels, how many every example has; 0 if that varies


class Batch(NamedTuple):
    x: Tensor  # (batch, *input_shape), though sequences may be shorter
    target: Tensor  # (batch,) class indices, or bool (batch, classes)


def real_steps(sequences: Tensor) -> Tensor:
    """Bool `(batch, steps)`. Words `(batch, steps)` are padded with 0, and signals with NaN."""
    return sequences != 0 if sequences.ndim == 2 else ~sequences.isnan().all(2)


@dataclass(frozen=True)
class Augmentation:
    """The largest random change of each kind, in either direction."""

    shift: float = 0.0  # as a share of the image's side
    zoom: float = 0.0  # as a share of its size
    rotate: float = 0.0  # in degrees
    warp: float = 0.0  # bends the image smoothly; as a share of its side
    flip: bool = False  # mirror half the images, left to right
    whole_pixels: bool = False  # shift by whole pixels, which does not blur
    brightness: float = 0.0  # added to every value
    contrast: float = 0.0  # as a share of each value's distance from its image's mean
    erase: float = 0.0  # the side of a patch that is blanked, as a share of the image's
    reflect: bool = False  # what comes into view mirrors the image, where otherwise it is black

    def __post_init__(self) -> None:
        require_range(self, ("shift", "zoom", "warp", "brightness", "contrast", "erase"), 0, 0.9)
        require_range(self, ("rotate",), 0, 180)
