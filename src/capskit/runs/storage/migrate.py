"""The only code that knows format 1. It turns old JSON and tensors into today's as a file opens.

Early files of that format lack the keys that were added to it later.
"""

import hashlib
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from capskit.core import settings
from capskit.data.copies import copies_within, grouped_with_copies
from capskit.data.examples import Examples, Splits
from capskit.data.order import epoch_order, shuffled
from capskit.data.schema import Schema, TableLayout
from capskit.inputs.registry import unfitted
from capskit.models.configs import keys_by_path
from capskit.models.registry import MODELS
from capskit.objectives.registry import OBJECTIVES, objective_of
from capskit.routing import Routing
from capskit.runs.spec import RunSpec

Tensors = dict[str, Tensor]
Header = dict[str, Any]

_TRAINED_ON = "capskit.trained_on"
# What a config that lacks a setting behaved as, where today's default differs.
_EARLY_SETTINGS: dict[str, Header] = {
    "scae": {"graph_share": 0, "claims": "whole", "first_stiffness": 40, "rounds": 1},
    "constellation": {"views": 1},
    "sequence": {"differences": False},
}
_ROUTING_SETTINGS: dict[str, Header] = {
    "dynamic": {"vote_scale": 1},
    "kmeans": {"activation": "members"},
    "self": {"sharpness": 1, "leak": False},
    "variational": {"entries": "sum"},
}
_REFIT_SAMPLE = 500  # training examples that stood in for the validation split of a refit
_SEARCHED_FOR_COPIES = 20_000  # in larger training sets, no near-copies were kept together


def upgraded(kind: str, tensors: Tensors, header: Header) -> tuple[Tensors, Header]:
    """The contents of a file of format 1, as format 2 has them."""
    tensors = {name: each for name, each in tensors.items() if not name.endswith(_TRAINED_ON)}
    if kind in ("model", "resume"):
        header = header | _blueprint(header)
    if kind == "resume":
        position, best = header["position"], header["position"]["best_accuracy"]
        is_accuracy = best >= 0 and header["task"]["objective"] != "regression"
        position |= {"best_score": best, "best_accuracy": best if is_accuracy else None}
        header.setdefault("reading", {})
    if kind == "seen":
        tensors["trained"] = torch.arange(len(tensors["keys"])) < header["training"]
    if kind == "validation":
        labels = tensors["labels"]
        objective = "multi_label" if labels.dtype == torch.bool else "classes"
        if labels.is_floating_point():
            objective = "scenes" if header["inputs"] == "scene" else "regression"
        header |= {"objective": objective, "split": "validation"}
    return tensors, header


def _blueprint(header: Header) -> Header:
    """The preprocessing was one flat record for all kinds, with the sizes of objects in it."""
    model, task, flat = header["model"], dict(header["task"]), dict(header["preprocessing"])
    labelling = "multi_label" if task.get("several") else "classes"
    task.setdefault("objective", objective_of(MODELS.named(model).learns, labelling).name)
    if flat.get("usual_sizes"):
        sizes = "usual_sizes", "usual_boxes", "scale_ranges", "crop_sizes", "mark_counts"
        task["measured"] = {name: flat[name] for name in sizes}
    name = flat.get("kind", "image")
    flat.setdefault("frame", flat["shape"][1:] if name == "image" else [])
    if name == "signal":
        name = "framed signal" if flat["frame"] else "features" if flat.get("features") else name
    if name == "text" and flat.get("legacy", True):  # only the first column of texts was read
        flat["columns"] = flat.get("columns", [])[:1]
    table = {key: flat[key] for key in vars(TableLayout()) if key in flat}
    if role := {"paths": "file", "text": "text", "numbers": "number"}.get(flat.get("content", "")):
        table["roles"] = [role] * len(flat["input_positions"])
    schema = {key: flat[key] for key in vars(Schema()) if key in flat} | {"table": table}
    return {
        "config": _config(model, header["config"]),
        "task": task,
        "input": flat | {"name": name, "schema": schema},
    }


def _config(model: str, saved: Header) -> Header:
    config = _EARLY_SETTINGS.get(model, {}) | saved
    default = MODELS.named(model).default_config
    values = settings.by_path(default)
    for path, key in keys_by_path(default).items():
        if isinstance(values[path], Routing):
            for name, value in _ROUTING_SETTINGS.get(saved.get(key, ""), {}).items():
                config[f"{path}.{name}"] = value
    return config


def trained_on(path: Path) -> Tensor:
    """The hashes of its training examples that a model or resume file of format 1 holds."""
    with path.open("rb") as file:
        names = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    for name in (name for name in names if name.endswith(_TRAINED_ON)):
        return safetensors.torch.load(path.read_bytes())[name]
    return torch.empty(0, dtype=torch.long)


def rows_of(spec: RunSpec, data: Splits) -> Tensors:
    """Format 1 saved no split, so it is drawn again. Empty, if the digest is that of other data."""
    objective, recipe, seed = OBJECTIVES[spec.blueprint.task.objective], spec.recipe, spec.seed
    fill = getattr(spec.blueprint.input, "filled", lambda same: same)  # the readers did that
    whole, *given = (fill(data[name]) for name in ("train", "validation") if name in data)
    rows = {"train": torch.arange(len(whole)), "validation": torch.arange(0)}
    if (
        _digest(map(objective.targets_of, (whole, shuffled(whole, 0, _REFIT_SAMPLE))))
        == spec.data_digest
    ):
        return rows
    # Early runs kept no copies together. The digest tells, as it includes the groups.
    for examples in (whole, grouped_with_copies(whole, copies_of("searched", whole))):
        if _digest(map(objective.targets_of, (examples, *given))) != spec.data_digest:
            continue
        if given:
            return rows | {"validation": epoch_order(len(given[0]), seed, 0)}
        parts = objective.hold_out(examples, recipe.validation, recipe.max_validation, seed)
        return rows | {name: examples.places_of(each) for name, each in parts.items()}
    return {}


def _digest(splits: Iterable[Examples]) -> str:
    digest = hashlib.sha256()
    for examples in splits:
        examples.add_to(digest)
        if examples.groups is not None:
            digest.update("\n".join(examples.groups).encode(errors="replace"))
    return digest.hexdigest()


def upgraded_agenda(saved: Header) -> Header:
    """Of a cross-validation, there were only the options, as strings."""
    if "options" not in saved:
        options = saved | {"copies_together": 1}
        saved = {"name": "cross-validation", "budget": {}, "options": options}
    copies = "searched" if saved["options"].pop("copies_together", False) else []
    return saved | {"format_version": 1, "copies": copies}


def copies_of(saved: Any, training: Examples) -> list[list[int]]:
    """Those that an agenda's runs kept together. Format 1 saved only whether it searched."""
    if saved != "searched":
        return list(saved)
    sketches = unfitted(training).sketches(training)
    searched = len(training) <= _SEARCHED_FOR_COPIES
    return copies_within(sketches if searched else sketches.of_keys(sketches.keys))
