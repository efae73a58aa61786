"""What the autoencoders have found: templates, parts, objects and clusters."""

import collections
from typing import Literal, NamedTuple

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import UNKNOWN
from capskit.kernels.rendering.reference import Background, Mixing, Scene
from capskit.models.autoencoders.layers import rendering
from capskit.models.autoencoders.parts import Parts
from capskit.models.autoencoders.scae import Scae
from capskit.reporting.findings.tiles import (
    Gallery,
    Group,
    Tile,
    colours_of,
    example_tile,
    grid_tile,
)
from capskit.reporting.report_data import Evidence

_MOST_CLUSTERS, _PER_CLUSTER = 40, 6


class Drawing(NamedTuple):
    """A batch of images as parts."""

    images: Tensor  # what the parts are to explain
    scene: Scene
    mixing: Mixing | Literal["sum"]
    background: Background
    owners: Tensor | None  # (batch, part)

    def draw(self, shown: Tensor | None = None, tints: Tensor | None = None) -> Tensor:
        """Images, of the parts that bool `shown` `(batch, part)` names.

        `tints` `(batch, part)` gives each a colour of the palette, on black.
        """
        scene, background, channels = self.scene, self.background, self.images.shape[1]
        if shown is not None:
            scene = scene._replace(presence=scene.presence * shown)
        if tints is not None:
            grey = scene.templates[:, :channels].mean(1, keepdim=True).expand(-1, 3, -1, -1)
            scene = scene._replace(
                templates=torch.cat([grey, scene.templates[:, channels:]], 1),
                colours=scene.colours.mean(2, keepdim=True) * colours_of(tints),
            )
            background = background._replace(mean=torch.zeros(3))
        size = self.images.shape[2], self.images.shape[3]
        if self.mixing == "sum":
            return rendering.stack(scene, size).clamp(max=1)
        return rendering.mixture_mean(scene, background, size, self.mixing)


def has_parts(evidence: Evidence) -> bool:
    return isinstance(evidence.model, Scae | Parts)


def drawing(evidence: Evidence, count: int) -> Drawing:
    model, x = _with_templates(evidence), evidence.inputs(count)
    if isinstance(model, Parts):
        black = Background(torch.zeros(x.shape[1]), torch.zeros(()))
        return Drawing(model.prepare(x), model.scene(model.infer(x, "never")), "sum", black, None)
    parts = model.parts(canvas := model.canvas(x))
    (scene, background), owners = model.parts.scene(parts), model.claim(parts)[1].owners
    return Drawing(model.parts.target(canvas), scene, model.config.part.mixing, background, owners)


def templates(evidence: Evidence) -> Gallery:
    model = _with_templates(evidence)
    if isinstance(model, Parts):
        pictures = model.templates
    else:  # a template shows only where its alpha lets it
        alpha = model.parts.alpha
        weight = alpha.exp() if model.config.part.mixing == "everywhere" else alpha.exp().log1p()
        pictures = model.parts.template_logits.sigmoid() * weight
    pictures = pictures / pictures.amax((1, 2, 3), keepdim=True).clamp_min(1e-6)
    return [Group("", [grid_tile(each, str(index))]) for index, each in enumerate(pictures)]


def part_by_part(evidence: Evidence, count: int = 6, threshold: float = 0.5) -> Gallery:
    """Each image, and its present parts added one by one, the most present first."""
    found, gallery = drawing(evidence, count), Gallery()
    presence = found.scene.presence
    ranks = presence.argsort(dim=1, descending=True, stable=True).argsort(1)
    counts, tints = (presence >= threshold).sum(1), torch.arange(ranks.shape[1]).expand_as(ranks)
    stages = [found.draw(ranks <= last, tints) for last in range(int(counts.max()))]
    for at, image in enumerate(found.images):
        tiles = [grid_tile(each[at], str(n + 1)) for n, each in enumerate(stages[: counts[at]])]
        gallery.append(Group("", [grid_tile(image, "input"), *tiles]))
    return gallery


def objects(evidence: Evidence, count: int = 12) -> Gallery:
    """Parts, or points, in the colour of the object that claims each."""
    if evidence.sample.examples.kind == "points":
        x = evidence.inputs(count)
        owned = torch.cat([x[..., :2], evidence.model(x).owners[..., None]], 2)
        scenes = zip(owned, x[..., 2] > 0, strict=True)
        return [Group("", [Tile("points", points[present])]) for points, present in scenes]
    found = drawing(evidence, count)
    if found.owners is None:
        raise CapskitError("This model has parts, but no objects.")
    parts = torch.arange(found.owners.shape[1]).expand_as(found.owners)
    views = found.images, found.draw(tints=parts), found.draw(tints=found.owners)
    captions = "input", "by part", "by object"
    return [Group("", list(map(grid_tile, each, captions))) for each in zip(*views, strict=True)]


def clusters(evidence: Evidence) -> Gallery:
    if evidence.model.learns != "clusters" or evidence.model.unfinished:
        raise CapskitError("This needs a finished run of a model that finds clusters.")
    sample, gallery = evidence.sample, Gallery()
    found, labels = sample.scored.scores.argmax(1), sample.scored.labels
    for cluster in found[sample.indices].unique()[:_MOST_CLUSTERS].tolist():
        title = f"cluster {cluster}, of {int((found == cluster).sum()):,}"
        if labels.ndim == 1 and (labels != UNKNOWN).all():
            members = labels[found == cluster].tolist()
            [(label, count)] = collections.Counter(members).most_common(1)
            title += f": {count / len(members):.0%} {sample.examples.classes[label]}"
        kept = (found[sample.indices] == cluster).nonzero().flatten()[:_PER_CLUSTER].tolist()
        gallery.append(Group(title, [example_tile(evidence, example) for example in kept]))
    return gallery


def prior_samples(evidence: Evidence, count: int = 24) -> Gallery:
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        return [Group("", [grid_tile(each)]) for each in _generative(evidence).sample(count)]


def fast_and_slow(evidence: Evidence, count: int = 8) -> Gallery:
    """The examples that fast inference explains worst, with each way's squared error per pixel."""
    model, x = _generative(evidence), evidence.inputs(len(evidence.sample.examples))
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


def _with_templates(evidence: Evidence) -> Scae | Parts:
    if not isinstance(evidence.model, Scae | Parts):
        raise CapskitError("Only the models scae and parts have templates.")
    return evidence.model


def _generative(evidence: Evidence) -> Parts:
    if not isinstance(evidence.model, Parts):
        raise CapskitError("Only the model parts has a prior, and slow inference.")
    return evidence.model
