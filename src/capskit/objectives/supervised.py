"""What the objectives that learn from labels share."""

import logging
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar

import numpy as np
import torch
from torch import Tensor

from capskit.core.errors import CapskitError, first_few, option
from capskit.core.task import Task
from capskit.data.examples import Examples, Splits
from capskit.inputs.base import Input
from capskit.objectives import novelty
from capskit.objectives.base import NO_BACKGROUNDS, NO_CLUSTERS, Objective, Warn, Wishes
from capskit.objectives.scored import Scored

if TYPE_CHECKING:
    from capskit.models.base import Output

log = logging.getLogger(__name__)


class Supervised(Objective):
    labels = "needed"
    refuses: ClassVar[Mapping[str, str]] = NO_CLUSTERS | NO_BACKGROUNDS
    effect_of_unknown_labels = "Those examples count as wrong"

    @classmethod
    def usable(cls, splits: Splits) -> Splits:
        if not splits["train"].classes:
            raise CapskitError(
                "The data has no training labels. Put images in a folder for each class, list them "
                "with their labels in a CSV file, or add an array or IDX file with `labels` in its "
                f"name; or use a model that needs none: {option('model', 'scae')}."
            )
        for name in (name for name, each in splits.items() if not each.classes):
            log.warning("Skipped the %s split: it has no labels.", name)
        return {name: each for name, each in splits.items() if each.classes}

    @classmethod
    def task_for(cls, fitted: Input, splits: Splits, wishes: Wishes) -> Task:
        classes = splits["train"].classes
        return Task(fitted.shape, classes, cls.name, fitted.words, columns=fitted.columns)

    def details_of(self, output: "Output") -> tuple[Tensor | None, Tensor | None]:
        return novelty.features_of(output.scores, output.pose), None

    def strata(self, scored: Scored, examples: Examples) -> Tensor:
        return examples.strata() if examples.classes else super().strata(scored, examples)

    def with_unknown_labels(self, examples: Examples, split: str, warn: Warn) -> tuple[str, ...]:
        """The model's classes, and then any others that these examples have."""
        classes, own = self.task.classes, set(self.task.classes)
        if unknown := [name for name in examples.classes if name not in own]:
            lacked, known = (first_few(map(repr, each)) for each in (unknown, classes))
            problem = f"has labels that the model lacks: {lacked}. It knows {known}"
            if len(unknown) == len(examples.classes):
                raise CapskitError(f"The data to score only {problem}. {self.remedy(examples)}")
            warn(f"The data to score ({split}) {problem}. {self.effect_of_unknown_labels}.")
        return *classes, *unknown

    def remedy(self, examples: Examples) -> str:
        return "Give data with those labels."


def few_of_each_label(labels: Tensor, classes: int, shots: int, seed: int) -> Tensor:
    """Bool, shaped like `labels`: `shots` random places that have each class."""
    chosen, rng = torch.zeros(labels.numel(), dtype=torch.bool), np.random.default_rng(seed)
    for label in range(classes):
        chosen[rng.permutation(np.flatnonzero(labels.flatten().numpy() == label))[:shots]] = True
    return chosen.view(labels.shape)
