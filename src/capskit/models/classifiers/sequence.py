"""The default for text and signals: an encoder under a capsule layer with shared weights."""

import dataclasses
import math
from collections.abc import Iterable, Mapping
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from capskit.core.errors import CapskitError
from capskit.core.task import Batch, InputKind, Task, real_steps
from capskit.data.examples import Examples
from capskit.data.log_mel import levelled
from capskit.data.text import UNKNOWN_WORD
from capskit.models.base import POOLED_SEQUENCE, Control, Model, Output
from capskit.models.classifiers.sequence_settings import CLASSIC, SequenceConfig, proposal_for
from capskit.models.classifiers.spectra import SpectralView
from capskit.models.classifiers.step_layers import StepConvolution, mean_and_spread, own_noise
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn import CapsuleLinear, margin_loss, squash
from capskit.nn.row_norm import RowNorm

_FRAME_STRIDES, _FEWEST_ROUTED = (8, 32), 32  # steps for each child of a view, and children
_LONGEST_ROUTED = 128  # steps of a signal; longer ones are halved until they fit
_LABEL_SMOOTHING = 0.1  # as in cnn

_FOR_SIGNALS = {"differences": True, "channels": (64, 64, 64), "window": 7}
_FOR_WORDS_AND_FEATURES = {"differences": False, "channels": (128, 128), "window": 3}


