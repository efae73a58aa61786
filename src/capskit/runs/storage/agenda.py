"""What a folder of several runs was begun for, so that it resumes as that."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples
from capskit.inputs.registry import unfitted
from capskit.runs.budget import Budget
from capskit.runs.spec import require_unchanged
from capskit.runs.storage import files, migrate


@dataclass(frozen=True)
class Agenda:
    """As the user asks for it, what is left open is None or an empty budget."""

    name: str
    budget: Budget
    options: Mapping[str, Any]  # JSON values, the seed among them
    # The pairs of training examples that are kept together. They are saved, since rounding could
    # find others on another machine, and the later runs would then get other splits.
    copies: Any = None

    @classmethod
    def read(cls, path: Path) -> "Agenda":
        if not path.is_file():
            raise CapskitError(f"There is nothing to resume: {path} is missing.")
        with files.parsing(path):
            saved = json.loads(path.read_text())
            saved = saved if "format_version" in saved else migrate.upgraded_agenda(saved)
        files.version_of(path, saved)
        with files.parsing(path):
            return cls(saved["name"], Budget(**saved["budget"]), saved["options"], saved["copies"])

    def write(self, path: Path) -> None:
        saved = {"format_version": files.FORMAT_VERSION, **dataclasses.asdict(self)}
        files.write_atomically(path, json.dumps(saved).encode())

    def over(self, other: "Agenda") -> "Agenda":
        """With the other's choices where this one leaves them open."""
        given = {key: value for key, value in self.options.items() if value is not None}
        options = json.loads(json.dumps({**other.options, **given}, default=str))
        budget = other.budget if self.budget == Budget() else self.budget
        return Agenda(self.name, budget, options, other.copies)

    def resumed(self, path: Path, remedy: str = "Leave that option out.") -> "Agenda":
        """The one that is saved there, unless this one asks for something else."""
        began = Agenda.read(path)
        require_unchanged(path.parent, began._choices(), self._choices(), remedy)
        return began

    def with_copies_in(self, training: Examples) -> "Agenda":
        if self.copies is None:
            copies = unfitted(training).copies_within(training)
        else:
            copies = migrate.copies_of(self.copies, training)
        if any(at >= len(training) for pair in copies for at in pair):
            raise CapskitError(f"This {self.name} began on other training data.")
        return dataclasses.replace(self, copies=copies)

    def _choices(self) -> dict[str, Any]:
        budget = None if self.budget == Budget() else str(self.budget)
        return {"name": self.name, "a budget of": budget, **self.options}
