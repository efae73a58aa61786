"""What a user asks of an experiment, and the runs that it makes of that."""

import contextlib
import dataclasses
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import Splits, split_to_score
from capskit.data.sources import Source
from capskit.models.base import Model
from capskit.runs import files, folder
from capskit.runs.budget import Budget
from capskit.runs.checkpoint import Checkpoint
from capskit.runs.loop import Progress
from capskit.runs.start import training_and_validation
from capskit.runs.state import RunState
from capskit.runs.train import train

_PLAN = "experiment.json"


@dataclass(frozen=True)
class Trial:
    source: str
    splits: Splits
    out: Path  # holds a folder for each run
    budget: Budget  # of each run
    seed: int
    device: str
    progress: Callable[[Progress], None] | None

    def train(self, run: str, model: str, settings: Mapping[str, object]) -> dict[str, Any]:
        """Trains, or finishes, the run of that name. Gives what `train` gives, with `run`."""
        result = train(
            self.splits,
            model=model,
            out=self.out / run,
            epochs=self.budget.epochs,
            minutes=self.budget.minutes,
            set=settings,
            seed=self.seed,
            device=self.device,
            resume=(self.out / run / folder.RESUME).is_file(),
            progress=self.progress,
        )
        return {**result, "run": str(self.out / run)}

    def held_out(self, run: str) -> tuple[Model, Tensor]:
        """A finished run's model, and inputs for it that it was not trained on."""
        checkpoint, (split, examples) = Checkpoint.read(self.out / run), split_to_score(self.splits)
        if split == "all":
            recipe, kind = RunState.read(self.out / run).recipe, type(checkpoint.model)
            examples = training_and_validation(kind, self.splits, recipe, self.seed)[1]
        return checkpoint.model, checkpoint.preprocessing.conform(examples).batch(slice(None)).x


@dataclass(frozen=True)
class Experiment:
    """A named recipe. `published` has the paper's figures, with their `data` and `source`."""

    run: Callable[[Trial], dict[str, Any]]
    data: str
    budget: Budget
    published: Mapping[str, Any]
    departures: str


@contextlib.contextmanager
def claim(
    out: Source | None, name: str, budget: Budget, default: Budget, seed: int | None, resume: bool
) -> Iterator[tuple[Path, Budget, int]]:
    """An experiment's folder, budget and seed. The folder keeps them for all its runs."""
    # Allowed to overwrite, only so that a run's folder gets the message below.
    with folder.claim(out or None, name, resume, overwrite=not resume) as root:
        path = root / _PLAN
        if resume:
            if not path.is_file():
                raise CapskitError(f"There is nothing to resume in {root}. Leave out --resume.")
            with files.understanding(path):
                plan = json.loads(path.read_text())
                began = plan["name"], Budget(**plan["budget"]), int(plan["seed"])
            if (
                name != began[0]
                or budget not in (Budget(), began[1])
                or seed not in (None, began[2])
            ):
                raise CapskitError(
                    f"{root} began as {began[0]} for {began[1]} with seed {began[2]}, and can only "
                    "be resumed as that."
                )
            yield root, began[1], began[2]
            return
        if any(root.glob(folder.MODEL)) or any(root.glob(f"*/{folder.RESUME}")):
            raise CapskitError(
                f"{root} already holds runs. Add --resume to go on with them, or choose another "
                "--out."
            )
        budget, seed = default if budget == Budget() else budget, seed or 0
        plan = {"name": name, "budget": dataclasses.asdict(budget), "seed": seed}
        files.write_atomically(path, json.dumps(plan).encode())
        try:
            yield root, budget, seed
        finally:
            if not any(root.glob(f"*/{folder.RESUME}")):
                path.unlink()
