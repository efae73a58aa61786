"""What the page says of a run. Each section is a template and its values, or None."""

import json
from collections.abc import Callable
from typing import Any, Literal

from capskit.inputs.tiles import Gallery, Tile
from capskit.reporting.figures import charts
from capskit.reporting.findings import activity, classes, decoding, parts, routes
from capskit.reporting.findings.couplings import coupling_entropy, routed_layers, trace
from capskit.reporting.page import decoder, found_objects, outlines, recordings, scene_view
from capskit.reporting.page.embedding import numbers
from capskit.reporting.page.scrutiny import (
    copies,
    evidence,
    largest_errors,
    predictions,
    probabilities,
)
from capskit.reporting.page.section import Section
from capskit.reporting.report_data import ReportData

Maker = Callable[[ReportData], Section | None]
Need = Literal["scores", "examples", "labels", "decoder", "routing", "clusters"]

_CHOICES, _WRONG_CHOICES = 14, 4  # examples to pick from
_ENTROPY_EXAMPLES = 16
_ROUTING_BYTES = 1_500_000
_MOST_ROWS, _MOST_ERRORS = 1000, 12
_ABOUT_GALLERY = {
    "decoder": "The decoder redraws an input from one class's capsule alone: that of the true "
    "class, and that of the class which the model gave.",
    "templates": "Every image is drawn from these, moved, turned and stretched. Each is at full "
    "contrast.",
    "objects": "Each colour is one object capsule, on the points that it claims.",
    "clusters": "Found without labels. These are each cluster's first members, and not its best.",
    "inference": "The examples that one pass of the encoder explains worst, and what gradient "
    "descent on their parts makes of them. The figures are squared errors per pixel.",
    "prior": "The prior places each part on its own, so its samples have parts but no objects.",
}


def summary(report_data: ReportData) -> list[tuple[str, str]]:
    """Figures, each with what it is."""
    found, records = [], report_data.records
    if report_data.labelled:
        scored, right = report_data.sample.scored, report_data.classifier.meaning_of_right
        examples = f"{len(scored.labels):,} {report_data.split_in_words} examples"
        found.append((f"{scored.accuracy:.2%}", f"{right}, of {examples}"))
    if records and records[-1]["split"] == "test" and report_data.split != "test":
        metrics = records[-1].get("metrics", {})
        accuracy = metrics.get("unseen_accuracy") or records[-1].get("accuracy")
        if isinstance(accuracy, float):
            meaning = report_data.model.objective.meaning_of_right
            found.append((f"{accuracy:.2%}", f"{meaning}, on the test split"))
        if (auc := metrics.get("auc")) is not None:
            found.append((f"{auc:.3f}", "AUC, on the test split"))
        if (rmse := metrics.get("rmse")) is not None:
            found.append((f"{rmse:.4g}", "RMSE, on the test split"))
        if dice := metrics.get("mean_dice"):
            found.append((f"{dice:.3f}", "mean Dice, on the test split"))
        if precision := metrics.get("mean_ap"):
            found.append((f"{precision:.3f}", "mean average precision, on the test split"))
    for last in [each for each in records if each.get("mean_ap")][-1:]:
        found.append((f"{last['mean_ap']:.3f}", "mean average precision, in validation"))
    for last in [each for each in records if each.get("mean_dice")][-1:]:
        found.append((f"{last['mean_dice']:.3f}", "mean Dice, in validation"))
    parameters = sum(each.numel() for each in report_data.model.parameters())
    found.append((f"{parameters:,}", "parameters"))
    timed = [each for each in records if {"epoch", "seconds"} <= each.keys()]
    for last in timed[-1:]:
        minutes, seconds = divmod(round(last["seconds"]), 60)
        time = f"{minutes} min {seconds} s" if minutes else f"{seconds} s"
        epochs = round(last["epoch"], 1)
        found.append((f"{epochs:g}", f"{'epoch' if epochs == 1 else 'epochs'}, in {time}"))
    return found


