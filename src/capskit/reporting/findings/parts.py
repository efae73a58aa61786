"""What the autoencoders have found: templates, parts, objects and clusters."""

import collections
from typing import cast

import torch

from capskit.core.errors import CapskitError
from capskit.data.examples import UNKNOWN
from capskit.inputs.tiles import Gallery, Group, Tile, colours_of, grid_tile
from capskit.models.autoencoders.base import Drawing, GenerativeModel, PartModel
from capskit.reporting.report_data import ReportData

_MOST_CLUSTERS, _PER_CLUSTER = 40, 6


def drawing(report_data: ReportData, count: int) -> Drawing:
    return _with_templates(report_data).drawing(report_data.inputs(count))


def templates(report_data: ReportData) -> Gallery:
    pictures = _with_templates(report_data).template_pictures()
    pictures = pictures / pictures.amax((1, 2, 3), keepdim=True).clamp_min(1e-6)
    return [Group("", [grid_tile(each, f"part {index}")]) for index, each in enumerate(pictures)]


def part_by_part(report_data: ReportData, count: int = 6, threshold: float = 0.5) -> Gallery:
    """Each image, and its present parts added one by one, the most present first."""
    found, gallery = drawing(report_data, count), Gallery()
    presence = found.scene.presence
    ranks = presence.argsort(dim=1, descending=True, stable=True).argsort(1)
    counts, tints = (presence >= threshold).sum(1), torch.arange(ranks.shape[1]).expand_as(ranks)
    stages = [found.draw(ranks <= last, colours_of(tints)) for last in range(int(counts.max()))]
    for at, image in enumerate(found.images):
        tiles = [grid_tile(each[at], str(n + 1)) for n, each in enumerate(stages[: counts[at]])]
        gallery.append(Group("", [grid_tile(image, "input"), *tiles]))
    return gallery


def objects(report_data: ReportData, count: int = 12) -> Gallery:
    """Parts, or points, in the colour of the object that claims each."""
    if report_data.has("points"):
        x = report_data.inputs(count)
        owned = torch.cat([x[..., :2], report_data.model(x).owners[..., None]], 2)
        scenes = zip(owned, x[..., 2] > 0, strict=True)
        return [Group("", [Tile("points", points[present])]) for points, present in scenes]
    found = drawing(report_data, count)
    if found.owners is None:
        raise CapskitError("This model has parts, but no objects.")
    parts = torch.arange(found.owners.shape[1]).expand_as(found.owners)
    views = found.images, *(found.draw(tints=colours_of(each)) for each in (parts, found.owners))
    captions = "input", "by part", "by object"
    return [Group("", list(map(grid_tile, each, captions))) for each in zip(*views, strict=True)]


def has_clusters(report_data: ReportData) -> bool:
    return report_data.has("clusters") and not report_data.model.unfinished


def clusters(report_data: ReportData) -> Gallery:
    if not has_clusters(report_data):
        raise CapskitError("This needs a finished run of a model that finds clusters.")
    sample, gallery = report_data.sample, Gallery()
    found, labels = sample.scored.scores.argmax(1), sample.scored.labels
    for cluster in found[sample.indices].unique()[:_MOST_CLUSTERS].tolist():
        size = int((found == cluster).sum())
        title = f"Cluster {cluster} has {size:,} {'example' if size == 1 else 'examples'}"
        if labels.ndim == 1 and (labels != UNKNOWN).all():
            members = labels[found == cluster].tolist()
            [(label, count)] = collections.Counter(members).most_common(1)
            title += f", {count / len(members):.0%} of class {sample.examples.classes[label]}"
        kept = (found[sample.indices] == cluster).nonzero().flatten()[:_PER_CLUSTER].tolist()
        gallery.append(Group(title, [report_data.tile(example) for example in kept]))
    return gallery


def prior_samples(report_data: ReportData, count: int = 24) -> Gallery:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return [Group("", [grid_tile(each)]) for each in _generative(report_data).sample(count)]


def fast_and_slow(report_data: ReportData, count: int = 8) -> Gallery:
    """The examples that fast inference explains worst, with each way's squared error per pixel."""
    model, x = _generative(report_data), report_data.inputs(len(report_data.sample.examples))
    errors = (model.reconstruct(x, "never") - model.prepare(x)).square().mean((1, 2, 3))
    x = x[errors.argsort(descending=True)[:count]]
    ways = {"fast": model.reconstruct(x, "never"), "slow": model.reconstruct(x, "always")}
    gallery = Gallery()
    for at, image in enumerate(model.prepare(x)):
        tiles = [
            grid_tile(drawn[at], f"{way} {(drawn[at] - image).square().mean():.4f}")
            for way, drawn in ways.items()
        ]
        gallery.append(Group("", [grid_tile(image, "input"), *tiles]))
    return gallery


def _with_templates(report_data: ReportData) -> PartModel:
    if not report_data.has("templates"):
        raise CapskitError("This model has no templates.")
    return cast(PartModel, report_data.model)


def _generative(report_data: ReportData) -> GenerativeModel:
    if not report_data.has("prior"):
        raise CapskitError("This model has no prior, and no slow inference.")
    return cast(GenerativeModel, report_data.model)
