"""`validation.safetensors`: a split's scores and a few of its inputs, for the report."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

from torch import Tensor

from capskit.data.examples import Examples
from capskit.models.base import Model
from capskit.objectives.scored import Metrics, Scored
from capskit.runs.storage import files


@dataclass(frozen=True, eq=False)
class ValidationSample:
    split: str  # "training", if the run held nothing out
    scored: Scored  # the whole split
    examples: Examples  # those that the objective found worth keeping
    indices: Tensor  # their places in `scored`
    windows: Sequence[tuple[str, float]] = ()  # if it is of such, each one's recording and start
    figures: Metrics = field(default_factory=dict)  # that the objective keeps of the whole split

    @classmethod
    def of(cls, model: Model, split: str, scored: Scored, examples: Examples) -> Self:
        """`scored` may cover only the first of `examples`."""
        examples = examples.take(slice(len(scored.labels)))
        objective = model.objective_for(examples)
        indices, figures = objective.worth_keeping(scored, examples), objective.kept_figures(scored)
        return cls(
            split, scored, examples.take(indices), indices, examples.places_in_time(), figures
        )

    def write(self, path: Path, model: Model) -> None:
        examples, scored = self.examples, self.scored
        tensors = {"scores": scored.scores, "labels": scored.labels, "indices": self.indices}
        header = {
            "split": self.split,
            "inputs": examples.kind,
            "objective": examples.objective,
            "classes": examples.classes,
            "names": None if examples.names is None else examples.shown_names(self.split),
            "figures": self.figures,
            "windows": self.windows,
        }
        files.write_tensors(path, "validation", tensors | model.input.saved(examples), header)

    @classmethod
    def read(cls, path: Path, model: Model) -> Self:
        tensors, header = files.read_tensors(path, "validation")
        with files.parsing(path):
            scores, labels, indices = (tensors[name] for name in ("scores", "labels", "indices"))
            classes, objective = tuple(header["classes"]), header["objective"]
            examples = Examples(
                tensors["examples"], labels[indices], classes, header["inputs"], objective=objective
            )
            examples = model.input.restored(examples, tensors)
            examples = examples.named(header["names"]) if header["names"] else examples
            scored = model.objective.decided(Scored(scores, scores, labels, classes=classes))
            return cls(
                header["split"],
                scored,
                examples,
                indices,
                header.get("windows", ()),
                header.get("figures", {}),
            )
