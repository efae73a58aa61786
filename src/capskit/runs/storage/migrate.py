"""The only code that knows format 1. It turns old JSON and tensors into today's as a file opens.

Early files of that format lack the keys that were added to it later.
"""

import json
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import Tensor

from capskit.data.copies import copies_within, grouped_with_copies
from capskit.data.examples import Examples, Splits
from capskit.data.order import epoch_order
from capskit.data.schema import Schema, TableLayout
from capskit.inputs.registry import unfitted
from capskit.models.registry import MODELS
from capskit.objectives.registry import OBJECTIVES, objective_of
from capskit.runs.spec import RunSpec

Tensors = dict[str, Tensor]
Header = dict[str, Any]

_TRAINED_ON = "capskit.trained_on"
# What a config that lacks a setting behaved as, where today's default differs.
_EARLY_SETTINGS: dict[str, Header] = {
    "scae": {"graph_share": 0, "claims": "whole", "first_stiffness": 40},
    "constellation": {"views": 1},
    "sequence": {"differences": False},
}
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
        "config": _EARLY_SETTINGS.get(model, {}) | header["config"],
        "task": task,
        "input": flat | {"name": name, "schema": schema},
    }


def trained_on(path: Path) -> Tensor:
    """The hashes of its training examples that a model or resume file of format 1 holds."""
    with path.open("rb") as file:
        names = json.loads(file.read(int.from_bytes(file.read(8), "little")))
    for name in (name for name in names if name.endswith(_TRAINED_ON)):
        return safetensors.torch.load(path.read_bytes())[name]
    return torch.empty(0, dtype=torch.long)


def rows_of(spec: RunSpec, path: Path, data: Splits) -> Tensors:
    """Format 1 saved no split, but its hashes tell it. Empty, if this is other data."""
    examples, hashes, recipe = data["train"], trained_on(path), spec.recipe
    if hasattr(spec.blueprint.input, "filled"):  # gaps were filled before the hashes were made
        examples = spec.blueprint.input.filled(examples)
    plain = Examples(examples.store, examples.labels, (), examples.kind, examples.rows)
    found = (examples if examples.words else plain).fingerprints()
    known = torch.isin(found, hashes)
    # The hashes of a run that began from another's weights are also those of that run's data.
    mostly_known = known.float().mean() >= (1 - recipe.validation) ** 2
    if not (torch.isin(hashes, found).all() or mostly_known):
        return {}
    if "validation" in data:
        validation = epoch_order(len(data["validation"]), spec.seed, 0)
        return {"train": known.nonzero()[:, 0], "validation": validation}
    # Equal examples on both sides hide the split, so it is first drawn again, as it was then.
    grouped = grouped_with_copies(examples, copies_of("searched", examples))
    objective = OBJECTIVES[spec.blueprint.task.objective]
    for candidate in (grouped, examples):
        parts = objective.hold_out(candidate, recipe.validation, recipe.max_validation, spec.seed)
        rows = {name: examples.places_of(each) for name, each in parts.items()}
        if "validation" in rows and torch.isin(found[known], found[rows["train"]]).all():
            return rows
    others = (~known).nonzero()[:, 0]
    validation = others[epoch_order(len(others), spec.seed, 0)][: recipe.max_validation]
    return {"train": known.nonzero()[:, 0], "validation": validation}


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
