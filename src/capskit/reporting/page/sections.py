"""What the page says of a run. Each section is a template and its values, or None."""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

from capskit.models.autoencoders.parts import Parts
from capskit.reporting.figures import charts
from capskit.reporting.findings import activity, classes, decoding, parts, routes
from capskit.reporting.findings.couplings import coupling_entropy, routed_layers
from capskit.reporting.findings.tiles import Gallery, Tile, example_tile
from capskit.reporting.page import decoder
from capskit.reporting.page.embedding import numbers
from capskit.reporting.report_data import Evidence

_CHOICES, _WRONG_CHOICES = 14, 4  # examples to pick from
_ENTROPY_EXAMPLES = 16
_ROUTING_BYTES = 1_500_000
_MOST_ROWS, _MOST_ERRORS = 1000, 12


class Section(NamedTuple):
    name: str
    title: str
    template: str
    values: dict[str, Any]


def summary(evidence: Evidence) -> list[tuple[str, str]]:
    """Figures, each with what it is."""
    found, records = [], evidence.records
    if evidence.labelled:
        scored, split = evidence.sample.scored, evidence.split.replace("all", "given")
        right = "right in all labels" if evidence.model.task.several else "right"
        found.append(
            (f"{scored.accuracy:.2%}", f"{right}, of {len(scored.labels):,} {split} examples")
        )
    tests = [each for each in records[-1:] if each["split"] == "test"]
    for test in tests if evidence.split != "test" else []:
        if isinstance(test.get("accuracy"), float):
            found.append((f"{test['accuracy']:.2%}", "right, on the test split"))
    found.append((f"{sum(each.numel() for each in evidence.model.parameters()):,}", "parameters"))
    timed = [each for each in records if {"epoch", "seconds"} <= each.keys()]
    for last in timed[-1:]:
        minutes, seconds = divmod(round(last["seconds"]), 60)
        time = f"{minutes} min " * bool(minutes) + f"{seconds} s"
        found.append(
            (
                f"{round(last['epoch'], 1):g}",
                f"epoch{'s' * (round(last['epoch'], 1) != 1)}, in {time}",
            )
        )
    return found


def all_of(evidence: Evidence) -> list[Section]:
    makers: list[Callable[[Evidence], Section | None]] = [_curves]
    if evidence.found is not None:
        makers += [_classes, _mistakes, _reconstructions, _poses, _routing, _capsules]
    makers += [_templates]
    if evidence.found is not None:
        makers += [_parts, _objects, _clusters, _slow_inference]
    return [section for make in [*makers, _prior] if (section := make(evidence))]


def _gallery(name: str, title: str, about: str, groups: Gallery) -> Section:
    return Section(name, title, "gallery.html", {"about": about, "groups": groups})


def _choices(evidence: Evidence) -> dict[int, Tile]:
    """By example. A mistake's caption goes from its true class to the given one."""
    return {
        at: example_tile(evidence, at, evidence.truth(at) + f" → {evidence.guess(at)}" * wrong)
        for at, wrong in evidence.some(_CHOICES, _WRONG_CHOICES).items()
    }


def _curves(evidence: Evidence) -> Section | None:
    names = charts.curve_names(evidence.records)
    figures = {name: charts.curves(evidence.records, [name]) for name in names}
    return Section("learning", "Learning", "curves.html", {"figures": figures}) if names else None


def _classes(evidence: Evidence) -> Section | None:
    if not evidence.labelled:
        return None
    confusion, figures = classes.confusion(evidence), classes.class_figures(evidence)
    values = {
        "confusion": confusion,
        "overview": charts.confusion(confusion)
        if len(confusion.classes) > classes.MOST_NAMED
        else None,
        "errors": confusion.errors()[:_MOST_ERRORS],
        "figures": figures[:_MOST_ROWS],
        "several": evidence.model.task.several,
    }
    return Section("classes", "Classes", "classes.html", values)


def _mistakes(evidence: Evidence) -> Section | None:
    if not evidence.labelled:
        return None
    about = "There are none among these examples."
    if wrong := evidence.sample.scored.wrong:
        about = f"The most confident of {wrong:,}. Wrong labels in the data tend to turn up here."
    return _gallery("mistakes", "Mistakes", about, classes.mistakes(evidence))


def _reconstructions(evidence: Evidence) -> Section | None:
    if not decoding.has_decoder(evidence):
        return None
    about = (
        "The decoder redraws an input from one class's capsule alone: that of the true class, and "
        "that of the class which the model gave."
    )
    return _gallery("decoder", "Reconstructions", about, decoding.reconstructions(evidence))


