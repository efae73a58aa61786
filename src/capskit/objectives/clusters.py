"""Clustering. Labels are never trained on, but score the result where there are any."""

import warnings
from collections.abc import Mapping
from typing import ClassVar

import torch
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.task import Task
from capskit.data.examples import UNKNOWN, Examples, Splits
from capskit.data.order import epoch_order
from capskit.inputs.base import Input
from capskit.objectives.base import Objective, Wishes
from capskit.objectives.scored import Evaluation, Sample, Score, Scored

DEFAULT_CLUSTERS = 10
_FOLDS = 5


class Clusters(Objective):
    name, description, report_sections = "clusters", "for {count} clusters", ("clusters",)
    meaning_of_right = "in the cluster that is matched to their class"
    refuses: ClassVar[Mapping[str, str]] = {
        name: reason for name, reason in Objective.refuses.items() if name != "clusters"
    }

    @classmethod
    def task_for(cls, fitted: Input, splits: Splits, wishes: Wishes) -> Task:
        count = DEFAULT_CLUSTERS if wishes.clusters is None else wishes.clusters
        most = min(len(splits["train"]), wishes.most_clusters or len(splits["train"]))
        if not 2 <= count <= most:
            raise CapskitError(
                f"{option('clusters')} must be at least 2, and at most the {most:,} training "
                f"examples that they are fitted on; got {count}."
            )
        return Task(fitted.shape, tuple(map(str, range(count))), cls.name, fitted.words)

    def metrics(self, scored: Scored, training: Sample | None = None) -> Evaluation:
        used = {"clusters_used": len(scored.guesses.unique())}
        if scored.labels.ndim > 1 or (scored.labels == UNKNOWN).all():
            return None, used
        accuracy = matched(scored.guesses, scored.labels) / len(scored.labels)
        probe = None if scored.features is None else _probe(scored, training)
        figures = {"matched_cluster_accuracy": accuracy, "linear_probe_accuracy": probe}
        return accuracy, {**figures, **used}

    @classmethod
    def require_fit_for_contest(cls, test: Examples) -> None:
        if test.labels.ndim > 1 or (test.labels == UNKNOWN).any():
            raise CapskitError(
                "To compare clusterings, each test image needs one label. Labels are only used to "
                f"score, so a small labelled set will do, given as {option('test')}."
            )

    def contest(self, prepared: Examples, score: Score) -> tuple[Tensor, dict[str, float]]:
        return right_when_matched(score(prepared).guesses, prepared.labels), {}


def matched(groups: Tensor, labels: Tensor) -> int:
    """How many are right under the best one-to-one matching of groups to labels."""
    return int(right_when_matched(groups, labels).sum())


def right_when_matched(groups: Tensor, labels: Tensor) -> Tensor:
    """Bool `(examples,)`: which are right under that matching."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    rows, columns = (each.unique(return_inverse=True)[1] for each in (labels, groups))
    table = contingency_matrix(rows.numpy(), columns.numpy())
    chosen = torch.zeros(table.shape, dtype=torch.bool)
    chosen[linear_sum_assignment(table, maximize=True)] = True
    return chosen[rows, columns]


def _probe(scored: Scored, training: Sample | None) -> float | None:
    """Logistic regression from the clustered features to the labels; None if too few are known."""
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    fold = epoch_order(len(scored.labels), 0, 0) % _FOLDS
    if training is None:
        rounds = [(scored, fold != each, fold == each) for each in fold.unique()]
    else:
        others = training()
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
