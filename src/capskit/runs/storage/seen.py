"""`seen.safetensors`: sketches and names of the examples that a run learned from or validated on.

They are kept apart from the model, so that sharing it gives away neither.
"""

from pathlib import Path
from typing import NamedTuple, Self

import torch

from capskit.data.copies import Sketches
from capskit.data.examples import Examples
from capskit.runs.storage import files, folder


class Seen(NamedTuple):
    sketches: Sketches
    names: list[str]
    training: int  # so many come first; the rest are the validation examples

    @classmethod
    def of(cls, training: Examples, validation: Examples, validation_split: str) -> Self:
        """`validation_split` is that of the data from which the validation examples came."""
        first = Sketches.of(training)
        second = Sketches.of(validation, first.small.shape[2:])
        if second.small.shape[1:] != first.small.shape[1:]:  # other channels: only exact copies
            blank = torch.full((len(validation), *first.small.shape[1:]), -1, dtype=torch.float16)
            second = second._replace(small=blank)
        sketches = Sketches(*map(torch.cat, zip(first, second, strict=True)))
        names = training.shown_names("train") + validation.shown_names(validation_split)
        return cls(sketches, names, len(training))

    def write(self, run: Path) -> None:
        header = {"names": self.names, "training": self.training}
        files.write_tensors(run / folder.SEEN, "seen", self.sketches._asdict(), header)

    @classmethod
    def read(cls, run: Path | None) -> Self | None:
        if run is None or not (path := run / folder.SEEN).is_file():
            return None
        tensors, header = files.read_tensors(path, "seen")
        with files.parsing(path):
            return cls(Sketches(**tensors), header["names"], header["training"])
