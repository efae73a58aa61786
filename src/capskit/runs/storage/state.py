"""A run in progress, and `resume.safetensors`, the one file that it can go on from."""

import contextlib
import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from capskit.core import settings
from capskit.core.errors import CapskitError, option
from capskit.models.base import Model
from capskit.models.recipe import Recipe
from capskit.runs.budget import Budget
from capskit.runs.storage import checkpoint, files, folder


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
    best_accuracy: float = -1.0  # the objective's selection score, for the best weights
    recent_losses: list[float] = field(default_factory=list)  # not yet in the metrics
    metrics: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class RunState:
    model: Model  # with the current weights
    recipe: Recipe
    budget: Budget
    seed: int
    data_digest: str
    reading: dict[str, Any]  # the options by which the data was read
    position: Position = field(default_factory=Position)
    optimiser: dict[int, dict[str, Tensor]] = field(default_factory=dict)  # by parameter
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights that validated best
    copies_together: bool = False  # in the hold-out. Runs of release 0.1.0 resume without that
    targets: Tensor | None = None  # of each training example, where the current stage made its own

    def write(self, run: Path) -> None:
        """The resume state first: the model file can be made again from it."""
        files.write_tensors(run / folder.RESUME, "resume", *self._contents())
        checkpoint.write(self.model, run / folder.MODEL, self.best)

    @classmethod
    def read(cls, run: Path) -> Self:
        if not (path := run / folder.RESUME).is_file():
            anew = f" and add {option('overwrite', True)}" if folder.holds_run(run) else ""
            raise CapskitError(
                f"There is nothing to resume: {path} is missing. Leave out "
                f"{option('resume', True)}{anew} to start anew, or give the run's folder as "
                f"{option('out')}."
            )
        contents = files.read_tensors(path, "resume")
        with files.parsing(path):
            return cls._restore(*contents)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process builds the model by name, as a plug-in's classes may not pickle."""
        return self._restore, self._contents()

    def _contents(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = files.with_prefix("current.", checkpoint.tensors(self.model))
        tensors |= files.with_prefix("best.", self.best)
        if self.targets is not None:
            tensors["targets"] = self.targets
        for index, moments in self.optimiser.items():
            tensors |= files.with_prefix(f"optimiser.{index}.", moments)
        return tensors, {
            **checkpoint.header(self.model),
            "recipe": settings.flatten(self.recipe),
            "budget": dataclasses.asdict(self.budget),
            "seed": self.seed,
            "data_digest": self.data_digest,
            "reading": self.reading,
            "copies_together": self.copies_together,
            "position": dataclasses.asdict(self.position),
        }

    @classmethod
    def _restore(cls, tensors: dict[str, Tensor], header: dict[str, Any]) -> Self:
        model = checkpoint.restore(files.under_prefix("current.", tensors), header)
        optimiser: dict[int, dict[str, Tensor]] = {}
        for key, tensor in files.under_prefix("optimiser.", tensors).items():
            index, name = key.split(".", 1)
            optimiser.setdefault(int(index), {})[name] = tensor
        return cls(
            model,
            settings.override(model.recipe, header["recipe"]),
            Budget(**header["budget"]),
            header["seed"],
            header["data_digest"],
            header["reading"],
            Position(**header["position"]),
            optimiser,
            files.under_prefix("best.", tensors),
            header.get("copies_together", False),
            tensors.get("targets"),
        )


def is_unfinished(run: Path) -> bool:
    """Whether `run` has a state that was saved before its end."""
    with contextlib.suppress(CapskitError), files.parsing(run):
        return not files.read_tensors(run / folder.RESUME, "resume")[1]["position"]["finished"]
    return False
