"""How far a classifier's probabilities can be relied on: ROC and calibration curves."""

from typing import NamedTuple

from capskit.objectives.probabilities import calibration_error
from capskit.reporting.findings.classes import MOST_NAMED
from capskit.reporting.report_data import ReportData

_BINS = 10
_MOST_VALUES = 2_000_000  # of examples times classes


class Curve(NamedTuple):
    across: list[float]
    up: list[float]


class Reliability(NamedTuple):
    roc_by_class: dict[str, Curve]  # empty where the classes are many
    roc: Curve  # over all pairs of an example and a class
    calibration: Curve
    counts: list[int]  # of the claims behind each of its points
    error: float


def reliability(report_data: ReportData) -> Reliability | None:
    """None where the examples give nothing to tell apart."""
    from sklearn.metrics import roc_curve

    objective, scored = report_data.classifier, report_data.sample.scored
    count = max(1, _MOST_VALUES // scored.scores.shape[1])
    truth = objective.flags(scored.labels[:count])
    chances = objective.probabilities(scored.scores[:count])
    if truth.all() or not truth.any() or not chances.isfinite().all():
        return None
    usable = (truth.any(0) & ~truth.all(0)).nonzero().flatten().tolist()
    usable = usable if truth.shape[1] <= MOST_NAMED else []
    rates = [roc_curve(truth[:, at], chances[:, at]) for at in usable]
    rates.append(roc_curve(truth.flatten(), chances.flatten()))
    *by_class, pooled = (Curve(false.tolist(), true.tolist()) for false, true, _ in rates)
    named = dict(zip((objective.task.classes[at] for at in usable), by_class, strict=True))
    claimed, right = objective.claims(objective.probabilities(scored.scores), scored)
    bins = (claimed * _BINS).long().clamp(max=_BINS - 1).unique(return_inverse=True)[1]
    counts = bins.bincount()
    curve = Curve(*((bins.bincount(it.double()) / counts).tolist() for it in (claimed, right)))
    return Reliability(named, pooled, curve, counts.tolist(), calibration_error(claimed, right))
