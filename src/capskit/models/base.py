"""What the training loop and the checkpoint know of a model."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.errors import CapskitError
from capskit.core.task import Batch, InputKind, Task
from capskit.data import streams
from capskit.data.examples import Examples
from capskit.data.preprocessing import Preprocessing
from capskit.data.readers.reading import Reading
from capskit.models.muon import hidden_filters
from capskit.models.overlay import Pairs, pairs_within
from capskit.models.recipe import Recipe
from capskit.nn.convolution import laid_out_for_convolution
from capskit.objectives.base import Objective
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
            stage begins. The next stage keeps the result, if it too has `targets`.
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


class Model(nn.Module):
    """A network built from a config and a task. Calling it on `(x, target=None)` gives `Output`."""

    default_config: ClassVar[Any] = NoSettings()  # a dataclass, whose fields are the settings
    recipe: ClassVar[Recipe] = Recipe()
    presets: ClassVar[Mapping[str, Mapping[str, object]]] = {}  # named sets of settings
    takes: ClassVar[tuple[InputKind, ...]] = ("image",)
    framed: ClassVar[bool] = True  # its inputs are `(channels, *size)`, all of one size
    photo_settings: ClassVar[Mapping[str, object]] = {}  # defaults for photographs
    # Only a model that learns classes or objects is shown labels.
    learns: ClassVar[Literal["classes", "clusters", "structure", "objects"]] = "classes"
    # Whether it can learn numbers too, which it can if its answers come from `from_logits`.
    regresses: ClassVar[bool] = False
    fit_examples: ClassVar[int] = 0  # the most training examples that `finish` gets
    # With no budget given, whichever of these ends first.
    default_minutes: ClassVar[float] = 3
    default_epochs: ClassVar[int] = 30
    least_steps: ClassVar[int] = 0  # small data gets more epochs by default, to make so many
    validations: ClassVar[int | None] = None  # the most in a run; None for about one an epoch
    # Images with a side under the first are scaled up, until that side is the second.
    smallest_side: ClassVar[int] = 8
    enlarged_side: ClassVar[int] = 8
    largest_side: ClassVar[int] = 64  # picture files are shrunk to its square's area
    # Prefixes of the weights that belong to particular classes.
    class_weights: ClassVar[tuple[str, ...]] = ()
    fitted: ClassVar[tuple[str, ...]] = ()  # and those of the buffers that `finish` fits
    comparable: ClassVar[bool] = True  # whether `compare` has a fair control for it

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "text" in cls.takes:  # texts have no one size
            cls.framed = False

    @classmethod
    def resolve(cls, config: Any, task: Task, seconds_each: float) -> Any:
        """For a new model, fills in what needs a download, or the budget's time per example."""
        return config

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        """Defaults that suit this data, for a new run that names no preset."""
        return {}

    @classmethod
    def _settings_beside(cls, given: Mapping[str, object], training: Examples) -> dict[str, object]:
        """Those of the defaults that go with the settings which the user has given."""
        return cls.settings_for(training)

    def __init__(self, config: Any, task: Task) -> None:
        """A subclass must leave `config` fully resolved: checkpoints rebuild the model from it."""
        super().__init__()
        self.config, self.task = config, task
        size = task.input_shape[1:]
        too_small = len(size) == 2 and min(size) < self.smallest_side
        scale = self.enlarged_side / min(size) if too_small else 1
        self.working_size: Any = tuple(round(side * scale) for side in size)
        # A run or a checkpoint replaces these three.
        self.preprocessing = Preprocessing.of_shape(task.input_shape, self.takes, self.framed)
        self.trained_on = torch.empty(0, dtype=torch.long, device="cpu")  # examples' fingerprints
        self.estimates: dict[str, Tensor] = {}  # for probabilities and novelty; on the CPU
        self.objective.add_buffers()

    def initialise(self, batches: Iterable[Batch]) -> None:
        """For a new model, may load weights or measure some of the training data, if it has any."""

    @property
    def objective(self) -> Objective:
        return OBJECTIVES[self.task.objective](self.task, self)

    def objective_for(self, examples: Examples) -> Objective:
        """A model that learned from crops can be scored on scenes too."""
        scenes = examples.kind == "scene"
        return OBJECTIVES["scenes"](self.task, self) if scenes else self.objective

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, in the order of the scores."""
        return self.task.classes

    @property
    def label_names(self) -> tuple[str, ...]:
        """The labels that data for this model may have; none, if it was shown none."""
        return self.classes if self.objective.supervised else ()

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
    ) -> tuple[Tensor, Tensor | None]:
        """The scores and the loss of an ordinary head."""
        return self.objective.from_logits(logits, target, smoothing)

    def encode(self, x: Tensor) -> tuple[Tensor, ...]:
        """The scores, and the poses if there are any: what `export` keeps."""
        return self(x).encoded

    def example_inputs(self, batch: int, steps: int) -> dict[str, Tensor]:
        """Random arguments for `encode`, by name. `steps` is for inputs of any length."""
        if self.preprocessing.kind == "text":
            return {"x": torch.randint(1, self.task.words, (batch, steps))}
        shape = self.task.input_shape
        return {"x": torch.rand(batch, *(shape if self.preprocessing.frame else (steps, shape[1])))}

    def preprocess(self, *inputs: Any, text: str | Iterable[str] = ()) -> dict[str, Any]:
        """The arguments with which `model(**arguments).scores` are those that `predict` gives.

        `inputs` are files, folders and arrays, as for `predict`. A text model also takes sentences.
        """
        x = streams.as_one_batch(
            inputs, text, Reading().for_model(self.preprocessing, self.label_names)
        )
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


def reads_labels(model: type[Model]) -> bool:
    return OBJECTIVES[model.learns].supervised


def finds_objects(model: type[Model]) -> bool:
    return model.learns == "objects"


def require_class_signal(routing: Routing) -> None:
    if getattr(routing, "squash", None) == "unit":
        raise CapskitError(
            "With squash=unit every class capsule has length 1, so the scores cannot tell "
            "classes apart. Choose another squash; agreement=unit works with any."
        )
    if (
        isinstance(routing, EMRouting)
        and routing.iterations == 1
        and routing.activation == "proportion"
    ):
        raise CapskitError(
            "With one iteration all class capsules have the same proportion, so the scores cannot "
            "tell classes apart. Choose another activation, or more iterations."
        )