def _mean(*values: Any) -> Any:
    return None if values[0] is None else torch.stack(values).mean(0)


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
    course: Tensor
    course_spread: Tensor

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        return proposal_for(training)

    def __init__(self, config: Any, task: Task) -> None:
        in_time = len(task.input_shape) == 2 and task.input_shape[0] > 1
        usual: dict[str, Any] = _FOR_SIGNALS if in_time else _FOR_WORDS_AND_FEATURES
        unset = {name: each for name, each in usual.items() if getattr(config, name) is None}
        super().__init__(dataclasses.replace(config, **unset), task)
        self.drop, self.stride = nn.Dropout(config.dropout), 0  # the steps for each child, if any
        self.views: Any = ()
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
        steps, real = self._children(x, mask)
        views = len(self.views) or 1
        if views == 1 or (self.config.head == "capsules" and not self.training):
            return self._answer(steps, real, target, views)
        # Each view learns to answer alone. Together, the easiest would leave the others idle.
        outputs = [
            self._answer(steps[:, at::views], real[:, at::views], target, 1) for at in range(views)
        ]
        means = {
            it: _mean(*(getattr(each, it) for each in outputs)) for it in ("scores", "pose", "loss")
        }
        return Output(**means)

    def _answer(self, steps: Tensor, mask: Tensor, target: Tensor | None, views: int) -> Output:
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
        if getattr(self.config.routing, "reduce", None) == "sum":
            steps = steps * self._share_of_votes(mask, views)
        out = self.class_capsules(steps, mask=mask)
        if self.readout is not None:
            values, loss = self.from_logits(self.readout(out.pose), target)
            return Output(values, out.pose, loss=loss)
        loss = None if target is None else margin_loss(out.activation, target)
        return Output(out.activation.clamp(max=1), out.pose, loss=loss)

    def _share_of_votes(self, mask: Tensor, views: int) -> Tensor | float:
        """`(batch, 1, 1)`. A sum over more children than in training would saturate every class."""
        if not self.stride:
            return 1
        usual = math.ceil((self.config.usual_steps or self.task.input_shape[0]) / self.stride)
        return (usual / mask.sum(1).clamp_min(1)).clamp(max=1 / views)[:, None, None]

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
        if self.config.levelled:
            both = (levelled(x, real_steps(x)) for x in signals)
            signals = [x.where(audible[..., None], torch.nan) for x, audible in both]
        mean, spread = mean_and_spread(signals)
        self.mean.copy_(mean)
        self.spread.copy_(spread)
        if self.config.differences and (longer := [x for x in signals if x.shape[1] > 1]):
            self.change_spread.copy_(mean_and_spread([x.diff(dim=1) for x in longer])[1])
        if self.config.aligned:
            courses = pad_sequence([each for x in signals for each in x], True, torch.nan)
            self.course[: courses.shape[1]] = courses.nanmean(0)
            self.course_spread.copy_(mean_and_spread([courses - courses.nanmean(0)])[1])
        for view in self.views:
            view.initialise([(self._scaled(x, real_steps(x)), real_steps(x)) for x in signals])

    def _add_encoder(self) -> int:
        """Gives the width of the child capsules."""
        self.is_text = len(self.task.input_shape) == 1
        width = self._add_embedding() if self.is_text else self._add_scaling()
        self.config = config = dataclasses.replace(self.config, strides=self._strides())
        self.encoder = nn.ModuleList()
        if config.frames and config.encoder != "none":
            return self._add_views(width)
        self.stride = 1 if config.encoder == "none" else math.prod(config.strides)
        for index, stride in enumerate(config.strides if config.encoder != "none" else ()):
            outputs = config.channels[min(index, len(config.channels) - 1)]
            self.encoder.append(StepConvolution(width, outputs, config.window, stride))
            width = outputs
        return width

    def _add_views(self, channels: int) -> int:
        config, steps = self.config, self.task.input_shape[0]
        least, most = _FRAME_STRIDES
        usual = min(most, 2 ** math.floor(math.log2(steps / _FEWEST_ROUTED)))
        self.stride = max(least, usual, 2 ** math.ceil(math.log2(steps / _LONGEST_ROUTED)))
        self.views = nn.ModuleList(
            SpectralView(channels, frame, self.stride, config.channels, config.colouring)
            for frame in config.frames
        )
        return config.channels[-1]

    def _children(self, x: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
        """`(batch, children, width)` before they are squashed, and which of them are real.

        They are in the order of time. Several views of a signal take turns.
        """
        steps, mask = self._steps(x, mask)
        if self.views:
            children, masks = zip(*(view(steps, mask) for view in self.views), strict=True)
            return torch.stack(children, 2).flatten(1, 2), torch.stack(masks, 2).flatten(1)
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
        if self.config.differences:
            self.register_buffer("change_spread", torch.ones(channels))
        if self.config.aligned:
            self.register_buffer("course", torch.zeros(self.task.input_shape))
            self.register_buffer("course_spread", torch.ones(channels))
        return channels * (1 + self.config.differences) + (channels + 1) * self.config.aligned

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
        if self.is_text:
            return self._embedded(x, mask), mask
        x, mask = levelled(x, mask) if self.config.levelled else (x, mask)
        if self.training and self.config.jitter and x.shape[1] > 2:
            strength = self.config.jitter * torch.rand_like(x[:, :1, :1])
            x = x + strength * own_noise(x, mask) * torch.randn_like(x)
        return self._scaled(x, mask), mask

    def _scaled(self, signals: Tensor, mask: Tensor) -> Tensor:
        parts = [(signals - self.mean) / self.spread]
        if self.config.differences:
            before = torch.cat([signals[:, :1], signals], 1)[:, :-1]
            both = mask & torch.cat([mask[:, :1], mask], 1)[:, :-1]
            parts.append(((signals - before) / self.change_spread).where(both[..., None], 0))
        if self.config.aligned:
            parts.append(self._beside_the_course(signals, mask))
        return torch.cat(parts, 2).where(mask[..., None], 0)

    def _beside_the_course(self, signals: Tensor, mask: Tensor) -> Tensor:
        """Each step's distance from the mean training series, and its share of the way."""
        way = (mask.cumsum(1) - 0.5).clamp_min(0) / mask.sum(1, keepdim=True).clamp_min(1)
        distance = (signals - self.course[(way * len(self.course)).long()]) / self.course_spread
        both = torch.cat([distance, (4 * way - 2)[..., None].to(distance)], 2)
        # Half the examples go without, so that shapes are also learned wherever they are.
        return both * (torch.rand_like(both[:, :1, :1]) < 0.5) if self.training else both

    def _embedded(self, words: Tensor, mask: Tensor) -> Tensor:
        if self.training:
            kept = torch.rand(words.shape, device=words.device) >= self.config.word_dropout
            words = words.where(kept, UNKNOWN_WORD)
        return self.drop(self._vectors(words.where(mask, 0), mask)) * mask[..., None]

    def _vectors(self, words: Tensor, mask: Tensor) -> Tensor:
        return self.embed(words)
