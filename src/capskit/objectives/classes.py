"""Classification: one label for each example."""

import itertools
import logging
import math
import statistics
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError, first_few, option
from capskit.core.task import Augmentation, Task
from capskit.data import order
from capskit.data.examples import UNKNOWN, Examples, Splits
from capskit.inputs.base import Input
from capskit.nn.losses import multi_hot
from capskit.objectives import novelty, probabilities
from capskit.objectives.base import Names, ScoresAndLoss, Warn, Wishes
from capskit.objectives.label_changes import changing_labels
from capskit.objectives.scored import Evaluation, Metrics, Sample, Score, Scored
from capskit.objectives.supervised import Supervised, few_of_each_label

log = logging.getLogger(__name__)

_IMBALANCED_RATIO = 10
_LOGIT_MARGIN = 1e-4
_MOST_DISTORTED = 2000


class Classes(Supervised):
    name, description = "classes", "in {count} classes ({names})"
    report_sections: ClassVar[tuple[str, ...]] = (
        "classes",
        "probabilities",
        "mistakes",
        "evidence",
    )
    headline = "accuracy"

    @classmethod
    def few_of_each(cls, training: Examples, shots: int, seed: int) -> Examples:
        chosen = few_of_each_label(training.labels, len(training.classes), shots, seed)
        return training.take(chosen.nonzero()[:, 0])

    @classmethod
    def task_for(cls, fitted: Input, splits: Splits, wishes: Wishes) -> Task:
        if len(classes := splits["train"].classes) < 2:
            raise CapskitError(f"Every training example has the label {classes[0]!r}.")
        if not wishes.overlay:
            return super().task_for(fitted, splits, wishes)
        if not splits.get("validation", splits["train"]).multi_label:
            raise CapskitError(
                "overlay needs a validation split of overlaid ones. `capskit reproduce multimnist` "
                "makes those."
            )
        return Task(fitted.shape, classes, "multi_label", answers=2)

    def review_split(self, splits: Splits, balanced: bool) -> None:
        classes, sizes = self.task.classes, self.flags(splits["train"].labels).sum(0)
        if "validation" in splits:
            present = splits["validation"].relabelled(classes, multi_label=True).labels.any(0)
            if absent := list(itertools.compress(classes, (~present).tolist())):
                message = "Classes with too few examples to validate on (%d): %s."
                log.warning(message, len(absent), first_few(map(repr, absent)))
        if not balanced and (ratio := sizes.max() // sizes[sizes > 0].min()) >= _IMBALANCED_RATIO:
            message = "One class is %d times as common as another; see %s."
            log.info(message, ratio, option("balance"))

    def spoiling_changes(self, training: Examples, limits: Augmentation, among: Names) -> Names:
        spoiling = [] if self.task.answers else changing_labels(training, limits, among)
        for name in spoiling:
            log.warning(
                "The augmentation %s is left out, as it makes these classes look like each other. "
                "To use it anyway, give it with %s.",
                *(name, option("set")),
            )
        return spoiling

    def encode(self, examples: Examples, split: str, warn: Warn) -> Examples:
        if examples.multi_label:
            raise CapskitError(
                f"The model gives one label, but the data to score ({split}) has several."
            )
        self.with_unknown_labels(examples, split, warn)
        return examples.relabelled(self.task.classes) if examples.classes else examples

    def known(self, labels: Tensor) -> Tensor:
        """Bool `(examples,)`: whether the model has all of an example's labels."""
        return labels != UNKNOWN

    def target_of(self, batch: Examples) -> Tensor | None:
        return batch.labels if self.known(batch.labels).all() else None

    def from_logits(self, logits: Tensor, target: Tensor | None, smoothing: float) -> ScoresAndLoss:
        if target is None:
            return logits.softmax(1), None
        flags = multi_hot(target, logits)
        return logits.softmax(1), F.cross_entropy(logits, flags, label_smoothing=smoothing)

    def figures(self, scored: Scored) -> dict[str, float | None]:
        return {"accuracy": scored.accuracy}

    def selection_score(self, validation: Scored, balanced: bool) -> float:
        return self.averages(validation)["balanced_accuracy"] if balanced else validation.accuracy

    def estimates(self, validation: Scored, training: Sample | None) -> dict[str, Tensor]:
        found = {} if training is None else novelty.fit(training(), validation, by_class=True)
        if (known := self.known(validation.labels)).any():
            scores, flags = validation.scores[known], self.flags(validation.labels[known])
            found["calibration"] = probabilities.fit_weights(scores, flags, self.task.multi_label)
        return found

    def doubt_about(self, validation: Scored, training: Sample, balanced: bool) -> str | None:
        """Few validation examples are no reason for doubt; the result's interval shows that."""
        if self._beats_chance(validation, balanced):
            return None
        learned = training()
        figures = (
            f"The accuracy is {learned.accuracy:.1%} on training examples and "
            f"{validation.accuracy:.1%} in validation"
        )
        if not self._beats_chance(learned, balanced):
            return (
                f"{figures}, which may be chance: the model has not learned. Train for longer, or "
                f"try another {option('lr')}."
            )
        if wilson_interval(validation.wrong, len(validation.labels))[1] < learned.accuracy:
            return (
                f"{figures}, which may be chance: what the model learned does not carry over. The "
                "examples may be too few, or the inputs may say little about the labels."
            )
        return None

    def _beats_chance(self, scored: Scored, balanced: bool) -> bool:
        count, sizes = len(scored.labels), scored.labels.unique(return_counts=True, dim=0)[1]
        chance = 1 / len(sizes) if balanced else int(sizes.max()) / count
        limit = chance + 2 * math.sqrt(chance * (1 - chance) / count)
        return limit >= 1 or self.selection_score(scored, balanced) > limit

    def metrics(self, scored: Scored, training: Sample | None = None) -> Evaluation:
        if not scored.classes:
            return None, {}
        precision, recall, _, _ = self.precision_recall_f1(scored)
        truth, given = self.flags(scored.labels), self.flags(scored.guesses)
        specificity = (~truth & ~given).sum(0).double() / (~truth).sum(0)
        chances = self.probabilities(scored.scores)
        return scored.accuracy, {
            "error": scored.wrong / len(scored.labels),
            "wrong": scored.wrong,
            **self.averages(scored),
            "macro_f1": self.f1(scored, "macro"),
            "auc": _mean_auc(truth, chances),
            "calibration_error": probabilities.calibration_error(*self.claims(chances, scored)),
            "accuracy_interval": wilson_interval(scored.wrong, len(scored.labels)),
            "recall": _by_name(scored.classes, recall),
            "precision": _by_name(scored.classes, precision),
            "specificity": _by_name(self.task.classes, specificity),
        }

    def over_folds(self, results: list[dict[str, Any]]) -> Metrics:
        metrics, count = super().over_folds(results), sum(each["examples"] for each in results)
        return metrics | {"accuracy_interval": wilson_interval(metrics["wrong"], count)}

    def table_of(self, scored: Scored) -> list[list[str]]:
        table = [["true", "label", *(f"probability_{name}" for name in self.task.classes)]]
        rows = zip(scored.labels, scored.guesses, self.probabilities(scored.scores), strict=True)
        for *labels, chances in rows:
            names = ["|".join(self.names_of(each)) for each in labels]
            table.append(names + [f"{each:.6f}" for each in chances])
        return table

    def contest(self, prepared: Examples, score: Score) -> tuple[Tensor, dict[str, float]]:
        """The further figures are accuracies on distorted copies, the same for every model, and
        `score_fall`: the share of its score that the true class loses by shuffling."""
        known = prepared.take(self.known(prepared.labels).nonzero()[:, 0])
        some = order.shuffled(known, 0, _MOST_DISTORTED)
        scored = {name: score(each) for name, each in self.model.input.distorted(some).items()}
        figures = {name: each.accuracy for name, each in scored.items()}
        if "shuffled" in scored:  # a row of features has no order to lose
            whole, shuffled = map(self._true_score, (score(some), scored["shuffled"]))
            figures["score_fall"] = 1 - shuffled / whole if whole else 0.0
        return score(prepared).right, figures

    def table_figures(self, scored: Scored) -> Metrics:
        recall = _by_name(scored.classes, self.precision_recall_f1(scored)[1])
        figures = {"macro_f1": self.f1(scored, "macro"), "kappa": self.kappa(scored)}
        return figures | {"recall": recall}

    def kappa(self, scored: Scored) -> float | None:
        """Cohen's: the accuracy beyond that of guesses which are as common, but random."""
        true, given = (
            self.flags(each).double().mean(0) for each in (scored.labels, scored.guesses)
        )
        chance = float(true @ given)
        return (scored.accuracy - chance) / (1 - chance) if chance < 1 else None

    def _true_score(self, scored: Scored) -> float:
        return float((scored.scores * self.flags(scored.labels)).sum())

    def support(self, scores: Tensor, whole: Tensor) -> Tensor:
        """In the log odds of the top score."""
        return (scores.logit(_LOGIT_MARGIN) - whole.logit(_LOGIT_MARGIN))[:, whole.argmax()]

    def caption(self, scores: Tensor) -> str:
        chance = self.probabilities(scores[None]).max()
        return f"{self.task.classes[int(scores.argmax())]} ({chance:.2f})"

    def names_of(self, label: Tensor) -> list[str]:
        """The classes of one example's label or guess."""
        return [self.task.classes[label] if label != UNKNOWN else "(another class)"]

    def flags(self, labels: Tensor) -> Tensor:
        """Bool `(examples, classes)`, from labels or guesses."""
        return labels[:, None] == torch.arange(len(self.task.classes))

    def probabilities(self, scores: Tensor) -> Tensor:
        weights = self.model.estimates.get("calibration")
        if weights is None:
            weights = probabilities.uncalibrated(self.task.multi_label)
        logits = probabilities.logits_of(scores, weights)
        return logits.sigmoid() if self.task.multi_label else logits.softmax(1)

    def claims(self, chances: Tensor, scored: Scored) -> tuple[Tensor, Tensor]:
        """The probabilities by which calibration is judged, and whether each came true."""
        return chances.amax(1), scored.right

    def f1(self, scored: Scored, average: str) -> float:
        f1 = self.precision_recall_f1(scored, average)[2]
        return 0.0 if math.isnan(f1) else float(f1)

    def averages(self, scored: Scored) -> dict[str, float]:
        recall = torch.from_numpy(self.precision_recall_f1(scored)[1])
        return {"balanced_accuracy": float(recall.nanmean().nan_to_num())}

    def precision_recall_f1(self, scored: Scored, average: str | None = None) -> Any:
        """By class, with the support last; or their "micro" or "macro" `average`.

        Undefined figures are NaN. They are those of scikit-learn, whose import would take as long
        as a small run.
        """
        truth, given = (
            each.bool() if each.ndim == 2 else each[:, None] == torch.arange(len(scored.classes))
            for each in (scored.labels, scored.guesses)
        )
        counts = torch.stack([each.sum(0) for each in (truth & given, truth, given)]).double()
        both, true, guessed = counts.sum(1) if average == "micro" else counts
        figures = [both / guessed, both / true, 2 * both / (true + guessed)]
        figures = [each.nanmean() for each in figures] if average else figures
        return *(each.numpy() for each in figures), true.long().numpy()

    def mistakes(self, scored: Scored) -> Tensor:
        if not scored.classes:
            return super().mistakes(scored)
        ranked = self.confidence(scored).argsort(descending=True, stable=True)
        return ranked[~scored.right[ranked]]

    def confidence(self, scored: Scored) -> Tensor:
        """`(examples,)`: how sure the model was, where it was wrong."""
        return self.probabilities(scored.scores).amax(1)

    def confusions(self, scored: Scored) -> tuple[tuple[str, ...], list[list[int]], Tensor]:
        """For a confusion matrix: the classes, every pair of true and given class, and sizes."""
        known, classes = scored.labels != UNKNOWN, self.task.classes
        pairs = torch.stack([scored.labels, scored.guesses], 1)[known].tolist()
        return classes, pairs, scored.labels[known].bincount(minlength=len(classes))

    def worth_keeping(self, scored: Scored, examples: Examples) -> Tensor:
        """Also mistakes by turns from each cell of the confusion matrix. The worst class's lead."""
        kept, mistakes = super().worth_keeping(scored, examples), self.mistakes(scored)
        classes = scored.labels.unique(return_inverse=True)[1]
        recalls = classes.bincount(scored.right.double()) / classes.bincount()
        ranks = recalls.argsort(stable=True).argsort()[classes[mistakes]]
        cells = ranks * scored.scores.shape[1] + scored.guesses[mistakes]
        further = mistakes[order.in_turn(cells)][: len(kept)]
        return torch.cat([kept, further[~torch.isin(further, kept)]])


def _by_name(classes: tuple[str, ...], shares: Any) -> dict[str, float | None]:
    named = zip(classes, shares.tolist(), strict=True)
    return {name: None if math.isnan(share) else share for name, share in named}


def wilson_interval(wrong: int, count: int) -> list[float]:
    """The 95% interval of an accuracy."""
    from scipy.special import ndtri  # scipy.stats would take as long to import as a small run

    accuracy, z = (count - wrong) / count, float(ndtri(0.975))
    divisor = 2 * (count + z**2)
    centre = (2 * count * accuracy + z**2) / divisor
    reach = z / divisor * math.sqrt(4 * count * accuracy * (1 - accuracy) + z**2)
    return [0.0 if wrong == count else centre - reach, centre + reach if wrong else 1.0]


def _mean_auc(truth: Tensor, chances: Tensor) -> float | None:
    """Of each class against the rest, over the classes that some but not all examples have."""
    usable = truth.any(0) & ~truth.all(0)
    if not (usable.any() and chances.isfinite().all()):
        return None
    areas = []
    for is_true, scores in zip(truth.T[usable], chances.T[usable], strict=True):
        own, others = scores[is_true], scores[~is_true].sort().values
        beaten = sum(torch.searchsorted(others, own, right=it).sum() for it in (False, True))
        areas.append(int(beaten) / (2 * len(own) * len(others)))  # a tie counts half
    return statistics.fmean(areas)
