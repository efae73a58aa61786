"""One run in one folder: from its splits to its result."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from capskit.core import settings
from capskit.core.errors import first_few
from capskit.data.examples import Examples, Splits, split_to_score
from capskit.data.objects.windows import cut_windows
from capskit.data.preprocessing import describe
from capskit.data.readers import groups
from capskit.data.readers.reading import Reading
from capskit.data.scenes import Scenes
from capskit.data.sources import Data
from capskit.models.base import Model
from capskit.models.registry import MODELS
from capskit.objectives.scored import Scored
from capskit.runs import processes
from capskit.runs.evaluate import prepare_for_scoring, read_for, score_split
from capskit.runs.overlap import Overlap
from capskit.runs.storage import checkpoint, folder
from capskit.runs.storage.seen import Seen
from capskit.runs.storage.state import RunState
from capskit.runs.training import memory
from capskit.runs.training.loop import Loop, Progress
from capskit.runs.training.new_run import new_run
from capskit.runs.training.request import Request
from capskit.runs.training.resuming import resumed
from capskit.runs.training.splits import (
    training_and_validation,
    usable_splits,
    with_copies_together,
)
from capskit.runs.training.tensorboard import recording

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Job:
    """All of `train`'s options that a run needs, beside its data and its folder."""

    model: str
    asked: Request
    reading: Reading
    test: Data | None  # to score in place of the test split
    no_test: bool
    tensorboard: bool
    progress: Callable[[Progress], None] | None
    # For a run that trains on its validation examples too: the answers of a cross-validation.
    out_of_fold: Scored | None = None


def fit_and_score(job: Job, splits: Splits, run: Path, resume: bool) -> dict[str, Any]:
    """`run` is a folder that is reserved."""
    state, splits = begin(job, splits, run, resume)
    return finish(job, state, splits, run)


def begin(job: Job, splits: Splits, run: Path, resume: bool) -> tuple[RunState, Splits]:
    """The state to go on from, and the splits that it uses."""
    saved = processes.from_first(lambda: RunState.read(run)) if resume else None
    splits = usable_splits(type(saved.model) if saved else MODELS.named(job.model), splits)
    if saved is None or saved.copies_together:
        splits = with_copies_together(splits)
    if saved:
        state = resumed(saved, run, job.asked, splits)
    else:
        state = processes.from_first(lambda: new_run(job.model, job.asked, splits, job.reading))
    if job.test is not None:
        alike = dataclasses.replace(job.reading, label_column=None)
        splits = {**splits, "test": split_to_score(read_for(state.model, job.test, alike))[1]}
        groups.warn_if_shared(splits["train"], splits["test"], "test", job.reading)
    return state, {name: it for name, it in splits.items() if name != "test" or not job.no_test}


def finish(job: Job, state: RunState, splits: Splits, run: Path) -> dict[str, Any]:
    model, device = state.model, job.asked.device
    training, held_out = training_and_validation(type(model), splits, state.recipe, state.seed)
    _announce(state, training, len(held_out), run)
    batch_size = min(state.recipe.batch_size, len(training))
    probe = training if model.objective.supervised else training.unlabelled()
    if not isinstance(training, Scenes):  # whose windows are always small
        memory.require_room_for_steps(model, probe, batch_size, device)
    warn = log.debug if job.out_of_fold else log.warning
    validation = prepare_for_scoring(model, held_out, "validation", warn)
    # Prepared now, so that unusable test data is refused before the time is spent.
    test = splits.get("test") and prepare_for_scoring(model, splits["test"], "test")

    shown = model.preprocessing.conform(training, crop=False), validation
    if isinstance(training, Scenes):
        shown = cut_windows(training, model.preprocessing, state.seed), validation
    if not model.objective.supervised:
        shown = shown[0].unlabelled(), validation.unlabelled()
    board = recording(run, state.position.step) if job.tensorboard else contextlib.nullcontext()
    with board as on_record:
        Loop(state, *shown, run, device, job.progress, on_record).fit()
    if job.out_of_fold:
        _fit_out_of_fold(model, job.out_of_fold, run)
    seen = Seen.of(training, held_out, "validation" if "validation" in splits else "train")
    seen.write(run)
    log.info("Saved %s.", run / folder.MODEL)
    if not test:
        overlap = Overlap.of(model, seen, held_out, "validation")
        return score_split(model, validation, "validation", training, overlap)
    overlap = Overlap.of(model, seen, splits["test"], "test")
    result = score_split(model, test, "test", splits["train"], overlap)
    folder.append_metrics(run, result)
    return result


def _fit_out_of_fold(model: Model, answers: Scored, run: Path) -> None:
    """Replaces all that was fitted on validation examples, since the model has learned those."""
    model.objective.fit(answers)
    model.estimates = {"checksum": checkpoint.checksum_of(model)}
    if (weights := model.objective.calibration(answers)) is not None:
        model.estimates["calibration"] = weights
    checkpoint.write(model, run / folder.MODEL)
    processes.from_first(lambda: folder.remove(run, [folder.VALIDATION]))


def _announce(state: RunState, training: Examples, validation: int, run: Path) -> None:
    model, kind = state.model, training.kind
    noun = "scenes" if kind == "points" else f"{kind}s"
    names = first_few(map(repr, model.classes), 4)
    aim = model.objective.description.format(count=f"{len(model.classes):,}", names=names)
    sizes = f"{len(training):,} training and {validation:,} validation {noun}"
    log.info("Data: %s, %s, %s.", sizes, describe(training.shape, kind), aim)
    if summary := model.preprocessing.summary():
        log.info("%s", summary)
    changes = [
        name if value is True else f"{name}={value:g}"
        for name, value in settings.flatten(state.recipe.augmentation).items()
        if value
    ]
    if changes:
        log.info("Training images are augmented: %s.", ", ".join(changes))
    if kind == "image" and model.working_size != model.task.input_shape[1:]:
        log.info(
            "They are too small for this model, and are scaled up to %dx%d.", *model.working_size
        )
    doing = f"Resuming at step {state.position.step:,}:" if state.position.step else "Training"
    size = f"{sum(each.numel() for each in model.parameters()):,} parameters"
    log.info("%s %s (%s) in %s for %s.", doing, MODELS.name_of(model), size, run, state.budget)
