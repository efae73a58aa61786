"""The figures that `evaluate` gives for each kind of model."""

import warnings
from typing import Any

import torch
from torch import Tensor

from capskit.data.examples import UNKNOWN, Examples
from capskit.data.order import epoch_order, shuffled
from capskit.models.base import Model
from capskit.runs.scoring import Scored, score

PROBE_EXAMPLES = 10_000
_FOLDS = 5


def assess(model: Model, examples: Examples, split: str, others: Examples | None) -> dict[str, Any]:
    """Scores `examples`. A linear probe is fitted on `others`, or else by cross-validation."""
    scored, accuracy, metrics = score(model, examples), None, dict[str, Any]()
    if examples.classes and model.learns == "classes":
        accuracy, metrics = scored.accuracy, of_classes(scored, model.classes)
    elif examples.classes and examples.kind == "points":
        assert scored.owners is not None
        accuracy = segmentation_accuracy(scored.owners, scored.labels)
        metrics = {"segmentation_error": 1 - accuracy}
    elif model.learns == "clusters":
        clusters = scored.scores.argmax(1)
        if examples.classes and not examples.several:
            accuracy = matched(clusters, scored.labels) / len(examples)
            probed = None if others is None else score(model, others.relabelled(examples.classes))
            metrics = {
                "matched_cluster_accuracy": accuracy,
                "linear_probe_accuracy": _probe(scored, probed),
            }
        metrics["clusters_used"] = len(clusters.unique())
    metrics |= scored.mean_measures
    metrics["loss"] = scored.loss
    return {"split": split, "accuracy": accuracy, "examples": len(examples), "metrics": metrics}


def of_classes(scored: Scored, classes: tuple[str, ...]) -> dict[str, Any]:
    right, there, given = (each.double() for each in scored.counts())

    def by_class(whole: Tensor) -> dict[str, float | None]:
        shares = zip(classes, right.tolist(), whole.tolist(), strict=True)
        return {name: part / total if total else None for name, part, total in shares}

    metrics = {"error": scored.wrong / len(scored.labels), "wrong": scored.wrong}
    if scored.labels.ndim == 2:
        either = there + given
        metrics["micro_f1"] = float(2 * right.sum() / either.sum().clamp_min(1))
        metrics["macro_f1"] = float((2 * right / either)[either > 0].mean().nan_to_num())
    else:
        metrics["balanced_accuracy"] = scored.balanced_accuracy
    return {**metrics, "recall": by_class(there), "precision": by_class(given)}


def probe_sample(training: Examples) -> Examples | None:
    if not training.classes or training.several:
        return None
    return shuffled(training, 0, PROBE_EXAMPLES)


def matched(groups: Tensor, labels: Tensor) -> int:
    """How many are right under the best one-to-one matching of groups to labels."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    table = contingency_matrix(labels.numpy(), groups.numpy())
    return int(table[linear_sum_assignment(table, maximize=True)].sum())


def segmentation_accuracy(owners: Tensor, labels: Tensor) -> float:
    """The share of present points that are right, with objects matched to shapes in each scene."""
    from scipy.optimize import linear_sum_assignment

    present = labels != UNKNOWN
    objects, shapes = (torch.nn.functional.one_hot(each.clamp_min(0)) for each in (owners, labels))
    tables = ((objects * present[..., None]).mT @ shapes).numpy()
    right = sum(table[linear_sum_assignment(table, maximize=True)].sum() for table in tables)
    return int(right) / max(int(present.sum()), 1)


def _probe(scored: Scored, others: Scored | None) -> float | None:
    """Logistic regression from the clustered features to the labels; None if too few are known."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    fold = epoch_order(len(scored.labels), 0, 0) % _FOLDS
    if others is None:
        rounds = [(scored, fold != each, fold == each) for each in fold.unique()]
    else:
        rounds = [(others, others.labels != UNKNOWN, fold >= 0)]
    right = 0
    for source, known, asked in rounds:
        assert source.features is not None
        assert scored.features is not None
        if len(source.labels[known].unique()) < 2:
            return None
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", ConvergenceWarning)
            warnings.filterwarnings("ignore", "The number of unique classes")
            probe.fit(source.features[known].numpy(), source.labels[known].numpy())
        guesses = probe.predict(scored.features[asked].numpy())
        right += int((guesses == scored.labels[asked].numpy()).sum())
    return right / len(scored.labels)
