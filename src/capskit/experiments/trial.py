"""What a user asks of an experiment, and the runs that it makes of that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capskit.data.examples import Examples, Splits, split_to_score
from capskit.models.base import Model
from capskit.runs.budget import Budget
from capskit.runs.devices import choose_device
from capskit.runs.evaluate import admit
from capskit.runs.scoring import Scored, score
from capskit.runs.storage import folder
from capskit.runs.storage.checkpoint import Checkpoint
from capskit.runs.storage.state import RunState
from capskit.runs.train import train
from capskit.runs.training.loop import Progress
from capskit.runs.training.splits import training_and_validation

_NARROW_STEM = {"channels": (8, 8), "strides": (2, 2)}
_NARROW_CAPSULES = {"primary_types": 2, "decoder_hidden": (16,)}
_NARROW_MATRIX: dict[str, object] = {"channels": 4, "primary_types": 2, "conv_types": (3,)}
_QUICK: dict[str, dict[str, object]] = {
    "capsnet": {**_NARROW_CAPSULES, "channels": 8},
    "cnn": {**_NARROW_STEM, "hidden": 16},
    "compact": {**_NARROW_STEM, **_NARROW_CAPSULES},
    "matrix": _NARROW_MATRIX,
    "matrix-small": _NARROW_MATRIX,
    "paper-cnn": {"channels": (4,), "hidden": (16,)},
    "scae": {**_NARROW_STEM, "parts": 3, "objects": 4, "object_hidden": (8,), "code_width": 4},
    "parts": {**_NARROW_STEM, "parts": 3, "slow_steps": 5, "teach_steps": 2},
}


@dataclass(frozen=True)
class Trial:
    source: str
    splits: Splits
    out: Path  # holds a folder for each run
    budget: Budget  # of each run
    seed: int
    device: str
    progress: Callable[[Progress], None] | None
    quick: bool = False  # with tiny models
    size: tuple[int, ...] | None = None
    test: Examples | None = None  # the user's, for a recipe that takes it

    def train(self, run: str, model: str, settings: Mapping[str, object]) -> dict[str, Any]:
        """Trains, or finishes, the run of that name. Gives what `train` gives, with `run`."""
        result = train(
            self.splits,
            model=model,
            out=self.out / run,
            epochs=self.budget.epochs,
            minutes=self.budget.minutes,
            size=self.size,
            set={**settings, **(_QUICK.get(model, {}) if self.quick else {})},
            seed=self.seed,
            device=self.device,
            resume=(self.out / run / folder.RESUME).is_file(),
            progress=self.progress,
        )
        return {**result, "run": str(self.out / run)}

    def seeds(self, count: int) -> list[int]:
        return [(self.seed + index) % 2**32 for index in range(count)]

    def load(self, run: str | Path) -> Checkpoint:
        """A run's, or a file's below `out`, on the device."""
        checkpoint = Checkpoint.read(self.out / run)
        checkpoint.model.to(choose_device(self.device))
        return checkpoint

    def score(self, run: str | Path, examples: Examples) -> Scored:
        checkpoint = self.load(run)
        return score(checkpoint.model, admit(checkpoint, examples, "test"))

    def cost(self, run: str) -> dict[str, float]:
        state = RunState.read(self.out / run)
        return {
            "parameters": sum(each.numel() for each in state.checkpoint.model.parameters()),
            "epochs": state.position.metrics[-1]["epoch"],
            "seconds": round(state.position.seconds, 1),
        }

    def held_out(self, run: str) -> tuple[Model, Examples]:
        """A finished run's model, and examples for it that it was not trained on."""
        checkpoint, (split, examples) = self.load(run), split_to_score(self.splits)
        if split == "all":
            recipe, kind = RunState.read(self.out / run).recipe, type(checkpoint.model)
            examples = training_and_validation(kind, self.splits, recipe, self.seed)[1]
        return checkpoint.model, admit(checkpoint, examples, split)


@dataclass(frozen=True)
class Experiment:
    """A named recipe. `published` has the paper's figures, with their `data` and `source`."""

    run: Callable[[Trial], dict[str, Any]]
    data: str
    budget: Budget
    published: Mapping[str, Any]
    departures: str
    takes_test: bool = False
    full: "Experiment | None" = None  # at the length of the paper
