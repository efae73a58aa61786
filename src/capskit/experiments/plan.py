"""`experiment.json`: what an experiment's folder was begun for, so that it resumes as that."""

import contextlib
import dataclasses
import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capskit.core.errors import CapskitError, option
from capskit.data.sources import Source
from capskit.runs import processes
from capskit.runs.budget import Budget
from capskit.runs.storage import files, folder

_FILE = "experiment.json"


@dataclass(frozen=True)
class Plan:
    """As the user asks for it, what is left open is None or an empty budget."""

    name: str
    budget: Budget
    options: Mapping[str, Any]  # JSON values, the seed among them

    @classmethod
    def read(cls, root: Path) -> "Plan":
        if not (path := root / _FILE).is_file():
            raise CapskitError(f"There is nothing to resume: {root} holds no experiment.")
        with files.parsing(path):
            saved = json.loads(path.read_text())
            return cls(saved["name"], Budget(**saved["budget"]), dict(saved["options"]))

    def over(self, other: "Plan") -> "Plan":
        given = {key: value for key, value in self.options.items() if value is not None}
        budget = other.budget if self.budget == Budget() else self.budget
        return Plan(
            self.name, budget, json.loads(json.dumps({**other.options, **given}, default=str))
        )

    def __str__(self) -> str:
        shown = (f"{key} {value}" for key, value in self.options.items() if value or key == "seed")
        return f"{self.name} for {self.budget} with {', '.join(shown)}"


@contextlib.contextmanager
def reserve(
    out: Source | None, base_name: str, asked: Plan, default: Plan, resume: bool
) -> Iterator[tuple[Path, Plan]]:
    """An experiment's folder, and the plan that it keeps for all its runs."""
    if processes.launched():
        raise CapskitError("An experiment runs in one process; torchrun is for train and evaluate.")
    # Allowed to overwrite, only so that a run's folder gets the message below.
    with folder.reserve(out or None, base_name, resume, overwrite=not resume) as root:
        path = root / _FILE
        if resume:
            began = Plan.read(root)
            if asked.over(began) != began:
                raise CapskitError(f"{root} began as {began}, and can only be resumed as that.")
            yield root, began
            return
        if any(root.glob(folder.MODEL)) or any(root.glob(f"*/{folder.RESUME}")):
            go_on = (
                f"Add {option('resume', True)} to go on with them, or choose"
                if path.is_file()
                else "Choose"
            )
            raise CapskitError(f"{root} already holds runs. {go_on} another {option('out')}.")
        plan = asked.over(default)
        files.write_atomically(path, json.dumps(dataclasses.asdict(plan)).encode())
        try:
            yield root, plan
        finally:
            if not any(root.glob(f"*/{folder.RESUME}")):
                path.unlink()