def _poses(evidence: Evidence) -> Section | None:
    if not decoding.has_decoder(evidence):
        return None
    choices = _choices(evidence)
    winners = [decoding.winner_of(evidence, example) for example in choices]
    used = sorted({each.label for each in winners})
    examples = [
        {
            "name": evidence.model.classes[each.label],
            "slot": used.index(each.label),
            "pose": numbers(each.pose),
            "reach": each.reach,
        }
        for each in winners
    ]
    data = {"decoder": decoder.portable(decoding.decoder_of(evidence), used), "examples": examples}
    return Section("poses", "Poses", "poses.html", {"choices": [*choices.values()], "data": data})


def _routing(evidence: Evidence) -> Section | None:
    if not routed_layers(evidence.model):
        return None
    choices, examples, size = _choices(evidence), list[dict[str, Any]](), 0
    for example in choices:
        layers, tree = routes.explain(evidence, example)
        examples.append({"layers": list(map(_layer, layers)), "tree": tree and _node(tree)})
        size += len(json.dumps(examples[-1]))
        if size >= _ROUTING_BYTES:
            break
    values = {"choices": [*choices.values()][: len(examples)], "data": examples}
    return Section("routing", "Routing", "routing.html", values)


def _layer(layer: routes.Routes) -> dict[str, Any]:
    parents = [each._asdict() | {"shares": numbers(each.shares, 2)} for each in layer.parents]
    return layer._asdict() | {"parents": parents, "reach": layer.reach}


def _node(node: routes.Node) -> dict[str, Any]:
    return node._asdict() | {"children": list(map(_node, node.children))}


def _capsules(evidence: Evidence) -> Section | None:
    if not routed_layers(evidence.model):
        return None
    inputs = evidence.inputs(_ENTROPY_EXAMPLES)
    entropy = coupling_entropy(evidence.model, inputs)
    values = {
        "entropy": {activity.title_of(name): shares for name, shares in entropy.items()},
        "entropy_examples": len(inputs),
        "layers": [(each, charts.activations([each])) for each in activity.activity(evidence)],
        "examples": len(evidence.sample.examples),
        "dead_below": activity.DEAD_BELOW,
    }
    return Section("capsules", "Capsules", "capsules.html", values)


def _templates(evidence: Evidence) -> Section | None:
    if not parts.has_parts(evidence):
        return None
    about = (
        "Every image is drawn from these, moved, turned and stretched. Each is at full contrast."
    )
    return _gallery("templates", "Templates", about, parts.templates(evidence))


def _parts(evidence: Evidence) -> Section | None:
    if not parts.has_parts(evidence):
        return None
    choices = [*_choices(evidence).values()]
    drawing = parts.drawing(evidence, len(choices))
    data = {
        **{name: numbers(each) for name, each in drawing.scene._asdict().items()},
        "background": {name: numbers(each) for name, each in drawing.background._asdict().items()},
        "mixing": drawing.mixing,
        "size": drawing.images.shape[2:],
        "owners": None if drawing.owners is None else drawing.owners.tolist(),
    }
    return Section("parts", "Part by part", "parts.html", {"choices": choices, "data": data})


def _objects(evidence: Evidence) -> Section | None:
    model = evidence.model
    if model.learns == "classes" or isinstance(model, Parts):
        return None
    about = "Parts have their own colour, and then that of their object. Twelve colours take turns."
    if evidence.sample.examples.kind == "points":
        about = "Each colour is one object capsule, on the points that it claims."
    elif model.config.claims == "whole":
        about += " In this model, one object claims a whole image."
    return _gallery("objects", "Objects", about, parts.objects(evidence))


def _clusters(evidence: Evidence) -> Section | None:
    if evidence.model.learns != "clusters" or evidence.model.unfinished:
        return None
    about = "Found without labels. These are each cluster's first members, and not its best."
    return _gallery("clusters", "Clusters", about, parts.clusters(evidence))


def _slow_inference(evidence: Evidence) -> Section | None:
    if not isinstance(evidence.model, Parts):
        return None
    about = (
        "The examples that one pass of the encoder explains worst, and what gradient descent on "
        "their parts makes of them. The figures are squared errors per pixel."
    )
    return _gallery("inference", "Fast and slow", about, parts.fast_and_slow(evidence))


def _prior(evidence: Evidence) -> Section | None:
    if not isinstance(evidence.model, Parts):
        return None
    about = "The prior places each part on its own, so its samples have parts but no objects."
    return _gallery("prior", "Prior samples", about, parts.prior_samples(evidence))
