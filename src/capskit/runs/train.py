"""Training a model on data, from options to a scored run."""

import dataclasses
import logging
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from capskit.core.errors import CapskitError, some
from capskit.core.settings import convert
from capskit.data.examples import Examples, split_to_score
from capskit.data.preprocessing import describe
from capskit.data.readers.reading import Kind, Reading, Size, parse_size
from capskit.data.sources import Data, Source, read_data, read_training_data
from capskit.kernels import dispatch
from capskit.models import registry
from capskit.runs import processes
from capskit.runs.budget import Budget
from capskit.runs.devices import choose_device
from capskit.runs.evaluate import admit, report
from capskit.runs.storage import folder
from capskit.runs.storage.checkpoint import Checkpoint
from capskit.runs.storage.state import RunState
from capskit.runs.training import memory, new_run, request
from capskit.runs.training.loop import Loop, Progress
from capskit.runs.training.resuming import resumed
from capskit.runs.training.splits import training_and_validation, usable_splits

log = logging.getLogger(__name__)


def train(
    data: Data,
    *,
    model: str | None = None,
    routing: str | None = None,
    out: Source | None = None,
    test: Data | None = None,
    no_test: bool = False,
    epochs: int | None = None,
    minutes: float | None = None,
    batch_size: int | None = None,
    lr: float | None = None,
    clusters: int | None = None,
    backbone: Source | None = None,
    balance: bool = False,
    kind: Kind | None = None,
    size: Size | None = None,
    label_column: str | None = None,
    input_column: str | None = None,
    label_separator: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
    set: Mapping[str, object] | None = None,
    seed: int | None = None,
    device: str = "auto",
    precision: str | None = None,
    backend: str | None = None,
    init: Source | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> dict[str, Any]:
    """Trains a model, and scores it once.

    A classifier keeps the weights that validate best. The others see no labels, and keep the last.

    Args:
        data: a built-in name or a path; a pair of inputs and labels, or a Dataset; or a dict of
            those by split.
        model: a model's name; by default "compact", or "sequence" for text and signals.
        routing: a routing's name, in place of the model's own.
        out: the run's folder; by default a new one under `runs/`.
        test: data to score at the end, in place of the test split of `data`.
        no_test: score the validation split instead, as one should while tuning.
        epochs: passes over the data. Runs that end by this repeat bit for bit.
        minutes: time for training and validation, in total across resumptions.
        batch_size: the most examples in a step.
        lr: the peak learning rate.
        clusters: how many "scae" finds; by default 10.
        backbone: a pretrained vision model to put capsules on, by its name or its folder.
        balance: show every class equally often.
        kind: what the inputs are: "image", "volume", "signal" or "text".
        size: the working size of images and volumes, such as 64 or "48x64"; or the most words.
        label_column: in a table, by name or by number from 1; or a range with one per class.
        input_column: the column of texts or of image paths, or a range such as "t1:t90".
        label_separator: what parts several labels in a cell; also "space" or "none".
        encoding: that of a table.
        header: whether a table's first row names its columns.
        skip_bad: go on without the examples that cannot be read.
        set: any settings of the model, its routing and its recipe, by name.
        seed: decides the initial weights, the validation split, order and augmentation.
        device: "auto" or a PyTorch device.
        precision: "fp32", or "bf16" for training in bfloat16 with routing in float32.
        backend: "reference" turns the kernels off.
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
    budget = Budget.of(epochs, minutes)
    where = choose_device(device)
    seed = request.checked_seed(seed)
    backbone = None if backbone is None else os.fspath(backbone)
    options = request.merge(
        set or {},
        routing=routing,
        batch_size=batch_size,
        lr=lr,
        precision=precision,
        backbone=backbone,
        balance=balance or None,
    )
    with processes.joined(where), dispatch.backend(backend):
        # A resumed run has its weights, and needs its parent only to work out its default name.
        parent = None if init is None or (resume and out) else Checkpoint.read(init)
        name = request.model_name(model, parent, options)
        clusters = convert("clusters", clusters, int | None)
        asked = Reading(
            kind,
            parse_size(size),
            label_column,
            input_column,
            label_separator,
            encoding,
            header,
            skip_bad,
        )
        reading = processes.from_first(
            lambda: request.reading(
                asked, name, parent, request.run_to_resume(data, name, out) if resume else None
            )
        )
        splits = read_training_data(data, reading)
        name = name or request.DEFAULT_MODELS[splits["train"].kind]

        with folder.claim(out or None, request.stem(data, name), resume, overwrite) as run:
            saved = processes.from_first(lambda: RunState.read(run)) if resume else None
            network = type(saved.checkpoint.model) if saved else registry.model_named(name)
            splits = usable_splits(network, splits)
            if saved:
                model = model and name
                state = resumed(saved, run, model, options, splits, budget, seed, clusters)
            else:
                given = name, options, splits, reading, budget, seed or 0, clusters, parent, where
                state = processes.from_first(lambda: new_run.new_run(*given))
            checkpoint, held_out = state.checkpoint, splits.get("test")
            if test is not None:
                alike = checkpoint.reading(dataclasses.replace(reading, label_column=None))
                held_out = split_to_score(read_data(test, alike))[1]
            training, validation = training_and_validation(
                network, splits, state.recipe, state.seed
            )
            _announce(state, training, len(validation), run)
            validation = admit(checkpoint, validation, "validation")
            # Admitted now, so that unusable test data is refused before the time is spent.
            held_out = None if held_out is None or no_test else admit(checkpoint, held_out, "test")

            shown = checkpoint.preprocessing.conform(training, crop=False), validation
            if network.learns != "classes":
                shown = shown[0].unlabelled(), validation.unlabelled()
            batch = min(state.recipe.batch_size, len(training))
            memory.require_room_for_steps(
                checkpoint.model, memory.largest(shown[0], checkpoint.preprocessing), batch, where
            )
            Loop(state, *shown, run, where, progress).fit()
            log.info("Saved %s.", run / folder.MODEL)
            if held_out is None:
                return report(checkpoint, validation, "validation", training)
            result = report(checkpoint, held_out, "test", splits["train"])
            folder.append_metrics(run, result)
            return result


def _announce(state: RunState, training: Examples, validation: int, run: Path) -> None:
    model, kind = state.checkpoint.model, training.kind
    shape, parameters = model.task.input_shape, sum(p.numel() for p in model.parameters())
    noun, count = "scenes" if kind == "points" else f"{kind}s", f"{len(model.classes):,}"
    aim = {
        "classes": f"in {count} classes ({some(map(repr, model.classes), 4)})",
        "clusters": f"for {count} clusters",
    }.get(model.learns, "with no labels read")
    lines = [
        f"Data: {len(training):,} training and {validation:,} validation {noun}, "
        f"{describe(training.shape, kind)}, {aim}{', several for each' * model.task.several}."
    ]
    if kind == "image" and model.working_size != shape[1:]:
        height, width = model.working_size
        lines.append(f"They are too small for this model, and are scaled up to {height}x{width}.")
    doing = f"Resuming at step {state.position.step:,}:" if state.position.step else "Training"
    lines.append(
        f"{doing} {registry.name_of(model)} ({parameters:,} parameters) in {run} "
        f"for {state.budget}."
    )
    for line in lines:
        log.info("%s", line)
