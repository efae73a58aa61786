"""Finding objects: learned from crops, which are scored as classes, or from annotated scenes."""

import dataclasses
import functools
import logging
import statistics
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, cast

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.query import Query
from capskit.core.task import Augmentation, Task
from capskit.data import order
from capskit.data.examples import Examples, Splits
from capskit.data.objects.drawing import drawn
from capskit.data.objects.found import Found
from capskit.data.objects.sizes import ObjectSizes
from capskit.data.objects.windows import cut_windows
from capskit.data.readers.reading import Reading
from capskit.data.scenes import NO_MARK, Scenes
from capskit.inputs.base import Input, Origin
from capskit.objectives import matching, novelty
from capskit.objectives.base import NO_CLUSTERS, NO_FOLDS, Forward, Names, Warn, Wishes
from capskit.objectives.classes import Classes
from capskit.objectives.scored import Evaluation, Metrics, Sample, Score, Scored
from capskit.objectives.supervised import Supervised, few_of_each_label

if TYPE_CHECKING:
    from capskit.models.base import Output
    from capskit.models.geometric.detector import Detector

log = logging.getLogger(__name__)

_ONE_CLASS = "object"
_MOST_IN_COCO = 100  # objects of one class in one scene
_FEWEST_SCENES, _FEWEST_CROPS = 5, 10  # with fewer, in all and for each class, none are held out
_MOST_SCORED, _MOST_CONTESTED = 240, 1200  # crops that are pasted into scenes to be found
_KEPT_SCENES, _KEPT_VALUES = 3, 2**22
_USE_DETECT = "The objects in an image, with their poses and parts, are for detect"
Pairs = list[tuple[Found, Tensor]]  # for each scene, what was found and its marks
ByClass = dict[str, float | None]


class _Objects(Supervised):
    model: "Detector"

    marks = "always"
    refuses: ClassVar[Mapping[str, str]] = {
        **NO_CLUSTERS,
        **dict.fromkeys(("crop", "standardise", "overlay"), "This model learns from whole images"),
        "parts": _USE_DETECT,
    }
    most_validations, validation_share = 3, 0.03  # a search takes far longer than a step

    def handed_down(self, new: Input) -> Input:
        """A detector's weights fit crops or scenes of any size."""
        return dataclasses.replace(new, shape=(self.task.input_shape[0], *new.shape[1:]))

    def reading_for_heir(self, reading: Reading) -> Reading:
        return reading

    def spoiling_changes(self, training: Examples, limits: Augmentation, among: Names) -> Names:
        """All of them: the model makes scenes of its own, in which it must know every pose."""
        return among

    def adjust(self, prepared: Examples) -> None:
        self.model.calibrate(prepared)

    def detections(
        self, inputs: Iterable[object], reading: Reading, query: Query
    ) -> Iterator[tuple[str, list[dict[str, Any]], Callable[[], Any]]]:
        fitted, classes = self.model.input, self.task.classes
        for name, picture in fitted.pictures(inputs, reading):
            objects = self.model.objects_in(picture, query)
            draw = functools.partial(drawn, picture, objects, classes, fitted.value_range)
            yield name, objects, draw


class ObjectsInCrops(_Objects, Classes):
    """One class is enough, since there is always the background to tell it from."""

    name = "objects"
    report_sections = ("found", "scenes", "classes", "probabilities", "mistakes")
    scores_training = False  # it names its own crops rightly long before it can find them

    @classmethod
    def usable(cls, splits: Splits) -> Splits:
        if splits["train"].multi_label:
            raise CapskitError("This model learns from crops with one label each, not several.")
        if splits["train"].classes:
            return super().usable(splits)
        log.info("The images have no labels, and are taken as crops of one class, %r.", _ONE_CLASS)
        return {
            name: each.labelled(torch.zeros_like(each.labels), [_ONE_CLASS])
            for name, each in splits.items()
        }

    @classmethod
    def hold_out(cls, examples: Examples, share: float, most: int, seed: int) -> Splits:
        if len(examples) < _FEWEST_CROPS * len(examples.classes):
            return {"train": examples}
        return super().hold_out(examples, share, most, seed)

    @classmethod
    def task_for(cls, fitted: Input, splits: Splits, wishes: Wishes) -> Task:
        sizes = dataclasses.asdict(ObjectSizes.of_crops(splits["train"]))
        return Task(fitted.shape, splits["train"].classes, cls.name, measured=sizes)

    def details_of(self, output: "Output") -> tuple[Tensor | None, Tensor | None]:
        """These poses say nothing of an input's look."""
        return novelty.features_of(output.scores, None), None

    def further_metrics(self, split: str, prepared: Examples, score: Score) -> Metrics:
        """`scenes` has the figures of a search in scenes that are made from held-out crops."""
        metrics: Metrics = {"threshold": self.model.least_score}
        if split == "training" or not (prepared.labels >= 0).any():
            return metrics
        scenes = self.model.test_scenes(prepared, _MOST_SCORED)
        figures = ObjectsInScenes(self.task, self.model).metrics(score(scenes))[1]
        figures.pop("ap50")  # the marks of made scenes are not boxes
        return metrics | {"scenes": {"examples": len(scenes), **figures}}

    def contest(self, prepared: Examples, score: Score) -> tuple[Tensor, dict[str, float]]:
        scenes = self.model.test_scenes(prepared, _MOST_CONTESTED)
        return ObjectsInScenes(self.task, self.model).contest(scenes, score)


