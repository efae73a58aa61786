"""How a trained classifier does on distorted copies of its test examples."""

from capskit.core.task import Augmentation
from capskit.data import distortions, order
from capskit.data.examples import UNKNOWN, Examples
from capskit.models.base import Model
from capskit.nn.losses import multi_hot
from capskit.objectives.scored import Scored
from capskit.runs.scoring import score

DEGREES, SCALE = 30, 0.25
_MOST_EXAMPLES = 2000


def robustness(model: Model, prepared: Examples) -> dict[str, float]:
    """Accuracies, and `score_fall`: the share of its score that the true class loses by shuffling.

    Text is neither rotated nor scaled, and a signal is scaled in time. Every model gets the same
    copies.
    """
    known = (prepared.labels.long() != UNKNOWN).view(len(prepared), -1).all(1)
    examples = order.shuffled(prepared.take(known.nonzero()[:, 0]), 0, _MOST_EXAMPLES)
    preprocessing, copies = model.preprocessing, {}
    if preprocessing.kind in ("image", "volume"):
        reflect = preprocessing.kind == "image" and preprocessing.background != 0
        for name, limits in (
            ("rotated", Augmentation(rotate=DEGREES, reflect=reflect)),
            ("scaled", Augmentation(zoom=SCALE, reflect=reflect)),
        ):
            copies[name] = distortions.moved(examples, limits, 0, fully=True)
    elif preprocessing.kind == "signal":
        copies["scaled"] = distortions.stretched(examples, SCALE)
    copies["shuffled"] = distortions.scrambled(examples, 0)
    scored = {name: score(model, each) for name, each in copies.items()}
    whole = _true_score(score(model, examples))
    shuffled = _true_score(scored["shuffled"])
    accuracies = {name: each.accuracy for name, each in scored.items()}
    return {**accuracies, "score_fall": 1 - shuffled / whole if whole else 0.0}


def _true_score(scored: Scored) -> float:
    return float((scored.scores * multi_hot(scored.labels, scored.scores)).sum())
