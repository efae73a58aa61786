"""What there is to show of a run."""

import logging
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.data.examples import UNKNOWN, split_to_score
from capskit.data.readers.reading import Reading
from capskit.data.sources import Data
from capskit.models.base import Model
from capskit.objectives.classes import Classes
from capskit.runs.evaluate import prepare_for_scoring, read_for
from capskit.runs.overlap import Overlap
from capskit.runs.scoring import score
from capskit.runs.storage import checkpoint, folder
from capskit.runs.storage.sample import ValidationSample
from capskit.runs.storage.seen import Seen
from capskit.runs.storage.state import is_unfinished

log = logging.getLogger(__name__)

_CHECKED = 4  # kept examples that are scored again
_DRIFT, _RELATIVE_DRIFT = 0.02, 0.001  # by which another device may score them otherwise


@dataclass(eq=False)
class ReportData:
    folder: Path
    model: Model
    records: list[dict[str, Any]] = field(default_factory=list)  # the lines of metrics.jsonl
    split: str = "validation"
    found: ValidationSample | None = None
    overlap: dict[str, Any] = field(default_factory=dict)  # the metrics on copies, of given data
    notes: list[str] = field(default_factory=list)  # what a reader of the report should know

    @classmethod
    def read(cls, run: checkpoint.Run, data: Data = None, reading: Reading | None = None) -> Self:
        """With the examples that the run kept, or those of the test split of `data`."""
        model = checkpoint.opened(run).requires_grad_(False)
        path = Path() if isinstance(run, Model) else Path(run).expanduser()
        self = cls(path if path.is_dir() else path.parent, model)
        # A checkpoint under another name has nothing to do with the files beside it.
        whole = not isinstance(run, Model) and (path.is_dir() or path.name == folder.MODEL)
        if whole and (self.folder / folder.METRICS).is_file():
            self.records = folder.read_metrics(self.folder)
        if whole and is_unfinished(self.folder):
            self.notes.append(
                f"This run is unfinished: add {option('resume', True)} to its command to go on."
            )
        if whole and (self.folder / folder.FOLDS).is_file():
            self.notes.append(
                f"This run follows a cross-validation, whose figures are in {folder.FOLDS}. Unless "
                "the data has a validation split, its own validation figures are on training "
                "examples, and so are too good."
            )
        if data is not None:
            self.split, examples = split_to_score(read_for(model, data, reading or Reading()))
            prepared = prepare_for_scoring(model, examples, self.split, self._warn)
            self.found = ValidationSample.of(model, scored := score(model, prepared), prepared)
            record = Seen.read(checkpoint.run_folder_of(run))
            overlap = Overlap.of(model, record, examples, self.split)
            self.overlap = overlap.metrics(model, scored, self.labelled or prepared.numeric)
        elif whole and (self.folder / folder.VALIDATION).is_file():
            self._read_kept()
        elif self.records or self.notes:
            self.notes.append(
                f"The run has kept no examples. Give {option('data')} to see it at work."
            )
        return self

    @property
    def sample(self) -> ValidationSample:
        if self.found is None:
            raise CapskitError(
                "This model comes with no examples to show it on. Give some as data."
            )
        return self.found

    @property
    def split_in_words(self) -> str:
        """As in "the test examples". Data without splits is just the given data."""
        return "given" if self.split == "all" else self.split

    @property
    def labelled(self) -> bool:
        """Whether this is a classifier whose answers can be checked."""
        classifies = isinstance(self.model.objective, Classes)
        return classifies and self.found is not None and bool(self.found.examples.classes)

    def examples_to_show(self, count: int, wrong: int) -> dict[int, bool]:
        """The first examples, then up to `wrong` of the worst mistakes; and which are mistakes."""
        kept = self.sample.indices.tolist()
        mistakes = (
            self.model.objective.mistakes(self.sample.scored).tolist() if self.labelled else []
        )
        worst = [kept.index(each) for each in mistakes[:wrong] if each in kept]
        others = [at for at in range(len(kept)) if at not in worst][: count - len(worst)]
        return {at: kept[at] in mistakes for at in others + worst}

    def input(self, example: int) -> Tensor:
        """A batch of one, for the model."""
        return self.sample.examples.batch(slice(example, example + 1)).x

    def inputs(self, count: int) -> Tensor:
        """A batch of the first examples, for the model."""
        return self.sample.examples.batch(slice(count)).x

    def scores(self, example: int) -> Tensor:
        return self.sample.scored.scores[self.sample.indices[example]]

    def truth(self, example: int) -> str:
        return self.label_text(self.sample.examples.labels[example]) if self.labelled else ""

    def guess(self, example: int) -> str:
        return self.label_text(self.sample.scored.guesses[self.sample.indices[example]])

    def label_text(self, label: Tensor) -> str:
        """A class index, or a row of flags."""
        names = self.model.score_names
        if label.ndim:
            return ", ".join(names[at] for at in label.nonzero().flatten()) or "(none)"
        return "(another class)" if label == UNKNOWN else names[label]

    def _warn(self, message: str) -> None:
        log.warning("%s", message)
        self.notes.append(message)

    def _read_kept(self) -> None:
        """A run that goes on, or was killed, may have kept the scores of other weights."""
        try:
            kept = ValidationSample.read(self.folder / folder.VALIDATION, self.model)
            again = score(self.model, kept.examples.take(slice(_CHECKED)).unlabelled()).scores
        except CapskitError as error:
            self.notes.append(f"{error} Or give {option('data')}.")
            return
        before = kept.scored.scores[kept.indices[:_CHECKED]]
        if before.shape == again.shape and torch.allclose(before, again, _RELATIVE_DRIFT, _DRIFT):
            self.found = kept
            return
        self.notes.append(
            "The run's validation scores are not those of its saved weights, and are left out. "
            f"Give {option('data')} to see the model scored."
        )
        examples = kept.examples.unlabelled()
        self.found = ValidationSample.of(self.model, score(self.model, examples), examples)
