"""`validation.safetensors`: a split's scores and a few of its inputs, for the report."""

import dataclasses
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import torch
from torch import Tensor

from capskit.data.examples import Examples
from capskit.data.scenes import Scenes
from capskit.models.base import Model
from capskit.objectives.classes import Classes
from capskit.objectives.scored import Scored
from capskit.runs.storage import files

_MOST, _FEWEST, _SCENES = 64, 8, 3
_VALUES = 2**22  # of large inputs, fewer are kept


@dataclass(frozen=True, eq=False)
class ValidationSample:
    scored: Scored  # the whole split
    examples: Examples  # some of each class in turn, the most confident mistakes, and others
    indices: Tensor  # their places in `scored`

    @classmethod
    def of(cls, model: Model, scored: Scored, examples: Examples) -> Self:
        """`scored` may cover only the first of `examples`."""
        examples = examples.take(slice(len(scored.labels)))
        count = min(_MOST, max(_FEWEST, _VALUES // math.prod(examples.shape)))
        objective = model.objective_for(examples)
        if isinstance(examples, Scenes):
            count = min(_SCENES, max(1, _VALUES // examples.picture(0).numel()))
        all_mistakes = objective.mistakes(scored)
        mistakes = all_mistakes[: count // 4 if examples.classes else 0]
        usual = _in_turn(objective.strata(scored, examples))[: count - len(mistakes)]
        indices = torch.cat([usual, mistakes[~torch.isin(mistakes, usual)]])
        if isinstance(objective, Classes) and examples.classes and scored.labels.ndim == 1:
            further = _of_each_confusion(scored, all_mistakes)[:count]
            indices = torch.cat([indices, further[~torch.isin(further, indices)]])
        return cls(scored, examples.take(indices), indices)

    def write(self, path: Path) -> None:
        examples, scored = self.examples, self.scored
        tensors = {"scores": scored.scores, "labels": scored.labels, "indices": self.indices}
        if isinstance(examples, Scenes):
            tensors |= {
                f"picture.{at}": examples.picture(at).clone() for at in range(len(examples))
            }
        header = {
            "inputs": examples.kind,
            "classes": examples.classes,
            "names": None if examples.names is None else examples.names.tolist(),
        }
        files.write_tensors(path, "validation", {**tensors, "examples": examples.inputs}, header)

    @classmethod
    def read(cls, path: Path, model: Model) -> Self:
        tensors, header = files.read_tensors(path, "validation")
        with files.parsing(path):
            scores, labels, indices = (tensors[name] for name in ("scores", "labels", "indices"))
            examples = Examples(
                tensors["examples"], labels[indices], tuple(header["classes"]), header["inputs"]
            )
            if examples.kind == "scene":
                pictures = [tensors[f"picture.{at}"] for at in range(len(examples))]
                examples = Scenes(**vars(examples), pictures=pictures)
            examples = dataclasses.replace(examples, words=model.preprocessing.vocabulary)
            examples = examples.named(header["names"]) if header["names"] else examples
            return cls(Scored(scores, model.decide(scores), labels, None, {}), examples, indices)


def _of_each_confusion(scored: Scored, mistakes: Tensor) -> Tensor:
    """The mistakes, by turns from each cell of the confusion matrix. The worst class's lead."""
    classes = scored.labels.unique(return_inverse=True)[1]
    recalls = classes.bincount(scored.right.double()) / classes.bincount()
    ranks = recalls.argsort(stable=True).argsort()[classes[mistakes]]
    return mistakes[_in_turn(ranks * scored.scores.shape[1] + scored.guesses[mistakes])]


def _in_turn(groups: Tensor) -> Tensor:
    """Indices: every group's first member, then every group's second, and so on."""
    grouped = groups.argsort(stable=True)
    sizes = groups.unique(return_counts=True)[1]
    ranks = torch.arange(len(groups)) - (sizes.cumsum(0) - sizes).repeat_interleave(sizes)
    return grouped[ranks.argsort(stable=True)]
