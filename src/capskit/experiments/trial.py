"""What a user asks of an experiment, and the runs that it makes of that."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capskit.data.examples import Splits
from capskit.runs import folder
from capskit.runs.budget import Budget
from capskit.runs.loop import Progress
from capskit.runs.train import train


@dataclass(frozen=True)
class Trial:
    source: str
    splits: Splits
    out: Path  # holds a folder for each run
    budget: Budget  # of each run; empty to keep that of a run that is resumed
    default_budget: Budget
    seed: int
    device: str
    resume: bool
    overwrite: bool
    progress: Callable[[Progress], None] | None

    def resumes(self, run: str) -> bool:
        return self.resume and (self.out / run / folder.RESUME).is_file()

    def train(self, run: str, model: str, settings: Mapping[str, object]) -> dict[str, Any]:
        """Trains, or finishes, the run of that name. Gives what `train` gives, with `run`."""
        resume = self.resumes(run)
        budget = self.default_budget if self.budget == Budget() and not resume else self.budget
        result = train(
            self.splits,
            model=model,
            out=self.out / run,
            epochs=budget.epochs,
            minutes=budget.minutes,
            set=settings,
            seed=self.seed,
            device=self.device,
            resume=resume,
            overwrite=self.overwrite,
            progress=self.progress,
        )
        return {**result, "run": str(self.out / run)}


@dataclass(frozen=True)
class Experiment:
    """A named recipe. `published` has the paper's figures, with their `data` and `source`."""

    run: Callable[[Trial], dict[str, Any]]
    data: str
    budget: Budget
    published: Mapping[str, Any]
    departures: str
