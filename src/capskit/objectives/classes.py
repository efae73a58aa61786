"""Classification: one label for each example."""

import dataclasses
import itertools
import logging
import math
import warnings
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import UNKNOWN, Examples
from capskit.nn.losses import multi_hot
from capskit.objectives import probabilities
from capskit.objectives.base import Metrics, Objective, ScoreTraining, Warn
from capskit.objectives.scored import Scored

log = logging.getLogger(__name__)

_IMBALANCED_RATIO = 10


class Classes(Objective):
    supervised, description = True, "in {count} classes ({names})"
    meaning_of_right = "right"
    effect_of_unknown_labels = "Those examples count as wrong"

    @classmethod
    def class_names(cls, training: Examples, clusters: int | None, most: int) -> tuple[str, ...]:
        super().class_names(training, clusters, most)
        if len(training.classes) < 2:
            raise CapskitError(f"Every training example has the label {training.classes[0]!r}.")
        return training.classes

    def review_split(self, training: Examples, held_out: Examples | None, balanced: bool) -> None:
        if held_out is not None:
            present = held_out.relabelled(training.classes, multi_label=True).labels.any(0)
            if absent := list(itertools.compress(training.classes, (~present).tolist())):
                names = first_few(map(repr, absent))
                log.warning(
                    "Classes with too few examples to validate on (%d): %s.", len(absent), names
                )
        if not (balanced or training.multi_label):
            sizes = training.labels.bincount()
            if (ratio := int(sizes.max() / sizes[sizes > 0].min())) >= _IMBALANCED_RATIO:
                log.info(
                    "One class is %d times as common as another; see %s.", ratio, option("balance")
                )

    def encode(self, examples: Examples, split: str, warn: Warn) -> Examples:
        if not examples.classes:
            return examples
        if examples.multi_label and not self.task.multi_label:
            raise CapskitError(
                f"The model gives one label, but the data to score ({split}) has several."
            )
        classes = self.task.classes
        known = first_few(map(repr, classes))
        positions = {str(index): name for index, name in enumerate(classes)}
        if positions.keys() >= set(examples.classes) and not any(map(str.isdigit, classes)):
            log.info("Reading the labels 0, 1, ... as the model's classes: %s.", known)
            named = tuple(positions[each] for each in examples.classes)
            examples = dataclasses.replace(examples, classes=named)
        if unknown := [repr(name) for name in examples.classes if name not in classes]:
            problem = f"has labels that the model lacks: {first_few(unknown)}. It knows {known}"
            if len(unknown) == len(examples.classes):
                raise CapskitError(
                    f"The data to score only {problem}. Give data with those labels."
                )
            warn(f"The data to score ({split}) {problem}. {self.effect_of_unknown_labels}.")
        return examples.relabelled(classes, self.task.multi_label)

    def from_logits(
        self, logits: Tensor, target: Tensor | None, smoothing: float
    ) -> tuple[Tensor, Tensor | None]:
        if target is None:
            return logits.softmax(1), None
        flags = multi_hot(target, logits)
        return logits.softmax(1), F.cross_entropy(logits, flags, label_smoothing=smoothing)

    def accuracy(self, scored: Scored) -> float:
        return scored.accuracy

    def selection_score(self, validation: Scored, balanced: bool) -> float:
        return self.averages(validation)["balanced_accuracy"] if balanced else validation.accuracy

    def doubt_about(self, best: float, validation: Scored, balanced: bool) -> str | None:
        count, sizes = (
            len(validation.labels),
            validation.labels.unique(return_counts=True, dim=0)[1],
        )
        chance = 1 / len(sizes) if balanced else int(sizes.max()) / count
        if not best <= chance + 2 * math.sqrt(chance * (1 - chance) / count) < 1:
            return None
        return (
            f"Validation accuracy is {best:.1%}, which on {count} examples may be chance (always "
            f"giving the commonest answer scores {chance:.1%}). Check the labels, train for "
            f"longer, or try another {option('lr')}."
        )

    def metrics(self, scored: Scored, training: ScoreTraining) -> tuple[float | None, Metrics]:
        precision, recall, _, _ = self.precision_recall_f1(scored)
        metrics = {"error": scored.wrong / len(scored.labels), "wrong": scored.wrong}
        metrics |= self.averages(scored)
        truth, given = self.flags(scored.labels), self.flags(scored.guesses)
        specificity = (~truth & ~given).sum(0).double() / (~truth).sum(0)
        chances = self.probabilities(scored.scores)
        return scored.accuracy, {
            **metrics,
            "macro_f1": self.f1(scored, "macro"),
            "auc": _mean_auc(truth, chances),
            "calibration_error": self.calibration_error(chances, scored),
            "accuracy_interval": wilson_interval(int(scored.right.sum()), len(scored.labels)),
            "recall": self._by_name(recall),
            "precision": self._by_name(precision),
            "specificity": self._by_name(specificity),
        }

    def unseen_metrics(self, unseen: Scored) -> Metrics:
        return {"unseen_accuracy": unseen.accuracy if len(unseen.labels) else None}

    def flags(self, labels: Tensor) -> Tensor:
        """Bool `(examples, classes)`, from labels or guesses."""
        return labels[:, None] == torch.arange(len(self.task.classes))

    def calibration(self, validation: Scored) -> Tensor | None:
        known = validation.take(
            validation.labels.long().view(len(validation.labels), -1)[:, 0] >= 0
        )
        if not len(known.labels):
            return None
        return probabilities.fit_weights(
            known.scores, self.flags(known.labels), self.task.multi_label
        )

    def probabilities(self, scores: Tensor) -> Tensor:
        weights = cast(Any, self.model).estimates.get("calibration")
        if weights is None:
            weights = probabilities.uncalibrated(self.task.multi_label)
        logits = probabilities.logits_of(scores, weights)
        return logits.sigmoid() if self.task.multi_label else logits.softmax(1)

    def calibration_error(self, chances: Tensor, scored: Scored) -> float:
        return probabilities.calibration_error(chances.amax(1), scored.right)

    def f1(self, scored: Scored, average: str) -> float:
        f1 = self.precision_recall_f1(scored, average)[2]
        return 0.0 if math.isnan(f1) else float(f1)

    def averages(self, scored: Scored) -> dict[str, float]:
        recall = torch.from_numpy(self.precision_recall_f1(scored)[1])
        return {"balanced_accuracy": float(recall.nanmean().nan_to_num())}

    def precision_recall_f1(self, scored: Scored, average: str | None = None) -> Any:
        """As scikit-learn gives them, with the support last. Undefined figures are NaN."""
        from sklearn.metrics import precision_recall_fscore_support

        # A lone column of flags would be read as two classes; an empty second one prevents that.
        truth, guesses = (
            (F.pad(each, (0, 1)) if each.ndim == 2 else each).numpy()
            for each in (scored.labels, scored.guesses)
        )
        classes = list(range(len(self.task.classes)))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The number of unique classes")
            return precision_recall_fscore_support(
                truth, guesses, labels=classes, average=average, zero_division=math.nan
            )

    def mistakes(self, scored: Scored) -> Tensor:
        order = self.confidence(scored).argsort(descending=True, stable=True)
        return order[~scored.right[order]]

    def confidence(self, scored: Scored) -> Tensor:
        """`(examples,)`: how sure the model was, where it was wrong."""
        return scored.scores.amax(1)

    def confusions(self, scored: Scored) -> tuple[tuple[str, ...], list[list[int]], Tensor]:
        """For a confusion matrix: the classes, every pair of true and given class, and sizes."""
        known, classes = scored.labels != UNKNOWN, self.task.classes
        pairs = torch.stack([scored.labels, scored.guesses], 1)[known].tolist()
        return classes, pairs, scored.labels[known].bincount(minlength=len(classes))

    def strata(self, scored: Scored, examples: Examples) -> Tensor:
        return examples.strata() if examples.classes else super().strata(scored, examples)

    def _by_name(self, shares: Any) -> dict[str, float | None]:
        named = zip(self.task.classes, shares.tolist(), strict=True)
        return {name: None if math.isnan(share) else share for name, share in named}


def wilson_interval(right: int, count: int) -> list[float]:
    """The 95% interval of an accuracy."""
    from scipy.stats import binomtest

    return list(map(float, binomtest(right, count).proportion_ci(method="wilson")))


def _mean_auc(truth: Tensor, chances: Tensor) -> float | None:
    """Of each class against the rest, over the classes that some but not all examples have."""
    from sklearn.metrics import roc_auc_score

    usable = truth.any(0) & ~truth.all(0)
    if not (usable.any() and chances.isfinite().all()):
        return None
    return float(roc_auc_score(truth[:, usable].squeeze(1), chances[:, usable].squeeze(1)))
