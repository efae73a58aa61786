"""Training a model on data, from options to a scored run."""

import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from capskit.core.errors import CapskitError
from capskit.core.settings import convert
from capskit.data.examples import Examples, Splits, split_to_score
from capskit.data.preprocessing import describe
from capskit.data.sources import Source, read_data, read_training_data
from capskit.models import registry
from capskit.runs import folder, start
from capskit.runs.budget import Budget
from capskit.runs.checkpoint import Checkpoint
from capskit.runs.devices import choose_device
from capskit.runs.evaluate import admit, report
from capskit.runs.loop import Loop, Progress
from capskit.runs.state import RunState

log = logging.getLogger(__name__)

_DEFAULT_MODEL = "compact"


def train(
    data: Source | Splits,
    *,
    model: str | None = None,
    out: Source | None = None,
    test: Source | None = None,
    no_test: bool = False,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    clusters: int | None = None,
    set: Mapping[str, object] | None = None,
    seed: int | None = None,
    device: str = "auto",
    init: Source | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> dict[str, Any]:
    """Trains a model, and scores it once.

    A classifier keeps the weights that validate best. The others see no labels, and keep the last.

    Args:
        data: a built-in name or a path.
        model: a model's name; by default "compact".
        out: the run's folder; by default a new one under `runs/`.
        test: data to score at the end, in place of the test split of `data`.
        no_test: score the validation split instead, as one should while tuning.
        epochs: passes over the data. Runs that end by this repeat bit for bit.
        minutes: time for training and validation, in total across resumptions.
        batch_size: the most examples in a step.
        lr: the peak learning rate.
        clusters: how many "scae" finds; by default 10.
        set: any settings of the model, its routing and its recipe, by name.
        seed: decides the initial weights, the validation split, order and augmentation.
        device: "auto" or a PyTorch device.
        init: a run whose architecture and weights to start from; the classes may differ.
        resume: go on from the last checkpoint in `out`.
        overwrite: replace a run in `out`.
        progress: called after every step, with `done` (0 to 1), `seconds`, `epoch`, `step`,
            `loss` and `accuracy` as attributes.

    Returns:
        What `evaluate` gives; its `split` says which was scored.
    """
    if test is not None and no_test:
        raise CapskitError("--test names data to score and --no-test forbids it; give only one.")
    budget, where, seed = (
        Budget.of(epochs, minutes),
        choose_device(device),
        start.checked_seed(seed),
    )
    options = _merge(set or {}, batch_size=batch_size, lr=lr)
    # A resumed run has its weights, and needs its parent only to work out its default name.
    parent = None if init is None or (resume and out) else Checkpoint.read(init)
    name, clusters = _model_name(model, parent), convert("clusters", clusters, int | None)
    splits = read_training_data(data)
    other_test = None if test is None else split_to_score(read_data(test))[1]

    stem = name if isinstance(data, dict) else f"{Path(os.path.abspath(data)).name}-{name}"
    with folder.claim(out or None, stem, resume, overwrite) as run:
        saved = RunState.read(run) if resume else None
        kind = type(saved.checkpoint.model) if saved else registry.model_named(name)
        splits = start.usable_splits(kind, splits)
        if saved:
            state = start.resumed(saved, run, model, options, splits, budget, seed, clusters)
        else:
            state = start.new_run(name, options, splits, budget, seed or 0, clusters, parent)
        checkpoint, held_out = state.checkpoint, other_test or splits.get("test")
        training, validation = start.training_and_validation(kind, splits, state.recipe, state.seed)
        _announce(state, training, len(validation), run)
        validation = admit(checkpoint, validation, "validation")
        # Admitted now, so that unusable test data is refused before the time is spent.
        held_out = None if held_out is None or no_test else admit(checkpoint, held_out, "test")

        shown = checkpoint.preprocessing.conform(training, crop=False), validation
        if kind.learns != "classes":
            shown = shown[0].unlabelled(), validation.unlabelled()
        Loop(state, *shown, run, where, progress).fit()
        log.info("Saved %s.", run / folder.MODEL)
        if held_out is None:
            return report(checkpoint, validation, "validation", training)
        result = report(checkpoint, held_out, "test", splits["train"])
        folder.append_metrics(run, result)
        return result


def _merge(options: Mapping[str, object], **shorthands: object) -> dict[str, object]:
    given = {name: value for name, value in shorthands.items() if value is not None}
    for name in given.keys() & options.keys():
        raise CapskitError(f"{name} is given twice, as its own option and with --set.")
    return {**options, **given}


def _model_name(asked: str | None, parent: Checkpoint | None) -> str:
    if parent is None:
        registry.model_named(name := _DEFAULT_MODEL if asked is None else asked)
    elif asked not in (None, name := registry.name_of(parent.model)):
        raise CapskitError(f"The --init run is a {name} model, not {asked}; leave out --model.")
    return name


def _announce(state: RunState, training: Examples, validation: int, run: Path) -> None:
    model = state.checkpoint.model
    shape, parameters = model.task.input_shape, sum(p.numel() for p in model.parameters())
    noun, count = "images" if model.takes == "image" else "scenes", f"{len(model.classes):,}"
    aim = {"classes": f"in {count} classes", "clusters": f"for {count} clusters"}.get(
        model.learns, "with no labels read"
    )
    lines = [
        f"Data: {len(training):,} training and {validation:,} validation {noun}, "
        f"{describe(tuple(training.inputs.shape[1:]))}, {aim}."
    ]
    if model.takes == "image" and model.working_size != shape[1:]:
        height, width = model.working_size
        lines.append(f"They are too small for this model, and are scaled up to {height}x{width}.")
    doing = f"Resuming at step {state.position.step:,}:" if state.position.step else "Training"
    lines.append(
        f"{doing} {registry.name_of(model)} ({parameters:,} parameters) in {run} "
        f"for {state.budget}."
    )
    for line in lines:
        log.info("%s", line)
