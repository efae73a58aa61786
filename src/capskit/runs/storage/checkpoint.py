"""`model.safetensors`: everything that it takes to use a trained model."""

import copy
import logging
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.sources import Source
from capskit.models import configs
from capskit.models.base import Model
from capskit.models.blueprint import Blueprint
from capskit.runs.storage import files, folder
from capskit.runs.storage.allocation import AllocationLimit, TooLargeError

log = logging.getLogger(__name__)

Run = Source | Model  # a run's folder, its checkpoint, or a model in memory

Settings = Mapping[str, object]
_ESTIMATES = "capskit.estimates."


def load(run: Source, set: Settings | None = None) -> Model:
    """The model of a run's folder or `model.safetensors`, on the CPU and in eval mode.

    `model.classes` names the columns of `model(**model.preprocess(inputs)).scores`.

    Args:
        run: may also be "mnist-compact", "mnist-matrix" or "mnist-scae", which come trained.
        set: settings to change that leave the shapes of the weights alone, such as `iterations`.
    """
    if not isinstance(run, str | os.PathLike):
        raise CapskitError(f"Expected a run's path or a capskit.Model, got a {type(run).__name__}.")
    path = _file_of(folder.located(run))
    with files.reading(path):
        exists = path.is_file()
    if not exists:
        below = [str(each.parent) for each in sorted(path.parent.glob(f"*/{path.name}"))]
        raise CapskitError(
            f"There is no checkpoint at {path}. Give a folder that `capskit train` wrote, or its "
            f"{folder.MODEL}, or one of {', '.join(folder.TRAINED)}."
            + (f" There are runs in {first_few(below, 3)}." if below else "")
        )
    contents = files.read_tensors(path, "model")
    with files.parsing(path):
        model = restore(*contents)
    model.origin = path.absolute()
    if model.unfinished:
        log.warning(
            "%s was stopped before its last step, which fits its clusters or thresholds. Finish "
            "it with %s or, in your own loop, with model.finish(batches).",
            *(run, option("resume", True)),
        )
    return _with_settings(model, set)


def _with_settings(model: Model, options: Settings | None) -> Model:
    if not options:
        return model
    blueprint = Blueprint.of(model)
    config = configs.configure(model.config, options)
    configs.require_known(options, config, (), blueprint.name)
    try:
        changed = restore(tensors(model), blueprint._replace(config=config).as_json())
    except (RuntimeError, TooLargeError) as error:
        raise CapskitError(
            f"With these values of {first_few(options)}, the model would need other weights than "
            f"it has learned. Train a new one, perhaps from this with {option('init')}."
        ) from error
    changed.origin = model.origin
    if changed.config != model.config:
        changed.estimates = {}  # probabilities and novelty were fitted under the old settings
    return changed


def save(model: Model, path: Source) -> None:
    """Writes a checkpoint that `load` and every command open.

    `model` comes from `create_model` or `load`, and may have been trained in any loop. A `path`
    without a suffix is a folder, and gets `model.safetensors`.
    """
    if not isinstance(model, Model):
        raise CapskitError(
            f"save takes a capskit.Model, but got a {type(model).__name__}. For a compiled or "
            "wrapped model, pass the one inside."
        )
    _require_rebuildable(model)
    if model.estimates and model.estimates["checksum"] != checksum_of(model):
        model = opened(model)
        model.estimates = {}  # they were fitted to other weights
    file = _file_of(path)
    file = file if file.suffix else file / folder.MODEL
    if file.name == folder.MODEL and os.path.exists(file.parent / folder.RESUME):
        raise CapskitError(
            f"{file.parent} holds a run, and resuming it would replace these weights. Save them "
            "in another folder, or under another name."
        )
    with files.writing(file):
        file.parent.mkdir(parents=True, exist_ok=True)
    write(model, file)


def _require_rebuildable(model: Model) -> None:
    configs.require_restorable(model.config, model.default_config)
    try:
        _require_same_answers(opened(model), restore(tensors(model), Blueprint.of(model).as_json()))
    except RuntimeError as error:
        raise CapskitError(
            "This model could not be loaded again, as its layers are not those that its config "
            f"builds. {' '.join(str(error).split())[:300]}"
        ) from error


@torch.no_grad()
def _require_same_answers(model: Model, restored: Model) -> None:
    """A replaced layer can have weights that fit, and yet compute something else."""
    answers = []
    for each in (model, restored):
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            answers.append(each.encode(*model.example_inputs(2, 7).values())[0])
    if not torch.allclose(answers[0], answers[1], rtol=1e-3, atol=1e-5, equal_nan=True):
        raise RuntimeError("The rebuilt model gives other scores.")


def opened(run: Run, set: Settings | None = None) -> Model:
    """On the CPU and in eval mode. A model in memory is copied, and so stays as it is."""
    if not isinstance(run, Model):
        return load(run, set)
    if set:  # which builds the model anew
        _require_rebuildable(run)
    # A module may have kept results of its last pass, which cannot be copied with their graph.
    kept = tree_leaves([vars(module) for module in run.modules()])
    detached = {id(each): each.detach() for each in kept if getattr(each, "grad_fn", None)}
    return _with_settings(copy.deepcopy(run, detached).float().cpu().eval(), set)


def tensors(model: Model, weights: Mapping[str, Tensor] | None = None) -> dict[str, Tensor]:
    """With the model's own weights, unless others are given."""
    estimates = files.with_prefix(_ESTIMATES, model.estimates)
    return {**(weights or model.state_dict()), **estimates}


def checksum_of(model: Model) -> Tensor:
    weights = {name: each.cpu().contiguous() for name, each in model.state_dict().items()}
    return torch.tensor(files.checksum(weights))


def write(model: Model, path: Path, weights: Mapping[str, Tensor] | None = None) -> None:
    files.write_tensors(path, "model", tensors(model, weights), Blueprint.of(model).as_json())


def restore(tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> Model:
    blueprint = Blueprint.from_json(header)
    # Initialising must not use up the caller's seed.
    with torch.random.fork_rng(devices=[]), AllocationLimit(tensors):
        model = blueprint.build()
    model.load_state_dict({it: tensors[it] for it in tensors if not it.startswith(_ESTIMATES)})
    model.estimates = files.under_prefix(_ESTIMATES, tensors)
    return model.eval()


def _file_of(run: Source) -> Path:
    path = Path(run).expanduser()
    return path / folder.MODEL if os.path.isdir(path) else path
