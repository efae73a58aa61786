"""What a user asks of an experiment, and the runs that it makes of that."""

import io
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

from matplotlib.figure import Figure

from capskit.data.examples import Examples, Splits, split_to_score
from capskit.data.readers.reading import MarkUse, ReadOptions
from capskit.models.base import Model
from capskit.models.registry import MODELS
from capskit.objectives.scored import Scored
from capskit.runs.budget import Budget
from capskit.runs.devices import choose_device
from capskit.runs.scoring import score
from capskit.runs.storage import checkpoint, files, folder
from capskit.runs.storage.state import RunState
from capskit.runs.training.loop import Progress
from capskit.runs.training.options import Options
from capskit.runs.training.plan import Plan, plan
from capskit.runs.training.single_run import carry_out_below
from capskit.runs.unseen import prepare_for_scoring


@dataclass(frozen=True)
class Trial:
    source: str
    splits: Splits
    out: Path  # holds a folder for each run
    budget: Budget  # of each run
    seed: int
    device: str
    progress: Callable[[Progress], None] | None
    tiny: Mapping[str, Mapping[str, object]] = field(default_factory=dict)  # settings, by model
    size: tuple[int, ...] | None = None
    clusters: int | None = None
    test: Examples | None = None  # the user's, for a recipe that takes it

    def on(self, splits: Splits) -> Self:
        return replace(self, splits=splits)

    def train(self, run: str, model: str, settings: Mapping[str, object]) -> dict[str, Any]:
        """Trains, or finishes, the run of that name. Gives what `train` gives, with `run`."""
        result = carry_out_below(self.plan(run, model, settings))[1]
        return {**result, "run": str(self.out / run)}

    def plan(self, run: str, model: str, settings: Mapping[str, object]) -> Plan:
        settings, device = {**settings, **self.tiny.get(model, {})}, choose_device(self.device)
        reading = ReadOptions(size=self.size)
        options = Options(
            model, settings, self.budget, self.seed, device, reading, progress=self.progress
        )
        options = replace(options, clusters=self.clusters)
        begun = (self.out / run / folder.RESUME).is_file()
        return plan(options, self.splits, self.out / run, begun)

    def seeds(self, count: int) -> list[int]:
        return [(self.seed + index) % 2**32 for index in range(count)]

    def load(self, run: str | Path) -> Model:
        """A run's model, or that of a file below `out`, on the device."""
        return checkpoint.load(self.out / run).to(choose_device(self.device))

    def score(self, run: str | Path, examples: Examples) -> Scored:
        model = self.load(run)
        return score(model, prepare_for_scoring(model, examples, "test"))

    def cost(self, run: str) -> dict[str, float]:
        state = RunState.read(self.out / run)
        return {
            "parameters": sum(each.numel() for each in state.model.parameters()),
            "epochs": state.position.metrics[-1]["epoch"],
            "seconds": round(state.position.seconds, 1),
        }

    def held_out(self, run: str) -> tuple[Model, Examples]:
        """A finished run's model, and examples for it that it was not trained on."""
        model, (split, examples) = self.load(run), split_to_score(self.splits)
        if split == "all":
            examples = self.plan(run, MODELS.name_of(model), {}).splits["validation"]
        return model, prepare_for_scoring(model, examples, split)

    def save(self, figure: Figure, name: str) -> str:
        """Writes a PNG file of that name in `out`, and gives its path."""
        figure.savefig(content := io.BytesIO(), format="png", dpi=130)
        files.write_atomically(self.out / name, content.getvalue())
        return str(self.out / name)


@dataclass(frozen=True)
class Experiment:
    """A named recipe. `published` has the paper's figures, with their `data` and `source`."""

    run: Callable[[Trial], dict[str, Any]]
    data: str | None  # None where the user must give it
    budget: Budget
    published: Mapping[str, Any]
    departures: str
    takes_test: bool = False
    marks: MarkUse = "never"  # whether the data is read as annotated scenes
    full: "Experiment | None" = None  # at the length of the paper
