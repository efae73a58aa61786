"""Finding objects: learned from crops, which are scored as classes, or from annotated scenes."""

import statistics
from typing import Any, cast

import torch
from torch import Tensor

from capskit.core.errors import CapskitError, first_few
from capskit.data.examples import Examples
from capskit.data.objects.found import Found
from capskit.objectives import matching
from capskit.objectives.base import Metrics, Objective, ScoreTraining, Warn
from capskit.objectives.classes import Classes
from capskit.objectives.scored import Scored


class ObjectsInCrops(Classes):
    """One class is enough, since there is always the background to tell it from."""

    @classmethod
    def class_names(cls, training: Examples, clusters: int | None, most: int) -> tuple[str, ...]:
        Objective.class_names(training, clusters, most)
        return training.classes


class ObjectsInScenes(Objective):
    supervised, description = True, "with objects of {count} classes ({names})"

    @classmethod
    def class_names(cls, training: Examples, clusters: int | None, most: int) -> tuple[str, ...]:
        super().class_names(training, clusters, most)
        return training.classes

    def encode(self, examples: Examples, split: str, warn: Warn) -> Examples:
        classes = self.task.classes
        if unknown := [repr(name) for name in examples.classes if name not in classes]:
            known = first_few(map(repr, classes))
            problem = f"has labels that the model lacks: {first_few(unknown)}. It knows {known}"
            if len(unknown) == len(examples.classes):
                numbered = all(map(str.isdigit, examples.classes))
                advice = " For YOLO, give the folder that has the data.yaml." if numbered else ""
                raise CapskitError(
                    f"The data to score only {problem}. Give data with those labels.{advice}"
                )
            warn(f"The data to score ({split}) {problem}. Those objects are left out.")
        return examples.relabelled(classes)

    def answer(self, scores: Tensor) -> dict[str, Any]:
        present = (scores >= self._threshold).tolist()
        return {
            "label": [name for name, found in zip(self.task.classes, present, strict=True) if found]
        }

    def metrics(self, scored: Scored, training: ScoreTraining) -> tuple[float | None, Metrics]:
        """`count_error` is the mean over scenes of how far the count of all objects is off."""
        pairs = self._pairs(scored)
        by_class = self._average_precisions(pairs, self._hits_by_centre(pairs))
        errors = [
            abs(int((found.score >= self._threshold).sum()) - len(marks)) for found, marks in pairs
        ]
        metrics = {
            "mean_ap": _mean(by_class),
            "ap": by_class,
            "count_error": statistics.fmean(errors),
        }
        if all(marks[:, 3:].all() for _, marks in pairs):
            hits = [matching.by_overlap(*pair) >= 0 for pair in pairs]
            metrics["ap50"] = _mean(self._average_precisions(pairs, hits))
        return None, metrics

    def figures(self, scored: Scored) -> dict[str, float | None]:
        pairs = self._pairs(scored)
        return {"mean_ap": _mean(self._average_precisions(pairs, self._hits_by_centre(pairs)))}

    def right(self, scored: Scored) -> Tensor:
        """Bool, for every marked object: whether it is among the k best of a scene with k marks."""
        pairs = [(found.take(slice(len(marks))), marks) for found, marks in self._pairs(scored)]
        return torch.cat(
            [
                torch.isin(torch.arange(len(marks)), matching.by_centre(found, marks, self._sizes))
                for found, marks in pairs
            ]
        )

    def strata(self, scored: Scored, examples: Examples) -> Tensor:
        return examples.strata()

    @property
    def _threshold(self) -> float:
        return float(cast(Tensor, self.model.threshold))

    @property
    def _sizes(self) -> tuple[float, ...]:
        return cast(Any, self.model).sizes.usual_sizes

    def _pairs(self, scored: Scored) -> list[tuple[Found, Tensor]]:
        """For each scene, what was found, and its marks of known classes."""
        marks = (each[each[:, 0] >= 0] for each in scored.labels)
        return list(zip(scored.objects, marks, strict=True))

    def _hits_by_centre(self, pairs: list[tuple[Found, Tensor]]) -> list[Tensor]:
        return [matching.by_centre(*pair, self._sizes) >= 0 for pair in pairs]

    def _average_precisions(
        self, pairs: list[tuple[Found, Tensor]], hits: list[Tensor]
    ) -> dict[str, float | None]:
        """By class; None for one that has no marks."""
        found, all_hits = Found.joined([each for each, _ in pairs]), torch.cat(hits)
        labels = torch.cat([marks[:, 0] for _, marks in pairs]).long()
        by_class: dict[str, float | None] = dict.fromkeys(self.task.classes)
        for label, count in zip(*labels.unique(return_counts=True), strict=True):
            own = found.label == label
            precision = matching.average_precision(found.score[own], all_hits[own], int(count))
            by_class[self.task.classes[label]] = precision
        return by_class


def _mean(by_class: dict[str, float | None]) -> float | None:
    known = [each for each in by_class.values() if each is not None]
    return statistics.fmean(known) if known else None