class ObjectsInScenes(_Objects):
    name, description = "scenes", "with objects of {count} classes ({names})"
    refuses: ClassVar[Mapping[str, str]] = {
        **_Objects.refuses,
        **NO_FOLDS,
        **dict.fromkeys(("probabilities", "novelty", "explain"), "This model learned from scenes"),
        "balance": "The classes in scenes are always balanced",
        "backgrounds": "Pictures without objects belong among the annotated scenes, with no marks",
        "poses": _USE_DETECT,
        "export": "This model learned from scenes, and answers by a search over sizes and tiles",
    }
    report_sections, fewest_validated = ("found", "scenes"), 16
    effect_of_unknown_labels = "Those objects count as missed"

    @classmethod
    def hold_out(cls, examples: Examples, share: float, most: int, seed: int) -> Splits:
        if len(examples) < _FEWEST_SCENES:
            return {"train": examples}
        stratified = len(examples.strata().unique()) < len(examples)
        training, validation = order.hold_out(examples, share, most, seed, stratified)
        return {"train": training, "validation": validation}

    @classmethod
    def few_of_each(cls, training: Examples, shots: int, seed: int) -> Examples:
        """So many objects of each class, with the others left unmarked."""
        chosen = few_of_each_label(training.labels[..., 0], len(training.classes), shots, seed)
        marks = training.labels.where(chosen[..., None], NO_MARK)
        return dataclasses.replace(training, labels=marks).take(chosen.any(1).nonzero()[:, 0])

    @classmethod
    def task_for(cls, fitted: Input, splits: Splits, wishes: Wishes) -> Task:
        scenes, point_size = cast(Scenes, splits["train"]), max(wishes.size or [0])
        sizes = dataclasses.asdict(ObjectSizes.of_scenes(scenes, point_size))
        return Task(fitted.shape, scenes.classes, cls.name, measured=sizes)

    def to_train_on(self, training: Examples, seed: int) -> Examples:
        sizes, converted = self.model.sizes.usual_sizes, self.model.input.pixels
        return cut_windows(cast(Scenes, training), sizes, converted, seed)

    def figures(self, scored: Scored) -> dict[str, float | None]:
        return {"accuracy": None, "mean_ap": self.metrics(scored)[1]["mean_ap"]}

    @property
    def batch_size(self) -> int:
        return 1

    def encode(self, examples: Examples, split: str, warn: Warn) -> Examples:
        return examples.relabelled(self.with_unknown_labels(examples, split, warn))

    def remedy(self, examples: Examples) -> str:
        numbered = all(map(str.isdigit, examples.classes))
        advice = " For YOLO, give the folder that has the data.yaml." if numbered else ""
        return super().remedy(examples) + advice

    def score_batch(self, batch: Examples, forward: Forward) -> Scored:
        scene = cast(Scenes, batch)
        found = self.model.search(scene.picture(0), scene.made)
        classes = self.task.classes
        scores = found.best_scores(len(classes))[None]
        regions = scene.crowds_in(0)
        crowds = [(classes.index(name), *box) for name, *box in regions if name in classes]
        excused = matching.in_crowds(found, torch.tensor(crowds).view(-1, 5))
        scored = Scored(scores, scores.argmax(1), batch.labels, classes=batch.classes)
        return scored._replace(objects=(found,), in_crowds=(excused,))

    def metrics(self, scored: Scored, training: Sample | None = None) -> Evaluation:
        """`count_error` is the mean over scenes of how far the count of all objects is off."""
        pairs, threshold = _pairs(scored), self.model.least_score
        hits = [matching.by_centre(*pair, self.model.sizes.usual_sizes) >= 0 for pair in pairs]
        by_class = _average_precisions(scored, hits)
        errors = [abs(int((found.score >= threshold).sum()) - len(marks)) for found, marks in pairs]
        count_error = statistics.fmean(errors)
        metrics = {"mean_ap": _mean(by_class), "ap": by_class, "count_error": count_error}
        metrics |= _at_threshold(scored, hits, threshold)
        if all(marks[:, 3:].all() for _, marks in pairs):
            hits = [matching.by_overlap(*pair) >= 0 for pair in pairs]
            metrics["ap50"] = _mean(_average_precisions(scored, hits, as_coco=True))
        return None, metrics

    def reported(self, found: Found, marks: Tensor) -> tuple[Found, Tensor]:
        """Those of a scene's objects that reach the threshold, and each one's mark or -1."""
        found = found.take(found.score >= self.model.least_score)
        return found, matching.by_centre(found, marks, self.model.sizes.usual_sizes)

    def kept_figures(self, scored: Scored) -> Metrics:
        """By class: the average precision, and how many objects are marked, found and false."""
        if not scored.objects:
            return {}
        counts, threshold = torch.zeros(len(scored.classes), 3).long(), self.model.least_score
        for (everything, marks), excused in zip(_pairs(scored), scored.in_crowds, strict=True):
            found, matches = self.reported(everything, marks)
            is_false = (matches < 0) & ~excused[everything.score >= threshold]
            labels = marks[:, 0].long(), found.label[matches >= 0], found.label[is_false]
            counts += torch.stack([each.bincount(minlength=len(counts)) for each in labels], 1)
        precisions = self.metrics(scored)[1]["ap"]
        return {
            name: [precisions[name], *row]
            for name, row in zip(scored.classes, counts.tolist(), strict=True)
        }

    def right(self, scored: Scored) -> Tensor:
        """Bool, for every marked object: whether it is among the k best of a scene with k marks."""
        right = []
        for found, marks in _pairs(scored):
            best = found.take(slice(len(marks)))
            matches = matching.by_centre(best, marks, self.model.sizes.usual_sizes)
            right.append(torch.isin(torch.arange(len(marks)), matches))
        return torch.cat(right)

    def contest(self, prepared: Examples, score: Score) -> tuple[Tensor, dict[str, float]]:
        metrics = self.metrics(scored := score(prepared))[1]
        if metrics["mean_ap"] is None:
            raise CapskitError("The test scenes have no marked objects.")
        return self.right(scored), {name: metrics[name] for name in ("mean_ap", "count_error")}

    def outputs(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading
    ) -> Iterator[tuple[list[Origin], Tensor, "Output"]]:
        for name, picture in self.model.input.pictures(inputs, reading):
            yield [Origin(name)], picture[None], self.model.classes_in(picture)

    def answer(self, scores: Tensor) -> dict[str, Any]:
        present = (scores >= self.model.least_score).nonzero()[:, 0].tolist()
        return {"label": [self.task.classes[at] for at in present]}

    def worth_keeping(self, scored: Scored, examples: Examples) -> Tensor:
        count = min(_KEPT_SCENES, max(1, _KEPT_VALUES // next(examples.originals()).numel()))
        return order.in_turn(examples.strata())[:count]


def _pairs(scored: Scored) -> Pairs:
    marks = (each[each[:, 0] != NO_MARK] for each in scored.labels)
    return list(zip(scored.objects, marks, strict=True))


def _counted(scored: Scored, hits: Tensor) -> Tensor:
    """Bool, for all that was found: a miss in a crowd of unmarked objects does not count."""
    return hits | ~torch.cat(scored.in_crowds) if scored.in_crowds else torch.ones_like(hits)


def _at_threshold(scored: Scored, hits: list[Tensor], threshold: float) -> Metrics:
    """Of all classes together. A share of nothing is None."""
    all_hits, marked = torch.cat(hits), sum(len(marks) for _, marks in _pairs(scored))
    reported = (Found.joined(scored.objects).score >= threshold) & _counted(scored, all_hits)
    right = int((all_hits & reported).sum())
    return {
        "threshold": threshold,
        "precision": right / int(reported.sum()) if reported.any() else None,
        "recall": right / marked if marked else None,
    }


def _average_precisions(scored: Scored, hits: list[Tensor], as_coco: bool = False) -> ByClass:
    """By class; None for one that has no marks."""
    found, all_hits = Found.joined(scored.objects), torch.cat(hits)
    counted = _counted(scored, all_hits)
    if as_coco:
        ranks = torch.cat([order.ranks_within(each.label) for each in scored.objects])
        counted &= ranks < _MOST_IN_COCO
    labels = torch.cat([marks[:, 0] for _, marks in _pairs(scored)]).long()
    by_class: ByClass = dict.fromkeys(scored.classes)
    for label, count in zip(*labels.unique(return_counts=True), strict=True):
        own = counted & (found.label == label)
        precision = matching.average_precision(found.score[own], all_hits[own], int(count), as_coco)
        by_class[scored.classes[label]] = precision
    return by_class


def _mean(by_class: ByClass) -> float | None:
    known = [each for each in by_class.values() if each is not None]
    return statistics.fmean(known) if known else None
