"""The settings of the model `sequence`, and those that suit some data."""

import math
from dataclasses import field
from typing import Annotated, Literal

import torch
from pydantic import Field

from capskit.core.errors import CapskitError
from capskit.core.settings import Count, CountOrZero, Counts, Dropout, NonNegative, checked
from capskit.core.task import real_steps
from capskit.data.examples import Examples
from capskit.models.base import require_class_signal
from capskit.models.classifiers.spectra import frames_for
from capskit.routing import DynamicRouting, Routing

Frame = Annotated[int, Field(ge=4, le=4096)]

_USUAL = 0.95  # of the training examples are no longer than `usual_steps`
# Speech and other sounds differ over a wider span of time than most signals.
_FOR_AUDIO = {"differences": False, "channels": (128,) * 4, "window": 5, "dropout": 0.1}
_FOR_ALIGNED = {"aligned": True, "jitter": 2}
# A short run has almost no warm-up, and at the usual rate it saturates a class capsule for good.
_FEW_TEXTS, _FOR_FEW_TEXTS = 1000, {"lr": 0.002, "batch_size": 16}
# Su Jianlin's general layer, as it is often copied.
CLASSIC: dict[str, object] = {
    "encoder": "none",
    "scale_signals": False,
    "differences": False,
    "levelled": False,
    "aligned": False,
    "frames": (),
    "head": "dense",
    "class_dim": 0,
    "routing": "dynamic",
    "squash": "unit",
    "logits": "replace",
    "reduce": "sum",
    "capsules": 10,
    "hidden": 220,
    "dropout": 0.2,
}


@checked
class SequenceConfig:
    """What is left as None follows from the shape of the input."""

    embedding: Count = 128
    word_dropout: Dropout = 0.1  # the share of words that training shows as unknown
    scale_signals: bool = True  # each channel, to the mean 0 and the spread 1 of the training data
    # A signal also gets its change from step to step, scaled by itself.
    differences: bool | None = None
    levelled: bool = False  # audio is taken relative to its loudest frame, and without its silence
    # Series that line up also get each step's place, and its distance from their mean course.
    aligned: bool = False
    jitter: NonNegative = 0.0  # the most noise that training adds, in units of a signal's own
    # Spectra of frames of these lengths take the place of the signal.
    frames: Annotated[tuple[Frame, ...], Field(max_length=8)] = ()
    colouring: NonNegative = 0.5  # the spread of random changes to those spectra's log power
    # The votes of a longer input count for no more in all than those of one with so many steps.
    usual_steps: Count | None = None
    encoder: Literal["convolutions", "none"] = "convolutions"
    channels: Annotated[Counts, Field(min_length=1)] | None = None  # the last may be repeated
    strides: Counts = ()  # by default, from the length of the signals
    window: Count | None = None
    routing: Routing = field(default_factory=DynamicRouting)
    head: Literal["capsules", "dense", "pooled"] = "capsules"  # the last has no capsules
    capsules: Count = 10  # under the dense head
    class_dim: CountOrZero = 16  # 0 for that of the steps
    hidden: Count = 220
    dropout: Dropout = 0.3

    def __post_init__(self) -> None:
        if self.window and self.window % 2 == 0:
            raise CapskitError(f"window must be odd, got {self.window}.")
        if any(frame & (frame - 1) for frame in self.frames):
            raise CapskitError(f"frames must be powers of two, got {self.frames}.")
        if self.head == "capsules":
            require_class_signal(self.routing)


def proposal_for(training: Examples) -> dict[str, object]:
    lengths = torch.cat([real_steps(each).sum(1) for each in training.pieces()])
    usual = int(lengths.kthvalue(math.ceil(_USUAL * len(lengths))).values)
    settings: dict[str, object] = {"usual_steps": max(1, usual)}
    if training.schema.sample_rate:
        settings |= _FOR_AUDIO | {"levelled": True}
    elif training.kind == "signal" and (frames := frames_for(training)):
        settings |= {"frames": frames, "differences": False}
    elif training.kind == "signal" and training.spans is None:
        settings |= _FOR_ALIGNED if lengths.min() == lengths.max() > 1 else {}
    if training.numeric and training.kind == "signal":
        settings |= {
            "dropout": 0,
            "colouring": 0,
            "levelled": False,
        }  # a level may be asked for
    if training.kind == "text" and not training.schema.tokeniser and len(training) < _FEW_TEXTS:
        settings |= _FOR_FEW_TEXTS
    return settings
