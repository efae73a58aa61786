"""The default for text and signals: an encoder under a capsule layer with shared weights."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from dataclasses import field
from typing import Annotated, Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from capskit.core.errors import CapskitError
from capskit.core.settings import Count, CountOrZero, Counts, Dropout, checked
from capskit.core.task import Batch, InputKind, Task, real_steps
from capskit.data.examples import Examples
from capskit.data.text import UNKNOWN_WORD
from capskit.models.base import POOLED_SEQUENCE, Control, Model, Output, require_class_signal
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn import CapsuleLinear, margin_loss, squash
from capskit.nn.row_norm import RowNorm
from capskit.routing import DynamicRouting, Routing

_LONGEST_ROUTED = 128  # steps of a signal; longer ones are halved until they fit
_LABEL_SMOOTHING = 0.1  # as in cnn

_FOR_SIGNALS = {"differences": True, "channels": (64, 64, 64), "window": 7}
_FOR_WORDS_AND_FEATURES = {"differences": False, "channels": (128, 128), "window": 3}
# Speech and other sounds differ over a wider span of time than most signals.
_FOR_AUDIO = {"differences": False, "channels": (128,) * 4, "window": 5, "dropout": 0.1}
# A short run has almost no warm-up, and at the usual rate it saturates a class capsule for good.
_FEW_TEXTS, _FOR_FEW_TEXTS = 1000, {"lr": 0.002, "batch_size": 16}
# Su Jianlin's general layer, as it is often copied.
CLASSIC: dict[str, object] = {
    "encoder": "none",
    "scale_signals": False,
    "differences": False,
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
        if self.head == "capsules":
            require_class_signal(self.routing)


class StepConvolution(nn.Module):
    def __init__(self, inputs: int, outputs: int, window: int, stride: int) -> None:
        super().__init__()
        self.conv = nn.Conv1d(inputs, outputs, window, stride, window // 2, bias=False)
        self.norm = RowNorm(outputs)

    def forward(self, steps: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Padding is zero before and after, as is what lies beyond the ends."""
        conv, mask = self.conv, mask[:, :: self.conv.stride[0]]
        # As an image of one row with its channels last. conv1d would copy it there and back.
        row, weight = steps[:, None].permute(0, 3, 1, 2), conv.weight[:, :, None]
        weight = weight.to(memory_format=torch.channels_last)
        row = F.conv2d(row, weight, None, (1, conv.stride[0]), (0, conv.kernel_size[0] // 2))
        return self.norm(row.squeeze(2).mT, mask).relu(), mask


def _pooled(steps: Tensor, mask: Tensor) -> Tensor:
    """`(batch, 2 * width)`: the mean and the maximum over the real steps. The others are zero."""
    count = mask.sum(1, keepdim=True)
    highest = steps.where(mask[..., None], -torch.inf).amax(1).where(count > 0, 0)
    return torch.cat([steps.sum(1) / count.clamp_min(1), highest], 1)


class SequenceModel(Model):
    """`input_shape` is `(steps, channels)` for signals, and `(steps,)` for words."""

    default_config = SequenceConfig()
    recipe = Recipe(lr=0.005, batch_size=32, weight_decay=0.05)
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {"classic": CLASSIC}
    takes: ClassVar[tuple[InputKind, ...]] = ("signal", "text")
    default_budget, regresses = DefaultBudget(40, least_steps=1500, teraflops=3), True
    controls: ClassVar[tuple[Control, ...]] = (POOLED_SEQUENCE._replace(alike=True),)
    class_weights = ("class_capsules.", "readout.", "classifier.")
    mean: Tensor
    spread: Tensor
    change_spread: Tensor

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        settings: dict[str, object] = dict(_FOR_AUDIO) if training.schema.sample_rate else {}
        if training.numeric and training.kind == "signal":
            settings["dropout"] = 0
        if training.kind == "text" and not training.schema.tokeniser and len(training) < _FEW_TEXTS:
            settings |= _FOR_FEW_TEXTS
        return settings

    def __init__(self, config: Any, task: Task) -> None:
        in_time = len(task.input_shape) == 2 and task.input_shape[0] > 1
        usual: dict[str, Any] = _FOR_SIGNALS if in_time else _FOR_WORDS_AND_FEATURES
        unset = {name: each for name, each in usual.items() if getattr(config, name) is None}
        super().__init__(dataclasses.replace(config, **unset), task)
        self.drop = nn.Dropout(config.dropout)
        width, config = self._add_encoder(), self.config
        dim, classes = config.class_dim or width, len(task.classes)
        if config.head == "capsules":
            self.class_capsules = CapsuleLinear(None, width, classes, dim, routing=config.routing)
            self.readout = self.objective.readout(dim)
            return
        if config.head == "dense":
            self.capsules = CapsuleLinear(None, width, config.capsules, dim, routing=config.routing)
        inputs = config.capsules * dim if config.head == "dense" else 2 * width
        dense = nn.Linear(inputs, config.hidden, bias=False)
        self.head = nn.Sequential(nn.Flatten(), dense, RowNorm(config.hidden), nn.ReLU(), self.drop)
        self.classifier = nn.Linear(config.hidden, classes)

    @property
    def pose_names(self) -> tuple[str, ...]:
        if self.config.head == "capsules":
            return self.classes
        return tuple(f"capsule{index}" for index in range(self.config.capsules))

    def forward(
        self, x: Tensor, target: Tensor | None = None, mask: Tensor | None = None
    ) -> Output:
        """Signals `(batch, steps, channels)` or words' numbers `(batch, steps)`, of any length.

        `mask` is bool `(batch, steps)`, True for a real step. Without it, padding is NaN or word 0.
        """
        steps, mask = self._children(x, mask)
        if self.config.head == "pooled":
            logits = self.classifier(self.head(self.drop(_pooled(steps, mask))))
            scores, loss = self.from_logits(logits, target, _LABEL_SMOOTHING)
            return Output(scores, loss=loss)
        if self.config.encoder != "none":
            steps = squash(self.drop(steps))
        if self.config.head == "dense":
            pose = self.capsules(steps, mask=mask).pose
            scores, loss = self.from_logits(self.classifier(self.head(pose)), target)
            return Output(scores, pose, loss=loss)
        out = self.class_capsules(steps, mask=mask)
        if self.readout is not None:
            values, loss = self.from_logits(self.readout(out.pose), target)
            return Output(values, out.pose, loss=loss)
        loss = None if target is None else margin_loss(out.activation, target)
        return Output(out.activation.clamp(max=1), out.pose, loss=loss)

    def encode(self, x: Tensor, mask: Tensor | None = None) -> tuple[Tensor, ...]:
        return self.forward(x, mask=mask).encoded

    def example_inputs(self, batch: int, steps: int) -> dict[str, Tensor]:
        x = super().example_inputs(batch, steps)["x"]
        mask = torch.arange(x.shape[1]) <= torch.linspace(steps, 0, batch)[:, None]
        if not self.is_text:
            x = (torch.randn_like(x) * self.spread + self.mean).where(mask[..., None], torch.nan)
        return {"x": x, "mask": mask}

    def initialise(self, batches: Iterable[Batch]) -> None:
        if self.is_text or not self.config.scale_signals:
            return
        if not (signals := [x for x, _ in batches]):
            return
        mean, spread = mean_and_spread(signals)
        self.mean.copy_(mean)
        self.spread.copy_(spread)
        if self.config.differences and (longer := [x for x in signals if x.shape[1] > 1]):
            self.change_spread.copy_(mean_and_spread([x.diff(dim=1) for x in longer])[1])

    def _add_encoder(self) -> int:
        """Gives the width of the child capsules."""
        self.is_text = len(self.task.input_shape) == 1
        width = self._add_embedding() if self.is_text else self._add_scaling()
        self.config = config = dataclasses.replace(self.config, strides=self._strides())
        self.encoder = nn.ModuleList()
        for index, stride in enumerate(config.strides if config.encoder != "none" else ()):
            outputs = config.channels[min(index, len(config.channels) - 1)]
            self.encoder.append(StepConvolution(width, outputs, config.window, stride))
            width = outputs
        return width

    def _children(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """`(batch, children, width)` before they are squashed, and which of them are real."""
        steps, mask = self._steps(x, mask)
        for layer in self.encoder:
            steps, mask = layer(steps, mask)
        return steps, mask

    def _add_embedding(self) -> int:
        """Gives the width of a step, as `_add_scaling` does."""
        self.embed: nn.Module = nn.Embedding(self.task.words, self.config.embedding)
        nn.init.normal_(self.embed.get_parameter("weight"), std=0.1)
        return self.config.embedding

    def _add_scaling(self) -> int:
        channels = self.task.input_shape[1]
        self.register_buffer("mean", torch.zeros(channels))
        self.register_buffer("spread", torch.ones(channels))
        if not self.config.differences:
            return channels
        self.register_buffer("change_spread", torch.ones(channels))
        return 2 * channels

    def _strides(self) -> tuple[int, ...]:
        halvings = math.ceil(math.log2(max(1, self.task.input_shape[0] / _LONGEST_ROUTED)))
        halving = () if self.is_text else (2,) * halvings
        return self.config.strides or (*halving, *(1,) * len(self.config.channels))

    def _steps(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """`(batch, steps, width)` with zeros for padding, and the mask."""
        rest = self.task.input_shape[1:]
        if self.input.schema.features and x.shape[1:] == (*rest, 1):
            x, mask = x.mT, None  # a row of features, given as a signal of one channel
        if x.ndim != 2 + len(rest) or x.shape[2:] != rest or x.is_floating_point() == self.is_text:
            expected = (
                f"floats (batch, steps, {rest[0]})" if rest else "whole numbers (batch, steps)"
            )
            raise CapskitError(f"Expected {expected}, but got {tuple(x.shape)} of {x.dtype}.")
        mask = real_steps(x) if mask is None else mask
        if mask.shape != x.shape[:2] or mask.dtype != torch.bool:
            raise CapskitError(
                f"Expected a bool mask {tuple(x.shape[:2])}, but got {tuple(mask.shape)} of "
                f"{mask.dtype}."
            )
        return self._embedded(x, mask) if self.is_text else self._scaled(x, mask), mask

    def _scaled(self, signals: Tensor, mask: Tensor) -> Tensor:
        steps = ((signals - self.mean) / self.spread).where(mask[..., None], 0)
        if not self.config.differences:
            return steps
        before = torch.cat([signals[:, :1], signals], 1)[:, :-1]
        both = mask & torch.cat([mask[:, :1], mask], 1)[:, :-1]
        changes = ((signals - before) / self.change_spread).where(both[..., None], 0)
        return torch.cat([steps, changes], 2)

    def _embedded(self, words: Tensor, mask: Tensor) -> Tensor:
        if self.training:
            kept = torch.rand(words.shape, device=words.device) >= self.config.word_dropout
            words = words.where(kept, UNKNOWN_WORD)
        return self.drop(self._vectors(words.where(mask, 0), mask)) * mask[..., None]

    def _vectors(self, words: Tensor, mask: Tensor) -> Tensor:
        return self.embed(words)


def mean_and_spread(signals: list[Tensor]) -> tuple[Tensor, Tensor]:
    """`(channels,)` each, from batches. A channel that never changes gets the spread 1."""
    rows = [x[real_steps(x)][:: x.numel() // 2**16 + 1] for x in signals]
    spread, mean = torch.std_mean(torch.cat(rows).double(), 0, correction=0)
    return mean, spread.where(spread > 1e-6 * mean.abs(), 1)