def all_of(report_data: ReportData) -> list[Section]:
    """Those of `_SECTIONS` that the run offers, and that it has the material for."""
    has: dict[Need, bool] = {
        "scores": report_data.found is not None,
        "examples": report_data.found is not None and report_data.shows_examples,
        "labels": report_data.labelled,
        "decoder": decoding.has_decoder(report_data),
        "routing": any(it.shape.parents > 1 for it in routed_layers(report_data.model)),
        "clusters": parts.has_clusters(report_data),
    }
    sections = []
    for name, (make, needs) in _SECTIONS.items():
        offered = name in _OF_EVERY_MODEL or report_data.has(name)
        if offered and all(has[each] for each in needs) and (section := make(report_data)):
            sections.append(section)
    return sections


def _gallery(name: str, title: str, find: Callable[[ReportData], Gallery]) -> Maker:
    def make(report_data: ReportData) -> Section:
        values = {"about": _ABOUT_GALLERY[name], "groups": find(report_data)}
        return Section(name, title, "gallery.html", values)

    return make


def _choices(report_data: ReportData) -> dict[int, Tile]:
    """By example. A mistake's caption goes from its true class to the given one."""
    tiles = {}
    for at, wrong in report_data.examples_to_show(_CHOICES, _WRONG_CHOICES).items():
        given = f" → {report_data.guess(at)}" if wrong else ""
        tiles[at] = report_data.tile(at, report_data.truth(at) + given)
    return tiles


def _curves(report_data: ReportData) -> Section | None:
    names = charts.curve_names(report_data.records)
    figures = {name: charts.curves(report_data.records, [name]) for name in names}
    return Section("learning", "Learning", "curves.html", {"figures": figures}) if names else None


def _classes(report_data: ReportData) -> Section:
    confusion, figures = classes.confusion(report_data), classes.class_figures(report_data)
    _, metrics = report_data.classifier.metrics(report_data.sample.scored)
    many = len(confusion.classes) > classes.MOST_NAMED
    values = {
        "confusion": confusion,
        "overview": charts.confusion(confusion) if many else None,
        "errors": confusion.errors()[:_MOST_ERRORS],
        "figures": figures[:_MOST_ROWS],
        "metrics": metrics,
        "worst": (worst := classes.worst_class(figures)),
        "worst_taken_for": classes.commonest_confusion(confusion, worst),
        "cells": list(classes.mistakes_by_cell(report_data)),
        "has_none": len(confusion.classes) > len(figures),
    }
    return Section("classes", "Classes", "classes.html", values)


def _mistakes(report_data: ReportData) -> Section:
    shown, about = classes.mistakes(report_data), "There are none among these examples."
    if wrong := report_data.sample.scored.wrong:
        which = (
            "all the" if wrong == len(shown) else f"the {len(shown)} most confident of {wrong:,}"
        )
        about = (
            f"These are {which} mistakes, with their probabilities. Wrong labels in the data tend "
            "to turn up here."
        )
    if report_data.split == "validation":
        about += " This is the validation split. For the test split, give --data to the report."
    values = {"about": about, "groups": shown, "cells": classes.mistakes_by_cell(report_data)}
    return Section("mistakes", "Mistakes", "mistakes.html", values)


def _poses(report_data: ReportData) -> Section:
    choices = _choices(report_data)
    winners = [decoding.winner_of(report_data, example) for example in choices]
    names, used = report_data.model.classes, sorted({label for label, _ in winners})
    examples = [
        {"name": names[label], "slot": used.index(label), "pose": numbers(pose)}
        for label, pose in winners
    ]
    data = {
        "decoder": decoder.portable(decoding.decoder_of(report_data), used),
        "examples": examples,
        "reach": decoding.reach_of(report_data),
    }
    return Section("poses", "Poses", "poses.html", {"choices": [*choices.values()], "data": data})


