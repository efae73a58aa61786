"""What is asked of a model. The defaults here suit an objective that reads no labels."""

import math
import statistics
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import torch
from torch import Tensor, nn

from capskit.core.errors import CapskitError, option
from capskit.core.query import Query
from capskit.core.task import Augmentation, Batch, Task
from capskit.data import order
from capskit.data.examples import Examples, Splits
from capskit.data.readers.reading import LabelUse, MarkUse, Reading
from capskit.inputs.base import Input, Origin
from capskit.objectives import novelty
from capskit.objectives.scored import Evaluation, Metrics, Sample, Score, Scored

if TYPE_CHECKING:
    from capskit.models.base import Model, Output

Warn = Callable[[str], None]
Names = Collection[str]
ScoresAndLoss = tuple[Tensor, Tensor | None]
# Gives the model's output for the batch that is being scored, from its targets if there are any.
Forward = Callable[[Tensor | None], "tuple[Output, dict[str, Tensor]]"]

_LARGEST_BATCH, _VALUES_PER_BATCH, _VALUES_PER_CLASS = 128, 2**21, 16
_MOST_KEPT, _FEWEST_KEPT, _KEPT_VALUES = 64, 8, 2**22  # of large inputs, fewer are kept
NO_CLUSTERS = {"clusters": "This model finds no clusters"}
NO_BACKGROUNDS = {"backgrounds": "Only a model that finds objects, such as geometric, uses them"}
NO_FOLDS = {"folds": "Cross-validation is for classification and regression"}


class Wishes(NamedTuple):
    """What the user and the model want of a new task."""

    clusters: int | None
    most_clusters: int  # that the model can fit; 0 for any number
    size: tuple[int, ...] | None
    overlay: bool


class Segmentation(NamedTuple):
    name: str  # of the input
    areas: dict[str, int]  # in pixels or voxels, by class
    suffix: str  # of the mask's file
    content: bytes


