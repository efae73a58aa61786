"""Clustering. Labels are never trained on, but score the result where there are any."""

import warnings

from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.data.examples import UNKNOWN, Examples
from capskit.data.order import epoch_order
from capskit.objectives.base import Metrics, Objective, ScoreTraining
from capskit.objectives.scored import Scored

DEFAULT_CLUSTERS = 10
_FOLDS = 5


class Clusters(Objective):
    description = "for {count} clusters"

    @classmethod
    def class_names(cls, training: Examples, clusters: int | None, most: int) -> tuple[str, ...]:
        count = DEFAULT_CLUSTERS if clusters is None else clusters
        most = min(len(training), most or len(training))
        if not 2 <= count <= most:
            raise CapskitError(
                f"{option('clusters')} must be at least 2, and at most the {most:,} training "
                f"examples that they are fitted on; got {count}."
            )
        return tuple(map(str, range(count)))

    def metrics(self, scored: Scored, training: ScoreTraining) -> tuple[float | None, Metrics]:
        used = {"clusters_used": len(scored.guesses.unique())}
        if scored.labels.ndim > 1 or (scored.labels == UNKNOWN).all():
            return None, used
        accuracy = matched(scored.guesses, scored.labels) / len(scored.labels)
        probe = None if scored.features is None else _probe(scored, training())
        return accuracy, {
            "matched_cluster_accuracy": accuracy,
            "linear_probe_accuracy": probe,
            **used,
        }


def matched(groups: Tensor, labels: Tensor) -> int:
    """How many are right under the best one-to-one matching of groups to labels."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    table = contingency_matrix(labels.numpy(), groups.numpy())
    return int(table[linear_sum_assignment(table, maximize=True)].sum())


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
