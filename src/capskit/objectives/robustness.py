"""How a trained classifier does on distorted copies of its test examples."""

from capskit.data import order
from capskit.data.examples import Examples
from capskit.inputs.base import Input
from capskit.nn.losses import multi_hot
from capskit.objectives.base import Score
from capskit.objectives.scored import Scored

_MOST_EXAMPLES = 2000


def robustness(fitted: Input, examples: Examples, score: Score) -> dict[str, float]:
    """Accuracies, and `score_fall`: the share of its score that the true class loses by shuffling.

    `examples` have only labels that the model knows. Every model gets the same copies.
    """
    examples = order.shuffled(examples, 0, _MOST_EXAMPLES)
    scored = {name: score(each) for name, each in fitted.distorted(examples).items()}
    whole, shuffled = _true_score(score(examples)), _true_score(scored["shuffled"])
    accuracies = {name: each.accuracy for name, each in scored.items()}
    return {**accuracies, "score_fall": 1 - shuffled / whole if whole else 0.0}


def _true_score(scored: Scored) -> float:
    labels = scored.labels[:, : scored.scores.shape[1]] if scored.labels.ndim > 1 else scored.labels
    return float((scored.scores * multi_hot(labels, scored.scores)).sum())
