"""The sections that say how far a result can be trusted, and what an answer rests on."""

import torch

from capskit.models.base import finds_objects
from capskit.reporting.figures import charts
from capskit.reporting.findings.reliability import reliability
from capskit.reporting.findings.tiles import MOST_WORDS, example_tile
from capskit.reporting.page.section import Section
from capskit.reporting.report_data import ReportData
from capskit.runs.explaining import pictures
from capskit.runs.explaining.evidence import evidence_in, without_padding

_MOST_PAIRS = 200
_EXPLAINED, _EXPLAINED_MISTAKES = 4, 2
_MOST_WEIGHTS = 2e7  # an explanation takes some hundred passes, too many for a larger model


def copies(report_data: ReportData) -> Section | None:
    tests = [each for each in report_data.records[-1:] if each["split"] == "test"]
    metrics = report_data.overlap or (tests[0].get("metrics", {}) if tests else {})
    if not metrics.get("seen"):
        return None
    values = {
        "seen": metrics["seen"],
        "split": report_data.split_in_words if report_data.overlap else "test",
        "accuracy": metrics.get("unseen_accuracy"),
        "rmse": metrics.get("unseen_rmse"),
        "pairs": metrics["seen_pairs"][:_MOST_PAIRS],
    }
    return Section("copies", "Seen before", "copies.html", values)


def probabilities(report_data: ReportData) -> Section | None:
    if not report_data.labelled or (found := reliability(report_data)) is None:
        return None
    values = {
        "roc": charts.roc(found.roc_by_class, found.roc),
        "calibration": charts.calibration(found.calibration),
    }
    return Section("probabilities", "Probabilities", "reliability.html", values)


def predictions(report_data: ReportData) -> Section | None:
    model, scored = report_data.model, report_data.sample.scored
    if not report_data.sample.examples.numeric:
        return None
    metrics = model.objective.metrics(scored, lambda: None)[1]
    values = {
        "figure": charts.true_and_predicted(model.classes, scored.labels, scored.scores),
        "targets": metrics.get("by_target") or {model.classes[0]: metrics},
        "examples": len(scored.labels),
    }
    return Section("predictions", "Predictions", "predictions.html", values)


def evidence(report_data: ReportData) -> Section | None:
    model = report_data.model
    if not model.objective.supervised or finds_objects(type(model)):
        return None
    if model.framed and sum(each.numel() for each in model.parameters()) > _MOST_WEIGHTS:
        return None
    items: list[dict[str, object]] = []
    for example in report_data.examples_to_show(_EXPLAINED, _EXPLAINED_MISTAKES):
        x = without_padding(model, report_data.input(example)[0])
        found = evidence_in(model, x)
        item: dict[str, object] = {"caption": _caption(report_data, example)}
        if model.preprocessing.kind == "text":
            shades = pictures.shades(found)[:MOST_WORDS].tolist()
            words = zip(example_tile(report_data, example).words, shades, strict=False)
            items.append(item | {"words": list(words)})
        else:
            items.append(item | {"figure": pictures.figure_of(model, x, found, "")})
    return Section("evidence", "Evidence", "evidence.html", {"examples": items})


def _caption(report_data: ReportData, example: int) -> str:
    scores, names = report_data.scores(example), report_data.model.classes
    if report_data.model.task.objective == "regression":
        return ", ".join(f"{name} = {value:.4g}" for name, value in zip(names, scores, strict=True))
    truth = report_data.truth(example)
    return f"{names[int(torch.argmax(scores))]} ({scores.max():.2f})" + (
        truth and f"; true {truth}"
    )
