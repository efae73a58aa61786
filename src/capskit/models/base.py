"""What the training loop and the checkpoint know of a model."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.task import Batch, InputKind, Task
from capskit.data.examples import Examples
from capskit.data.readers.reading import Reading, ReadOptions
from capskit.inputs.registry import input_of_shape
from capskit.models.muon import hidden_filters
from capskit.models.overlay import Pairs, pairs_within
from capskit.models.recipe import DefaultBudget, Recipe
from capskit.nn.convolution import laid_out_for_convolution
from capskit.objectives.base import Objective, ScoresAndLoss
from capskit.objectives.registry import OBJECTIVES
from capskit.routing import EMRouting, Routing


@dataclass(frozen=True, eq=False)
class Output:
    """What a model returns. A pytree.

    Attributes:
        scores: `(batch, classes)`, each in [0, 1]; in regression, the predicted numbers. They
            never depend on the target.
        pose: the class capsules `(batch, classes, dim)`, if the model has any.
        reconstruction: images, drawn from the target's capsule or else from the longest.
        loss: a scalar; of a classifier, only if a target was given.
        parts: an autoencoder's parts, with poses `(batch, part, 6)` and presences.
        owners: `(batch, part or point)`, the object that explains each.
        features: `(batch, feature)`, what a model clusters.
    """

    scores: Tensor
    pose: Tensor | None = None
    reconstruction: Tensor | None = None
    loss: Tensor | None = None
    parts: Capsules | None = None
    owners: Tensor | None = None
    features: Tensor | None = None

    @property
    def encoded(self) -> tuple[Tensor, ...]:
        return (self.scores,) if self.pose is None else (self.scores, self.pose)


torch.export.register_dataclass(Output, serialized_type_name="capskit.Output")


@dataclass(frozen=True)
class Stage:
    """One part of a training run.

    Attributes:
        loss: a batch's scalar loss.
        optimiser: makes the optimiser, over the parameters that this stage trains.
        share: this stage's part of the budget, relative to the others.
        features: if given, maps inputs through frozen layers. It runs once for each example, in
            eval mode and without augmentation, and `loss` gets its results in place of the inputs.
        head: gives the model's output from those features and a target, so that validation can
            keep its features too.
        targets: if given, maps all training examples, in order and without augmentation, to a
            target for each, which `loss` gets in place of the labels. It runs in eval mode as the
            stage begins. The next stage keeps the result if its `targets` is the same function.
            Another function gets that result in place of the labels.
        name: if given, the metrics and the report name the stage. Validation then also records
            `stage_loss`, which is `loss` in eval mode on one batch with its labels as targets.
    """

    loss: Callable[[Batch], Tensor]
    optimiser: Callable[[], torch.optim.Optimizer]
    share: float = 1.0
    features: Callable[[Tensor], Tensor] | None = None
    head: Callable[[Tensor, Tensor | None], Output] | None = None
    targets: Callable[[Iterable[Batch]], Tensor] | None = None
    name: str = ""


@dataclass(frozen=True)
class NoSettings:
    pass


class Sides(NamedTuple):
    """The sizes of the images that a model works at, in pixels."""

    smallest: int = 8  # an image with a shorter side is scaled up
    enlarged: int = 8  # until that side is so long
    largest: int = 64  # picture files are shrunk to this square's area


class Control(NamedTuple):
    """A model that `compare` sets beside a capsule model."""

    model: str
    settings: Mapping[str, object] = {}
    alike: bool = False  # whether it shares the layers' settings, and not only the recipe's
    name: str = "cnn"
    title: str = "the CNN"  # in a sentence


POOLED_SEQUENCE = Control("sequence", {"head": "pooled", "encoder": "convolutions"})


class Model(nn.Module):
    """A network built from a config and a task. Calling it on `(x, target=None)` gives `Output`."""

    default_config: ClassVar[Any] = NoSettings()  # a dataclass, whose fields are the settings
    recipe: ClassVar[Recipe] = Recipe()
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {}  # named sets of settings
    takes: ClassVar[tuple[InputKind, ...]] = ("image",)
    framed: ClassVar[bool] = True  # its inputs are `(channels, *size)`, all of one size
    # Only a model that learns classes, objects or masks is shown labels.
    learns: ClassVar[Literal["classes", "clusters", "structure", "objects", "masks"]] = "classes"
    # Whether it can learn numbers too, which it can if its answers come from `from_logits`.
    regresses: ClassVar[bool] = False
    fit_examples: ClassVar[int] = 0  # the most training examples that `finish` gets
    default_budget: DefaultBudget = DefaultBudget()
    sides: ClassVar[Sides] = Sides()
    # Prefixes of the weights that belong to particular classes.
    class_weights: ClassVar[tuple[str, ...]] = ()
    fitted: ClassVar[tuple[str, ...]] = ()  # and those of the buffers that `finish` fits
    controls: ClassVar[tuple[Control, ...]] = (Control("cnn"),)  # none, if no control is fair
    report_sections: ClassVar[tuple[str, ...]] = ()  # beyond those of its objective and its layers

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "text" in cls.takes:  # texts have no one size
            cls.framed = False
        if not cls.framed and cls.controls == Model.controls:
            cls.controls = (POOLED_SEQUENCE,)

    @classmethod
    def resolve(cls, config: Any, task: Task, seconds_each: float) -> Any:
        """For a new model, fills in what needs a download, or the budget's time per example.

        That time is infinite unless the user gave minutes. It must not choose the architecture.
        """
        return config

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        """Defaults that suit this data, for a new run. A preset and the user's settings win."""
        return {}

    def __init__(self, config: Any, task: Task) -> None:
        """A subclass must leave `config` fully resolved: checkpoints rebuild the model from it."""
        super().__init__()
        self.config, self.task = config, task
        size = task.input_shape[1:]
        too_small = len(size) == 2 and min(size) < self.sides.smallest
        scale = self.sides.enlarged / min(size) if too_small else 1
        self.working_size: Any = tuple(round(side * scale) for side in size)
        # A run or a checkpoint replaces these three.
        self.input = input_of_shape(task.input_shape, self.takes, self.framed)
        self.origin: Path | None = None  # the file that it was loaded from
        self.estimates: dict[str, Tensor] = {}  # for probabilities and novelty; on the CPU
        self.objective.add_buffers()

    def initialise(self, batches: Iterable[Batch]) -> None:
        """For a new model, may load weights or measure some of the training data, if it has any."""

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.task.objective](self.task, self)

    def objective_for(self, examples: Examples) -> Objective:
        """A model that learned from crops can be scored on scenes too."""
        name = "scenes" if examples.objective == "scenes" else self.task.objective
        return OBJECTIVES[name](self.task, self)

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the scores."""
        return self.task.classes

    @property
    def label_names(self) -> tuple[str, ...]:
        """The labels that data for this model may have; none, if it was shown none."""
        return self.classes if self.objective.labels == "needed" else ()

    @property
    def score_names(self) -> tuple[str, ...]:
        return self.classes

    @property
    def pose_names(self) -> tuple[str, ...]:
        return self.score_names

    @property
    def unfinished(self) -> bool:
        """Whether `finish` has something to fit, and has not yet."""
        return False

    def decide(self, scores: Tensor) -> Tensor:
        """The class `(batch,)` or, with several labels, flags `(batch, classes)`."""
        return self.objective.decide(scores)

    def from_logits(
        self, logits: Tensor, target: Tensor | None, smoothing: float = 0
    ) -> ScoresAndLoss:
        """The scores and the loss of an ordinary head."""
        return self.objective.from_logits(logits, target, smoothing)

    def encode(self, x: Tensor) -> tuple[Tensor, ...]:
        """The scores, and the poses if there are any: what `export` keeps."""
        return self(x).encoded

    def example_inputs(self, batch: int, steps: int) -> dict[str, Tensor]:
        """Random arguments for `encode`, by name. `steps` is for inputs of any length."""
        return {"x": self.input.random_batch(batch, steps, self.task.words)}

    def preprocess(self, *inputs: Any, text: str | Iterable[str] = ()) -> dict[str, Any]:
        """The arguments with which `model(**arguments).scores` are those that `predict` gives.

        `inputs` are files, folders and arrays, as for `predict`. A text model also takes sentences.
        """
        x = self.input.as_one_batch(inputs, text, reading_for(self, ReadOptions()))
        first_argument = next(iter(inspect.signature(self.forward).parameters))
        return {first_argument: x.to(next(self.parameters()).device)}

    def explain(self, x: Tensor) -> Output:
        """What `predict` gives, which may take more than one pass."""
        return self(x)

    def measure(self, x: Tensor, output: Output) -> dict[str, Tensor]:
        """Further metrics of an output in eval mode, each `(batch,)`."""
        return {}

    def prepare(self, images: Tensor) -> Tensor:
        """Checks `(batch, *input_shape)` images, and gives them channels last at `working_size`."""
        if images.shape[1:] != self.task.input_shape or not images.is_floating_point():
            raise CapskitError(
                f"Expected images (batch, {', '.join(map(str, self.task.input_shape))}) as floats "
                f"in [0, 1], but got {tuple(images.shape)} of {images.dtype}."
            )
        if images.ndim != 4:
            return images
        if math.prod(self.working_size) > math.prod(self.task.input_shape[1:]):
            images = F.interpolate(images, self.working_size, mode="bilinear")
        return laid_out_for_convolution(images)

    def stages(self, recipe: Recipe) -> list[Stage]:
        def loss(batch: Batch) -> Tensor:
            if recipe.overlay:
                return self.loss_of_pairs(pairs_within(batch))
            if (found := self(batch.x, target=batch.target).loss) is None:
                name = type(self).__name__
                raise CapskitError(f"{name}.forward must return an Output with a loss in training.")
            return found

        def optimiser() -> torch.optim.Optimizer:
            return recipe.optimiser_for(self.parameters(), self.rates(), hidden_filters(self))

        return [Stage(loss, optimiser)]

    def loss_of_pairs(self, pairs: Pairs) -> Tensor:
        return self(pairs.x, target=pairs.flags(len(self.classes))).loss

    def rates(self) -> dict[Tensor, float]:
        """Factors on the learning rate, for the parameters that need another."""
        return {}

    def set_progress(self, progress: float) -> None:
        """Hears before each step how far the run is, from 0 to 1, and tells the routings."""
        for module in self.modules():
            if module is not self and (hear := getattr(module, "set_progress", None)):
                hear(progress)

    def finish(self, batches: Iterable[Batch]) -> None:
        """After the last stage, may fit buffers such as thresholds on the training data."""


def reading_for(model: Model, asked: ReadOptions) -> Reading:
    """For later data, which is read as the model's training data was."""
    return Reading(
        asked,
        marks=model.objective.marks,
        schema=model.input.schema,
        classes=model.label_names,
        like=model.input.expected,
    )


def require_class_signal(routing: Routing) -> None:
    if getattr(routing, "squash", None) == "unit":
        raise CapskitError(
            "With squash=unit every class capsule has length 1, so the scores cannot tell "
            "classes apart. Choose another squash; agreement=unit works with any."
        )
    one_round = isinstance(routing, EMRouting) and routing.iterations == 1
    if one_round and getattr(routing, "activation", None) == "proportion":
        raise CapskitError(
            "With one iteration all class capsules have the same proportion, so the scores cannot "
            "tell classes apart. Choose another activation, or more iterations."
        )