class Objective:
    """Splits the data, encodes targets, turns scores into answers, and measures them.

    What it measures before training goes into the task, and what it fits afterwards into the model.
    """

    name: ClassVar[str]
    description: ClassVar[str] = "with no labels read"  # ends a sentence about the data
    labels: ClassVar[LabelUse] = "unneeded"
    marks: ClassVar[MarkUse] = "never"
    default_models: ClassVar[Mapping[str, str]] = {  # by the kind of input
        "image": "compact",
        "volume": "compact",
        "signal": "sequence",
        "text": "sequence",
        "table": "table",
        "points": "constellation",
        "scene": "geometric",
        "raster": "capsule-unet",
    }
    # The options and settings that do not apply, each with the reason.
    refuses: ClassVar[Mapping[str, str]] = {
        **NO_CLUSTERS,
        **NO_FOLDS,
        **NO_BACKGROUNDS,
        **dict.fromkeys(("balance", "shots", "overlay"), "This model reads no labels"),
        **dict.fromkeys(("probabilities", "novelty", "explain"), "This model learned no labels"),
    }
    report_sections: ClassVar[tuple[str, ...]] = ()
    headline: ClassVar[str] = ""  # the name of the main figure, for `unseen_metrics`
    meaning_of_right: ClassVar[str] = "right"  # says what its accuracy is a share of
    contest_measure: ClassVar[str] = "accuracy"  # the name of the mean of what `contest` gives
    scores_training: ClassVar[bool] = True  # at the end of a run that held nothing out
    most_validations: ClassVar[int] = 100  # in a run
    validation_share: ClassVar[float] = 0.15  # of a time budget, for one validation
    fewest_validated: ClassVar[int] = 200  # however short that time is

    def __init__(self, task: Task, model: "Model") -> None:
        self.task, self.model = task, model

    # Planning a run

    @classmethod
    def usable(cls, splits: Splits) -> Splits:
        """Those that a model can train and be scored on."""
        return splits

    @classmethod
    def targets_of(cls, examples: Examples) -> Examples:
        """With only as much of their labels as training may see."""
        return examples if cls.labels == "needed" else examples.unlabelled()

    @classmethod
    def hold_out(cls, examples: Examples, share: float, most: int, seed: int) -> Splits:
        """The part to "train" on and, unless there are too few examples, one for "validation"."""
        stratified = cls.labels == "needed"
        training, validation = order.hold_out(examples, share, most, seed, stratified)
        return {"train": training, "validation": validation}

    @classmethod
    def few_of_each(cls, training: Examples, shots: int, seed: int) -> Examples:
        raise NotImplementedError

    @classmethod
    def task_for(cls, fitted: Input, splits: Splits, wishes: Wishes) -> Task:
        return Task(fitted.shape, (), cls.name, fitted.words)

    def handed_down(self, new: Input) -> Input:
        """The input of a run that starts from this model, and whose own data would give `new`."""
        return self.model.input.handed_down(new)

    def reading_for_heir(self, reading: Reading) -> Reading:
        """For the training data of such a run."""
        if reading.asked.size:
            raise CapskitError(
                f"{option('init')} keeps that run's preprocessing; leave out {option('size')}."
            )
        frame = self.model.input.frame
        return reading.told(size=frame) if len(frame) == 2 else reading

    def review_split(self, splits: Splits, balanced: bool) -> None:
        """Warns of what may spoil a new run."""

    def spoiling_changes(self, training: Examples, limits: Augmentation, among: Names) -> Names:
        """Those `among` the settings of the augmentation that make targets untrue."""
        return []

    # Training

    def add_buffers(self) -> None:
        """Gives a new model the buffers that `initialise` and `fit` fill."""

    def initialise(self, training: Examples) -> None:
        """Measures the labels of a new run."""

    def readout(self, dim: int) -> nn.Module | None:
        """The layer from the last capsules' poses to logits; None if their lengths serve."""
        return None

    def from_logits(self, logits: Tensor, target: Tensor | None, smoothing: float) -> ScoresAndLoss:
        """The scores `(batch, classes)` and the loss of an ordinary linear head."""
        return logits.softmax(1), None

    def to_train_on(self, training: Examples, seed: int) -> Examples:
        """What the loop takes its batches from."""
        return self.model.input.prepare(self.targets_of(training), crop=False)

    def costliest(self, training: Examples) -> Batch:
        """A batch of one that is as large as any that training will see."""
        return Batch(self.model.input.costliest(training), self.targets_of(training).labels[:1])

    def fit(self, validation: Scored) -> None:
        """After each validation, fits whatever `decide` depends on."""

    def figures(self, scored: Scored) -> dict[str, float | None]:
        """Those that are recorded during training."""
        return {"accuracy": None}

    def selection_score(self, validation: Scored, balanced: bool) -> float | None:
        """The weights with the highest score are kept. With None, the last ones are."""
        return None

    def adjust(self, prepared: Examples) -> None:
        """After training, fits what changes the scores themselves."""

    def estimates(self, validation: Scored, training: Sample | None) -> dict[str, Tensor]:
        """After that, what probabilities and novelty need."""
        return {}

    def doubt_about(self, validation: Scored, training: Sample, balanced: bool) -> str | None:
        """A warning, if a finished run seems to have learned nothing of use."""
        return None

    # Scoring

    @property
    def batch_size(self) -> int:
        """Large inputs and many classes get small batches, so as to fit where training does."""
        values = max(math.prod(self.task.input_shape), _VALUES_PER_CLASS * len(self.task.classes))
        return max(1, min(_LARGEST_BATCH, _VALUES_PER_BATCH // values))

    def encode(self, examples: Examples, split: str, warn: Warn) -> Examples:
        """Held-out examples, with their labels as the model's targets."""
        return examples

    def score_batch(self, batch: Examples, forward: Forward) -> Scored:
        """All that the metrics need of these examples. Nothing else is kept of the output."""
        output, measures = forward(self.target_of(batch))
        features, owners = (it if it is None else it.cpu() for it in self.details_of(output))
        scores, loss = output.scores.cpu(), None if output.loss is None else float(output.loss)
        scored = Scored(scores, scores, batch.labels, loss, measures, features, owners)
        return self.decided(scored._replace(classes=batch.classes))

    def target_of(self, batch: Examples) -> Tensor | None:
        """What the model gets with its input, if a loss can be given."""
        return None

    def details_of(self, output: "Output") -> tuple[Tensor | None, Tensor | None]:
        """The `features` and the `owners` that are kept beside the scores."""
        return output.features, output.owners

    def decide(self, scores: Tensor) -> Tensor:
        """The guesses for `(batch, classes)` scores, shaped like targets."""
        return scores.argmax(1)

    def decided(self, scored: Scored) -> Scored:
        """With the guesses that follow from its scores."""
        return scored._replace(guesses=self.decide(scored.scores))

    def metrics(self, scored: Scored, training: Sample | None = None) -> Evaluation:
        """The `accuracy` and the `metrics` that `evaluate` gives.

        `training` scores a sample of the training data with its labels, if there is any.
        """
        return None, {}

    def further_metrics(self, split: str, prepared: Examples, score: Score) -> Metrics:
        """Those that need more than the scores of the examples themselves."""
        return {}

    def unseen_metrics(self, split: str, accuracy: float | None, metrics: Metrics) -> Metrics:
        """The main figure again, under a name that says that seen examples were left out."""
        figures = {} if split == "training" else {**metrics, "accuracy": accuracy}
        return {f"unseen_{self.headline}": figures.get(self.headline)} if self.headline else {}

    def over_folds(self, results: list[dict[str, Any]]) -> Metrics:
        """The metrics of a cross-validation, from what `evaluate` gave for each fold."""
        metrics: Metrics = {}
        for name in dict.fromkeys(name for each in results for name in each["metrics"]):
            found = [each["metrics"].get(name) for each in results]
            if numbers := [each for each in found if isinstance(each, int | float)]:
                adds_up = name in ("wrong", "seen")
                metrics[name] = sum(numbers) if adds_up else statistics.fmean(numbers)
        return metrics

    def table_of(self, scored: Scored) -> list[list[str]]:
        """Headings, and then the truth and the answer for each example."""
        raise NotImplementedError

    @classmethod
    def require_fit_for_contest(cls, test: Examples) -> None:
        """Refuses test examples that `contest` could not score."""

    def contest(self, prepared: Examples, score: Score) -> tuple[Tensor, dict[str, float]]:
        """For `compare`: how right each answer is, at most 1, and further figures."""
        raise NotImplementedError

    def table_figures(self, scored: Scored) -> Metrics:
        """For the table of `compare`: those of one seed's answers that papers give."""
        return {}

    # Answering

    def outputs(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading
    ) -> Iterator[tuple[list[Origin], Tensor, "Output"]]:
        """For `predict`, a batch at a time: names, inputs and the model's output."""
        device = next(self.model.parameters()).device
        for names, x in self.model.input.batches(inputs, text, reading, self.batch_size):
            with torch.no_grad():
                output = self.model.explain(x.to(device))
            yield names, x, output

    def answer(self, scores: Tensor) -> dict[str, Any]:
        """What `predict` says of one example, from its `(classes,)` scores."""
        return {"label": self.task.classes[int(scores.argmax())] if self.task.classes else None}

    def probabilities(self, scores: Tensor) -> Tensor:
        raise NotImplementedError

    def novelty(self, output: "Output") -> Tensor:
        """`(batch,)`, about 0 for a usual input."""
        features = self.details_of(output)[0]
        assert features is not None
        return novelty.novelty_of(self.model.estimates, features, output.scores)

    def support(self, scores: Tensor, whole: Tensor) -> Tensor:
        """`(batch,)`: how much more `scores` support the answer of the `(classes,)` in `whole`."""
        raise NotImplementedError

    def caption(self, scores: Tensor) -> str:
        """One example's answer, in a few words."""
        raise NotImplementedError

    def detections(
        self, inputs: Iterable[object], reading: Reading, query: Query
    ) -> Iterator[tuple[str, list[dict[str, Any]], Callable[[], Any]]]:
        """For `detect`: each picture's name, its objects, and a function that draws them."""
        raise CapskitError(
            f"This model does not find objects. Train one with {option('model', 'geometric')}, or "
            "use predict."
        )

    def segmentations(self, inputs: Iterable[object], reading: Reading) -> Iterator[Segmentation]:
        """For `segment`, one input at a time."""
        raise CapskitError(
            "This model was not trained on masks, and does not segment. Use predict."
        )

    def fitted(self) -> dict[str, Any]:
        """What an exported model needs to decide alike, as JSON."""
        return {"thresholds": None}

    # The report

    def kept_figures(self, scored: Scored) -> Metrics:
        """As JSON, those that could not be worked out later from the scores and the labels."""
        return {}

    def mistakes(self, scored: Scored) -> Tensor:
        """The indices of the wrong answers, the worst first."""
        return torch.empty(0, dtype=torch.long)

    def worth_keeping(self, scored: Scored, examples: Examples) -> Tensor:
        """The indices of some examples of each stratum in turn, and then of the worst mistakes."""
        count = min(_MOST_KEPT, max(_FEWEST_KEPT, _KEPT_VALUES // math.prod(examples.shape)))
        mistakes = self.mistakes(scored)[: count // 4]
        usual = order.in_turn(self.strata(scored, examples))[: count - len(mistakes)]
        return torch.cat([usual, mistakes[~torch.isin(mistakes, usual)]])

    def strata(self, scored: Scored, examples: Examples) -> Tensor:
        return scored.scores.argmax(1)
