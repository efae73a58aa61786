"""A run in progress, and `resume.safetensors`, the one file that it can go on from."""

import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Self

from torch import Tensor

from capskit.core import settings
from capskit.core.errors import CapskitError
from capskit.models.recipe import Recipe
from capskit.runs.budget import Budget
from capskit.runs.storage import files, folder
from capskit.runs.storage.checkpoint import Checkpoint


@dataclass
class Position:
    """How far a run has come."""

    step: int = 0
    stage: int = 0
    stage_start: int = 0  # the step at which that stage began
    seconds: float = 0.0
    progress: float = 0.0
    finished: bool = False
    validated_step: int = 0
    validation_size: int | None = None  # fixed by the first validation
    validation_seconds: float | None = None
    best_accuracy: float = -1.0
    recent_losses: list[float] = field(default_factory=list)  # not yet in the metrics
    metrics: list[dict[str, Any]] = field(default_factory=list)


class Outline(NamedTuple):
    """What a saved state tells without its weights being read."""

    model: str
    reading: dict[str, Any]
    position: Position


@dataclass
class RunState:
    checkpoint: Checkpoint  # its model has the current weights
    recipe: Recipe
    budget: Budget
    seed: int
    data_digest: str
    reading: dict[str, Any]  # the options by which the data was read
    position: Position = field(default_factory=Position)
    optimiser: dict[int, dict[str, Tensor]] = field(default_factory=dict)  # by parameter
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights that validated best

    def write(self, run: Path) -> None:
        """The resume state first: the model file can be made again from it."""
        tensors = files.with_prefix("current.", self.checkpoint.tensors())
        tensors |= files.with_prefix("best.", self.best)
        for index, moments in self.optimiser.items():
            tensors |= files.with_prefix(f"optimiser.{index}.", moments)
        header = {
            **self.checkpoint.header(),
            "recipe": settings.flatten(self.recipe),
            "budget": dataclasses.asdict(self.budget),
            "seed": self.seed,
            "data_digest": self.data_digest,
            "reading": self.reading,
            "position": dataclasses.asdict(self.position),
        }
        files.write_tensors(run / folder.RESUME, "resume", tensors, header)
        self.checkpoint.write(run / folder.MODEL, self.best)

    @staticmethod
    def outline(run: Path) -> Outline:
        header = files.read_header(path := _saved_in(run), "resume")
        with files.understanding(path):
            return Outline(header["model"], dict(header["reading"]), Position(**header["position"]))

    @classmethod
    def read(cls, run: Path) -> Self:
        tensors, header = files.read_tensors(path := _saved_in(run), "resume")
        with files.understanding(path):
            checkpoint = Checkpoint.restore(files.under_prefix("current.", tensors), header)
            optimiser: dict[int, dict[str, Tensor]] = {}
            for key, tensor in files.under_prefix("optimiser.", tensors).items():
                index, name = key.split(".", 1)
                optimiser.setdefault(int(index), {})[name] = tensor
            return cls(
                checkpoint,
                settings.override(checkpoint.model.recipe, header["recipe"]),
                Budget(**header["budget"]),
                header["seed"],
                header["data_digest"],
                header["reading"],
                Position(**header["position"]),
                optimiser,
                files.under_prefix("best.", tensors),
            )


def _saved_in(run: Path) -> Path:
    if not (path := run / folder.RESUME).is_file():
        raise CapskitError(
            f"There is nothing to resume: {path} is missing. Leave out --resume to start anew, "
            "or give the run's folder as --out."
        )
    return path