def _routing(report_data: ReportData) -> Section | None:
    if report_data.has("masks") or not trace(report_data.model, report_data.input(0)):
        return None
    choices, examples, size = _choices(report_data), list[dict[str, Any]](), 0
    for example in choices:
        layers, tree = routes.explain(report_data, example)
        steps = report_data.input(example).shape[-1 if report_data.model.input.frame else 1]
        entry = {"layers": list(map(_layer, layers)), "tree": tree and _node(tree), "steps": steps}
        examples.append(entry)
        size += len(json.dumps(entry))
        if size >= _ROUTING_BYTES:
            break
    values = {"choices": [*choices.values()][: len(examples)], "data": examples}
    return Section("routing", "Routing", "routing.html", values)


def _layer(layer: routes.Routes) -> dict[str, Any]:
    parents = [each._asdict() | {"shares": numbers(each.shares, 2)} for each in layer.parents]
    return layer._asdict() | {"parents": parents, "reach": layer.reach}


def _node(node: routes.Node) -> dict[str, Any]:
    return node._asdict() | {"children": list(map(_node, node.children))}


def _capsules(report_data: ReportData) -> Section:
    inputs = report_data.inputs(_ENTROPY_EXAMPLES)
    entropy = coupling_entropy(report_data.model, inputs)
    values = {
        "entropy": {activity.title_of(name): shares for name, shares in entropy.items()},
        "entropy_examples": len(inputs),
        "layers": [(each, charts.activations([each])) for each in activity.activity(report_data)],
        "examples": len(report_data.sample.examples),
        "dead_below": activity.DEAD_BELOW,
    }
    return Section("capsules", "Capsules", "capsules.html", values)


def _parts(report_data: ReportData) -> Section:
    choices = [*_choices(report_data).values()]
    drawing = parts.drawing(report_data, len(choices))
    data = {
        **{name: numbers(each) for name, each in drawing.scene._asdict().items()},
        "background": {name: numbers(each) for name, each in drawing.background._asdict().items()},
        "mixing": drawing.mixing,
        "size": drawing.images.shape[2:],
        "owners": None if drawing.owners is None else drawing.owners.tolist(),
    }
    return Section("parts", "Part by part", "parts.html", {"choices": choices, "data": data})


def _objects(report_data: ReportData) -> Section | None:
    if (owners := report_data.model(report_data.inputs(_CHOICES)).owners) is None:
        return None
    about = "Parts have their own colour, and then that of their object. Twelve colours take turns."
    if (owners == owners[:, :1]).all():
        about += " Here, one object claims a whole image."
    values = {"about": about, "groups": parts.objects(report_data)}
    return Section("objects", "Objects", "gallery.html", values)


_reconstructions = _gallery("decoder", "Reconstructions", decoding.reconstructions)

# In the page's order: what makes each section, and the material that it needs.
_SECTIONS: dict[str, tuple[Maker, list[Need]]] = {
    "copies": (copies, []),
    "learning": (_curves, []),
    "found": (found_objects.section, ["scores"]),
    "scenes": (scene_view.section, ["examples"]),
    "masks": (outlines.section, ["scores"]),
    "classes": (_classes, ["labels"]),
    "probabilities": (probabilities, ["scores"]),
    "predictions": (predictions, ["scores"]),
    "recordings": (recordings.section, ["examples"]),
    "largest_errors": (largest_errors, ["examples"]),
    "mistakes": (_mistakes, ["examples", "labels"]),
    "evidence": (evidence, ["examples"]),
    "decoder": (_reconstructions, ["examples", "decoder"]),
    "poses": (_poses, ["examples", "decoder"]),
    "routing": (_routing, ["examples", "routing"]),
    "capsules": (_capsules, ["scores", "routing"]),
    "templates": (_gallery("templates", "Templates", parts.templates), []),
    "parts": (_parts, ["examples"]),
    "objects": (_objects, ["examples"]),
    "points": (_gallery("objects", "Objects", parts.objects), ["examples"]),
    "clusters": (_gallery("clusters", "Clusters", parts.clusters), ["examples", "clusters"]),
    "inference": (_gallery("inference", "Fast and slow", parts.fast_and_slow), ["examples"]),
    "prior": (_gallery("prior", "Prior samples", parts.prior_samples), []),
}
_OF_EVERY_MODEL = ("copies", "learning", "decoder", "poses", "routing", "capsules")
