"""Training a model on data, from options to a scored run."""

import dataclasses
import os
from collections.abc import Callable, Mapping
from typing import Any

from capskit.core.errors import CapskitError, option, require_extra
from capskit.core.settings import convert_option
from capskit.core.terminal import shown_in_notebooks
from capskit.data.readers.reading import Kind, Names, ReadOptions, Size, Span, TaskName
from capskit.data.sources import Data, Source, read_training_data
from capskit.kernels import dispatch
from capskit.models.registry import default_model
from capskit.objectives.base import Objective
from capskit.routing import Routing
from capskit.runs import processes
from capskit.runs.budget import Budget
from capskit.runs.devices import choose_device
from capskit.runs.spec import RunSpec
from capskit.runs.storage import checkpoint, folder
from capskit.runs.storage.state import read_spec
from capskit.runs.training.cross_validation import Folds, cross_validate
from capskit.runs.training.loop import Progress
from capskit.runs.training.options import Options, Seed, base_name, merge, model_name
from capskit.runs.training.plan import plan
from capskit.runs.training.single_run import carry_out


@shown_in_notebooks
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
    backgrounds: Source | None = None,
    task: TaskName | None = None,
    folds: int | None = None,
    refit: bool = False,
    group_column: str | None = None,
    group_pattern: str | None = None,
    kind: Kind | None = None,
    size: Size | None = None,
    window: Span | None = None,
    hop: Span | None = None,
    masks: Source | None = None,
    unlabelled: int | str | None = None,
    label_column: Names | None = None,
    input_column: Names | None = None,
    ignore: Names = (),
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
    tensorboard: bool = False,
    dry_run: bool = False,
    progress: Callable[[Progress], None] | None = None,
) -> dict[str, Any]:
    """Trains a model, and scores it once.

    A classifier keeps the weights that validate best. The others see no labels, and keep the last.

    Args:
        data: a built-in name or a path; a pair of inputs and labels, or a Dataset; or a dict of
            those by split.
        model: a model's name; by default "compact", "sequence" for text and signals,
            "table" for rows of features, "geometric" for annotated scenes, or "capsule-unet" for
            masks.
        routing: a routing or its name, in place of the model's own.
        out: the run's folder; by default a new one under `runs/`.
        test: data to score at the end, in place of the test split of `data`.
        no_test: score the validation split instead, as one should while tuning.
        epochs: passes over the data. Runs that end by this repeat bit for bit.
        minutes: time for training and validation, in total across resumptions. Without either,
            the budget is a number of steps that suits the data and the model.
        batch_size: the most examples in a step.
        lr: the peak learning rate.
        clusters: how many a clustering model finds; by default 10.
        backbone: a pretrained vision or text model to put capsules on, by its name or its folder.
        balance: show every class equally often.
        shots: train on only so many examples, or objects in scenes, of each class.
        backgrounds: a folder of pictures without objects, which a detector of crops is to ignore.
        task: "regression" takes the labels as numbers to predict, and "segmentation" as masks.
        folds: cross-validate on the training data, with a run for each of so many folds.
        refit: after that, train on all of it, and score the test split.
        group_column: a column or array with each example's group, which is never split.
        group_pattern: or a regular expression that finds the group in a file's name.
        kind: what the inputs are: "image", "volume", "signal", "text" or "table".
        size: the working size of images and volumes, such as 64 or "48x64"; or the most words.
        window: cut recordings into windows of so many steps, or of seconds as in "0.5s".
        hop: the distance between windows in training and in `predict`; by default their length.
        masks: the folder or the file of the masks to learn, unless they lie beside `images/`.
        unlabelled: the value in the masks whose pixels are neither learned nor scored.
        label_column: in a table, by name or by number from 1; or several, one per class.
        input_column: the columns or the array to learn from. Like `label_column`, it may be a list,
            a range such as "t1:t90" or a pattern such as "t*".
        ignore: names or patterns of columns, arrays and files to leave out.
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
        tensorboard: also write the metrics for TensorBoard, into the run's folder.
        dry_run: only read the data, and give the roles of its `columns` and its `files`, the
            number of `examples` by split, and the `model` that would be trained.
        progress: called after every step, with `done` (0 to 1), `seconds`, `epoch`, `step`,
            `loss` and `accuracy` as attributes.

    Returns:
        What `evaluate` gives; its `split` says which was scored. With `folds`, it has the mean
        figures, each fold's result in `folds`, the path of the out-of-fold `predictions`, and the
        result of the `refit`.
    """
    reading = ReadOptions.among(locals())
    if test is not None and no_test:
        raise CapskitError(
            f"{option('test')} names data to score and {option('no_test', True)} forbids it; give "
            "only one."
        )
    folds = convert_option("folds", folds, Folds | None)
    if refit and not folds:
        raise CapskitError(
            f"{option('refit', True)} follows a cross-validation; give {option('folds')}."
        )
    if tensorboard:
        require_extra("tensorboard", option("tensorboard", True), "tensorboard")
    settings = merge(
        set or {},
        routing=routing,
        batch_size=batch_size,
        lr=lr,
        precision=precision,
        backbone=backbone,
        balance=balance or None,
        shots=shots,
        backgrounds=backgrounds and os.path.abspath(os.path.expanduser(backgrounds)),
    )
    # A resumed run has its weights, and needs its parent only to work out its default name.
    parent = None if init is None or (resume and out and not folds) else checkpoint.opened(init)
    options = Options(
        model=model_name(model, parent, settings.get("backbone")),
        settings=settings,
        budget=Budget.of(epochs, minutes),
        seed=convert_option("seed", seed, Seed | None),
        device=choose_device(device),
        reading=reading,
        clusters=convert_option("clusters", clusters, int | None),
        parent=parent,
        test=test,
        no_test=no_test,
        tensorboard=tensorboard,
        progress=progress,
    )
    with processes.joined(options.device), dispatch.backend(backend):
        began = None
        if resume:
            began = processes.from_first(lambda: _began(data, options.model, out, folds))
        splits = read_training_data(data, how := options.training_reading(began))
        name = options.model or (began.blueprint.name if began else default_model(splits["train"]))
        if dry_run:
            counts = {split: len(each) for split, each in splits.items()}
            roles = {"columns": how.account.columns, "files": how.account.files}
            return {**roles, "examples": counts, "model": name}
        options = dataclasses.replace(options, model=name, reading=how.asked)
        with folder.reserve(out or None, base_name(data, name), resume, overwrite) as run:
            if folds:
                return cross_validate(options, splits, run, folds, refit, resume)
            planned = plan(options, splits, run, resume)
            return carry_out(planned, lambda: None if resume else folder.remove_folds(run))[1]


def _began(data: Data, name: str | None, out: Source | None, folds: int | None) -> RunSpec | None:
    """The specification of the run to resume, or of its first fold."""
    # Which model is the default depends on the data, and that is not read yet.
    names = [name] if name else Objective.default_models.values()
    runs = [folder.given(out)] if out else [folder.newest(base_name(data, each)) for each in names]
    runs = [folder.of_fold(each, 1) for each in runs] if folds else runs
    return next((read_spec(run) for run in runs if (run / folder.RESUME).is_file()), None)
