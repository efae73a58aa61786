"""What there is to show of a run."""

import dataclasses
import logging
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self, cast

import torch
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.data import streams, windows
from capskit.data.datasets.builtin import BUILT_IN
from capskit.data.examples import Examples, split_to_score
from capskit.data.readers.reading import Reading, ReadOptions
from capskit.data.sources import Data, read_data
from capskit.inputs.text import is_sentence
from capskit.inputs.tiles import Tile
from capskit.models.base import Model, reading_for
from capskit.objectives.classes import Classes
from capskit.runs.scoring import score
from capskit.runs.storage import checkpoint, folder
from capskit.runs.storage.sample import ValidationSample
from capskit.runs.storage.seen import Seen
from capskit.runs.storage.state import is_unfinished
from capskit.runs.unseen import Unseen

log = logging.getLogger(__name__)

_CHECKED = 4  # kept examples that are scored again
_DRIFT, _RELATIVE_DRIFT = 0.02, 0.001  # by which another device may score them otherwise


@dataclass(eq=False)
class ReportData:
    folder: Path
    model: Model
    records: list[dict[str, Any]] = field(default_factory=list)  # the lines of metrics.jsonl
    found: ValidationSample | None = None
    overlap: dict[str, Any] = field(default_factory=dict)  # the metrics on copies, of given data
    notes: list[str] = field(default_factory=list)  # what a reader of the report should know
    shows_examples: bool = True

    @classmethod
    def read(
        cls,
        run: checkpoint.Run,
        data: Data = None,
        asked: ReadOptions | None = None,
        set: checkpoint.Settings | None = None,
    ) -> Self:
        """With the examples that the run kept, or those of the test split of `data`."""
        model = checkpoint.opened(run, set).requires_grad_(False)
        path = Path() if isinstance(run, Model) else folder.located(run)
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
                f"This run follows a cross-validation, whose figures are in {folder.FOLDS}."
            )
        if set:
            changes = ", ".join(f"{name}={value}" for name, value in set.items())
            self.notes.append(f"This is the model with {changes}. Its training is shown as it was.")
        if data is not None:
            split, examples = _read(data, reading_for(model, asked or ReadOptions()))
            seen = Seen.beside(model.origin)
            split, prepared, self.overlap = Unseen.among(model, seen, examples, split, self._warn)
            self.found = ValidationSample.of(model, split, score(model, prepared), prepared)
        elif whole and (self.folder / folder.VALIDATION).is_file():
            self._read_kept(is_changed=bool(set))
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
    def split(self) -> str:
        return self.found.split if self.found else "validation"

    def has(self, section: str) -> bool:
        """Whether the objective, the input or the model offers that section."""
        model = self.model
        objective = model.objective_for(self.found.examples) if self.found else model.objective
        return any(section in each.report_sections for each in (objective, model.input, model))

    @property
    def split_in_words(self) -> str:
        """As in "the test examples". Data without splits is just the given data."""
        return "given" if self.split == "all" else self.split

    @property
    def labelled(self) -> bool:
        """Whether this is a classifier whose answers can be checked."""
        return self.has("classes") and self.found is not None and bool(self.found.examples.classes)

    @property
    def classifier(self) -> Classes:
        if not self.labelled:
            raise CapskitError("This needs a classifier, and examples with labels.")
        return cast(Classes, self.model.objective)

    def examples_to_show(self, count: int, wrong: int) -> dict[int, bool]:
        """The first examples, then up to `wrong` of the worst mistakes; and which are mistakes."""
        kept = self.sample.indices.tolist()
        mistakes = self.classifier.mistakes(self.sample.scored).tolist() if self.labelled else []
        worst = [kept.index(each) for each in mistakes[:wrong] if each in kept]
        others = [at for at in range(len(kept)) if at not in worst][: count - len(worst)]
        return {at: kept[at] in mistakes for at in others + worst}

    def input(self, example: int) -> Tensor:
        """A batch of one, for the model."""
        return self.sample.examples.batch(slice(example, example + 1)).x

    def tile(self, example: int, caption: str = "") -> Tile:
        names, fitted = self.sample.examples.names, self.model.input
        name = "" if names is None else names[example]
        tile = fitted.tile(fitted.without_padding(self.input(example)[0]), name)
        return dataclasses.replace(tile, caption=caption, name=name)

    def inputs(self, count: int) -> Tensor:
        """A batch of the first examples, for the model."""
        return self.sample.examples.batch(slice(count)).x

    def scores(self, example: int) -> Tensor:
        return self.sample.scored.scores[self.sample.indices[example]]

    def chance(self, example: int) -> float:
        """The probability of a classifier's answer."""
        return float(self.model.objective.probabilities(self.scores(example)[None]).max())

    def truth(self, example: int) -> str:
        return self.label_text(self.sample.examples.labels[example]) if self.labelled else ""

    def guess(self, example: int) -> str:
        return self.label_text(self.sample.scored.guesses[self.sample.indices[example]])

    def label_text(self, label: Tensor) -> str:
        """A class index, or a row of flags."""
        return ", ".join(cast(Classes, self.model.objective).names_of(label)) or "(none)"

    def _warn(self, message: str) -> None:
        log.warning("%s", message)
        self.notes.append(message)

    def _read_kept(self, is_changed: bool) -> None:
        """A run that goes on, or was killed, may have kept the scores of other weights."""
        try:
            kept = ValidationSample.read(self.folder / folder.VALIDATION, self.model)
            again = score(self.model, kept.examples.take(slice(_CHECKED)).unlabelled()).scores
        except CapskitError as error:
            self.notes.append(f"{error} Or give {option('data')}.")
            return
        before = kept.scored.scores[kept.indices[:_CHECKED]]
        alike = before.shape == again.shape and torch.allclose(
            before, again, _RELATIVE_DRIFT, _DRIFT
        )
        if alike and not is_changed:
            self.found = kept
            return
        self.notes.append(
            "The run's validation scores are not those of this model, and are left out. "
            f"Give {option('data')} to see the model scored."
        )
        examples = kept.examples.unlabelled()
        scored = score(self.model, examples)
        self.found = ValidationSample.of(self.model, kept.split, scored, examples)


def _read(data: Data, reading: Reading) -> tuple[str, Examples]:
    """A split of data; or single files or sentences, as `predict` takes them."""
    given = streams.members(data)
    takes_text = reading.expected_kind == "text"
    are_sentences = takes_text and all(map(is_sentence, given)) and not set(given) & set(BUILT_IN)
    if not (
        are_sentences or all(streams.is_one_example(it) and os.path.isfile(str(it)) for it in given)
    ):
        return split_to_score(read_data(data, reading))
    files, sentences = ([], list(map(str, given))) if are_sentences else (given, [])
    names, examples = next(streams.unlabelled_pieces(files, sentences, reading, len(given)))
    examples = examples.named(names)
    if reading.cuts_windows:
        examples = windows.to_score(examples, reading.recording, "given")
    return "all", examples
