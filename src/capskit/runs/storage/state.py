"""A run in progress, and `resume.safetensors`, the one file that it can go on from."""

import contextlib
import dataclasses
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.models.base import Model
from capskit.runs.spec import RunSpec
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
    best_score: float = -1.0  # the objective's selection score, for the best weights
    best_accuracy: float | None = None  # and their accuracy
    recent_losses: list[float] = field(default_factory=list)  # not yet in the metrics
    metrics: list[dict[str, Any]] = field(default_factory=list)


@dataclass
class RunState:
    spec: RunSpec
    model: Model  # with the current weights
    position: Position = field(default_factory=Position)
    optimiser: dict[int, dict[str, Tensor]] = field(default_factory=dict)  # by parameter
    best: dict[str, Tensor] = field(default_factory=dict)  # the weights that validated best
    targets: Tensor | None = None  # of each training example, where the current stage made its own

    def write(self, run: Path) -> None:
        """The resume state first: the model file can be made again from it."""
        files.write_tensors(run / folder.RESUME, "resume", *self._contents())
        checkpoint.write(self.model, run / folder.MODEL, self.best)

    @classmethod
    def read(cls, run: Path) -> Self:
        contents = _contents_of(run)
        with files.parsing(run / folder.RESUME):
            return cls._restore(*contents)

    def __reduce__(self) -> tuple[Any, ...]:
        """Another process builds the model by name, as a plug-in's classes may not pickle."""
        return self._restore, self._contents()

    def _contents(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        tensors = files.with_prefix("current.", checkpoint.tensors(self.model))
        tensors |= files.with_prefix("best.", self.best)
        tensors |= files.with_prefix("rows.", self.spec.rows)
        if self.targets is not None:
            tensors["targets"] = self.targets
        for index, moments in self.optimiser.items():
            tensors |= files.with_prefix(f"optimiser.{index}.", moments)
        return tensors, {**self.spec.as_json(), "position": dataclasses.asdict(self.position)}

    @classmethod
    def _restore(cls, tensors: dict[str, Tensor], header: dict[str, Any]) -> Self:
        model = checkpoint.restore(files.under_prefix("current.", tensors), header)
        optimiser: dict[int, dict[str, Tensor]] = {}
        for key, tensor in files.under_prefix("optimiser.", tensors).items():
            index, name = key.split(".", 1)
            optimiser.setdefault(int(index), {})[name] = tensor
        spec = RunSpec.from_json(header, files.under_prefix("rows.", tensors))
        position, best = Position(**header["position"]), files.under_prefix("best.", tensors)
        return cls(spec, model, position, optimiser, best, tensors.get("targets"))


def read_spec(run: Path) -> RunSpec:
    tensors, header = _contents_of(run)
    with files.parsing(run / folder.RESUME):
        return RunSpec.from_json(header, files.under_prefix("rows.", tensors))


def _contents_of(run: Path) -> tuple[dict[str, Tensor], dict[str, Any]]:
    if not (path := run / folder.RESUME).is_file():
        anew = f" and add {option('overwrite', True)}" if folder.holds_run(run) else ""
        raise CapskitError(
            f"There is nothing to resume: {path} is missing. Leave out {option('resume', True)}"
            f"{anew} to start anew, or give the run's folder as {option('out')}."
        )
    return files.read_tensors(path, "resume")


def is_unfinished(run: Path) -> bool:
    """Whether `run` has a state that was saved before its end."""
    with contextlib.suppress(CapskitError), files.parsing(run):
        return not files.read_tensors(run / folder.RESUME, "resume")[1]["position"]["finished"]
    return False
