"""The sections that say how far a result can be trusted, and what an answer rests on."""

from capskit.data.text import UNKNOWN_WORD
from capskit.inputs.evidence_drawing import shades
from capskit.reporting.figures import charts
from capskit.reporting.findings.reliability import reliability
from capskit.reporting.page.section import Section
from capskit.reporting.report_data import ReportData
from capskit.runs.evidence import evidence_in, figure_of

_MOST_PAIRS, _MOST_ERRORS, _MOST_TARGETS = 200, 10, 6
_EXPLAINED, _EXPLAINED_MISTAKES = 4, 2
_MOST_WEIGHTS = 2e7  # an explanation takes some hundred passes, too many for a larger model


def copies(report_data: ReportData) -> Section | None:
    tests = [each for each in report_data.records[-1:] if each["split"] == "test"]
    metrics = report_data.overlap or (tests[0].get("metrics", {}) if tests else {})
    if not metrics.get("seen"):
        return None
    values = {
        "seen": metrics["seen"],
        "pairs": metrics["seen_pairs"][: _MOST_PAIRS if report_data.shows_examples else 0],
    }
    return Section("copies", "Seen before", "copies.html", values)


def probabilities(report_data: ReportData) -> Section | None:
    if not report_data.labelled or (found := reliability(report_data)) is None:
        return None
    values = {
        "roc": charts.roc(found.roc_by_class, found.roc),
        "calibration": charts.calibration(found.calibration, found.counts),
        "error": found.error,
    }
    return Section("probabilities", "Probabilities", "reliability.html", values)


def predictions(report_data: ReportData) -> Section | None:
    model, scored = report_data.model, report_data.sample.scored
    if not scored.classes:
        return None
    metrics = model.objective.metrics(scored)[1]
    values = {
        "figure": report_data.shows_examples
        and charts.true_and_predicted(model.classes, scored.labels, scored.scores),
        "targets": metrics.get("by_target") or {model.classes[0]: metrics},
        "examples": len(scored.labels),
    }
    return Section("predictions", "Predictions", "predictions.html", values)


def largest_errors(report_data: ReportData) -> Section | None:
    sample, rows = report_data.sample, []
    kept, names = sample.indices.tolist(), sample.examples.shown_names(report_data.split)
    for index in report_data.model.objective.mistakes(sample.scored)[:_MOST_ERRORS].tolist():
        if index in kept:
            pairs = zip(
                sample.scored.labels[index].tolist(),
                sample.scored.scores[index].tolist(),
                strict=True,
            )
            example = kept.index(index)
            rows.append(
                {
                    "name": names[example],
                    "tile": report_data.tile(example),
                    "values": list(pairs)[:_MOST_TARGETS],
                }
            )
    values = {"rows": rows, "targets": report_data.model.classes[:_MOST_TARGETS]}
    return Section("errors", "Largest errors", "errors.html", values) if rows else None


def evidence(report_data: ReportData) -> Section | None:
    model = report_data.model
    if model.input.frame and sum(each.numel() for each in model.parameters()) > _MOST_WEIGHTS:
        return None
    items: list[dict[str, object]] = []
    for example in report_data.examples_to_show(_EXPLAINED, _EXPLAINED_MISTAKES):
        x, truth = (
            model.input.without_padding(report_data.input(example)[0]),
            report_data.truth(example),
        )
        if report_data.sample.examples.numeric:
            truth = ", ".join(f"{it:.4g}" for it in report_data.sample.examples.labels[example])
        caption = model.objective.caption(report_data.scores(example))
        item: dict[str, object] = {"caption": f"{caption}; true {truth}" if truth else caption}
        found = evidence_in(model, x)
        if words := report_data.tile(example).words:
            unknown = (x == UNKNOWN_WORD).tolist() if x.ndim == 1 else [False] * len(words)
            marked = zip(words, shades(found).tolist(), unknown, strict=False)
            items.append(item | {"words": list(marked)})
        else:
            items.append(item | {"figure": figure_of(model, x, found)})
    return Section("evidence", "Evidence", "evidence.html", {"examples": items})
