"""Training a model on data, from options to a scored run."""

import dataclasses
import logging
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from capskit.core.errors import CapskitError, first_few, option
from capskit.core.settings import convert_option
from capskit.data.examples import Examples, Splits, split_to_score
from capskit.data.objects.windows import cut_windows
from capskit.data.preprocessing import describe
from capskit.data.readers.reading import Kind, Reading, Size, parse_size
from capskit.data.scenes import Scenes
from capskit.data.sources import Data, Source, read_training_data
from capskit.kernels import dispatch
from capskit.models.registry import DEFAULT_MODELS, MODELS
from capskit.routing import Routing
from capskit.runs import processes
from capskit.runs.budget import Budget
from capskit.runs.devices import choose_device
from capskit.runs.evaluate import prepare_for_scoring, read_for, score_split
from capskit.runs.storage import checkpoint, folder
from capskit.runs.storage.state import RunState
from capskit.runs.training import memory, request
from capskit.runs.training.loop import Loop, Progress
from capskit.runs.training.new_run import new_run
from capskit.runs.training.request import Request, Seed
from capskit.runs.training.resuming import resumed
from capskit.runs.training.splits import training_and_validation, usable_splits

log = logging.getLogger(__name__)


def train(
    data: Data,
    *,
    model: str | None = None,
    routing: str | Routing | None = None,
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
    shots: int | None = None,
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
    init: checkpoint.Run | None = None,
    resume: bool = False,
    overwrite: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> dict[str, Any]:
    """Trains a model, and scores it once.

    A classifier keeps the weights that validate best. The others see no labels, and keep the last.

    Args:
        data: a built-in name or a path; a pair of inputs and labels, or a Dataset; or a dict of
            those by split.
        model: a model's name; by default "compact", "sequence" for text and signals, or
            "geometric" for annotated scenes.
        routing: a routing or its name, in place of the model's own.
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
        shots: train on only so many examples, or objects in scenes, of each class.
        kind: what the inputs are: "image", "volume", "signal" or "text".
        size: the working size of images and volumes, such as 64 or "48x64"; or the most words.
        label_column: in a table, by name or by number from 1; or a range with one per class.
        input_column: the column of texts or of image paths, or a range such as "t1:t90".
        label_separator: the delimiter between labels in a cell; also "space" or "none".
        encoding: that of a table.
        header: whether a table's first row names its columns.
        skip_bad: go on without the examples that cannot be read.
        set: any settings of the model, its routing and its recipe, by name.
        seed: decides the initial weights, the validation split, order and augmentation.
        device: "auto" or a PyTorch device.
        precision: "fp32", or "bf16" for training in bfloat16 with routing in float32.
        backend: "reference" turns the kernels off.
        init: a run or model whose architecture and weights to start from; classes may differ.
        resume: go on from the last checkpoint in `out`.
        overwrite: replace a run in `out`.
        progress: called after every step, with `done` (0 to 1), `seconds`, `epoch`, `step`,
            `loss` and `accuracy` as attributes.

    Returns:
        What `evaluate` gives; its `split` says which was scored.
    """
    if test is not None and no_test:
        raise CapskitError(
            f"{option('test')} names data to score and {option('no_test', True)} forbids it; give "
            "only one."
        )
    options = request.merge(
        set or {},
        routing=routing,
        batch_size=batch_size,
        lr=lr,
        precision=precision,
        backbone=backbone,
        balance=balance or None,
        shots=shots,
    )
    # A resumed run has its weights, and needs its parent only to work out its default name.
    parent = None if init is None or (resume and out) else checkpoint.opened(init)
    asked = Request(
        model=request.model_name(model, parent, options),
        settings=options,
        budget=Budget.of(epochs, minutes),
        seed=convert_option("seed", seed, Seed | None),
        clusters=convert_option("clusters", clusters, int | None),
        parent=parent,
        device=choose_device(device),
    )
    columns = label_column, input_column, label_separator, encoding, header, skip_bad
    reading = Reading(kind, parse_size(size), *columns)
    with processes.joined(asked.device), dispatch.backend(backend):
        last = request.run_to_resume(data, asked.model, out) if resume else None
        reading = processes.from_first(lambda: request.reading(reading, asked.model, parent, last))
        splits = read_training_data(data, reading)
        name = asked.model or DEFAULT_MODELS[splits["train"].kind]
        with folder.reserve(out or None, request.base_name(data, name), resume, overwrite) as run:
            saved = processes.from_first(lambda: RunState.read(run)) if resume else None
            splits = usable_splits(type(saved.model) if saved else MODELS.named(name), splits)
            if saved:
                state = resumed(saved, run, asked, splits)
            else:
                state = processes.from_first(lambda: new_run(name, asked, splits, reading))
            if test is not None:
                alike = dataclasses.replace(reading, label_column=None)
                splits = {**splits, "test": split_to_score(read_for(state.model, test, alike))[1]}
            return _fit_and_score(state, splits, not no_test, run, asked.device, progress)


def _fit_and_score(
    state: RunState,
    splits: Splits,
    score_test: bool,
    run: Path,
    device: torch.device,
    progress: Callable[[Progress], None] | None,
) -> dict[str, Any]:
    model, test = state.model, splits.get("test") if score_test else None
    training, validation = training_and_validation(type(model), splits, state.recipe, state.seed)
    _announce(state, training, len(validation), run)
    batch_size = min(state.recipe.batch_size, len(training))
    probe = training if model.objective.supervised else training.unlabelled()
    if not isinstance(training, Scenes):  # whose windows are always small
        memory.require_room_for_steps(model, probe, batch_size, device)
    validation = prepare_for_scoring(model, validation, "validation")
    # Prepared now, so that unusable test data is refused before the time is spent.
    test = test and prepare_for_scoring(model, test, "test")

    shown = model.preprocessing.conform(training, crop=False), validation
    if isinstance(training, Scenes):
        shown = cut_windows(training, model.preprocessing, state.seed), validation
    if not model.objective.supervised:
        shown = shown[0].unlabelled(), validation.unlabelled()
    Loop(state, *shown, run, device, progress).fit()
    log.info("Saved %s.", run / folder.MODEL)
    if test is None:
        return score_split(model, validation, "validation", training)
    result = score_split(model, test, "test", splits["train"])
    folder.append_metrics(run, result)
    return result


def _announce(state: RunState, training: Examples, validation: int, run: Path) -> None:
    model, kind = state.model, training.kind
    noun = "scenes" if kind == "points" else f"{kind}s"
    names = first_few(map(repr, model.classes), 4)
    aim = model.objective.description.format(count=f"{len(model.classes):,}", names=names)
    sizes = f"{len(training):,} training and {validation:,} validation {noun}"
    log.info("Data: %s, %s, %s.", sizes, describe(training.shape, kind), aim)
    if summary := model.preprocessing.summary():
        log.info("%s", summary)
    if kind == "image" and model.working_size != model.task.input_shape[1:]:
        log.info(
            "They are too small for this model, and are scaled up to %dx%d.", *model.working_size
        )
    doing = f"Resuming at step {state.position.step:,}:" if state.position.step else "Training"
    size = f"{sum(each.numel() for each in model.parameters()):,} parameters"
    log.info("%s %s (%s) in %s for %s.", doing, MODELS.name_of(model), size, run, state.budget)
