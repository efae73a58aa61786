"""`seen.safetensors`: sketches and names of the examples that a run learned from or validated on.

They are kept apart from the model, so that sharing it gives away neither.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple, Self

import torch
from torch import Tensor

from capskit.data.copies import Sketches
from capskit.runs.storage import files, folder, migrate


class Seen(NamedTuple):
    sketches: Sketches
    names: list[str | None]
    trained: Tensor  # bool (examples,); the others were validation examples

    @classmethod
    def of(cls, sketches: Sketches, names: Sequence[str | None], trained: bool) -> Self:
        return cls(sketches, list(names), torch.full((len(names),), trained))

    @classmethod
    def beside(cls, model_file: Path | None) -> "Seen":
        """That of a checkpoint's run. It is empty for a checkpoint alone."""
        keys = torch.empty(0, dtype=torch.long)
        if model_file and model_file.is_file():
            keys = migrate.trained_on(model_file)
        found = cls.of(Sketches.of_keys(keys), [None] * len(keys), trained=True)
        if not (run := folder.of_checkpoint(model_file)) or not (run / folder.SEEN).is_file():
            return found
        tensors, header = files.read_tensors(run / folder.SEEN, "seen")
        with files.parsing(run / folder.SEEN):
            sketches = Sketches(tensors["keys"], tensors["small"])
            return cls(sketches, header["names"], tensors["trained"]).including(found)

    def write(self, run: Path) -> None:
        tensors = {**self.sketches._asdict(), "trained": self.trained}
        files.write_tensors(run / folder.SEEN, "seen", tensors, {"names": self.names})

    def take(self, chosen: Tensor) -> "Seen":
        names = [self.names[at] for at in chosen.tolist()]
        return Seen(self.sketches.take(chosen), names, self.trained[chosen])

    def including(self, other: "Seen") -> "Seen":
        """With those of the other's examples that it lacks."""
        keys, theirs = self.sketches.keys, other.sketches.keys
        had = torch.isin(theirs, keys[self.trained]) | (torch.isin(theirs, keys) & ~other.trained)
        return self.joined(other.take((~had).nonzero()[:, 0]))

    def joined(self, other: "Seen") -> "Seen":
        """The training examples come first."""
        sketches = Sketches.joined([self.sketches, other.sketches])
        both = Seen(sketches, self.names + other.names, torch.cat([self.trained, other.trained]))
        return both.take((~both.trained).argsort(stable=True))
