"""The page's scene view, with its values as static/scenes.js reads them."""

from typing import Any, cast

import torch

from capskit.data.scenes import Scenes
from capskit.inputs.tiles import Tile, shown_part
from capskit.models.geometric.detector import Detector
from capskit.models.geometric.geometric import Geometric
from capskit.reporting.findings import scenes
from capskit.reporting.page.embedding import numbers
from capskit.reporting.page.section import Section
from capskit.reporting.report_data import ReportData


def section(report_data: ReportData) -> Section | None:
    model = cast(Detector, report_data.model)
    if not (shown := scenes.scenes_of(report_data, model)):
        return None
    made = not isinstance(report_data.sample.examples, Scenes)
    data: dict[str, Any] = {
        "side": scenes.SIDE,
        "classes": model.classes,
        "oriented": model.oriented.tolist(),
        "scenes": [list(map(_view, scenes.views_of(each, model, made))) for each in shown],
    }
    values = {
        "choices": [
            Tile("image", shown_part(each.picture).clamp(0, 1) * each.real) for each in shown
        ],
        "data": data,
        "made": made,
        "turns": scenes.TURNS,
        "iterations": getattr(model.config, "iterations", 0),
        "steps": len(data["scenes"][0][0]["steps"]),
        "has_parts": isinstance(model, Geometric),
    }
    return Section("scenes", "Scenes", "scenes.html", values)


def _view(view: scenes.View) -> dict[str, Any]:
    """A part is [x, y, angle], and a vote is [class, weight in %, x, y, angle]."""
    votes = []
    if view.votes:
        entries = [view.votes.type[..., None], 100 * view.votes.weight[..., None]]
        votes = numbers(torch.cat([*entries, view.votes.pose[..., :3]], 2), 1)
    steps = list(map(_step, view.steps))
    return {"parts": numbers(view.parts[:, :3], 1), "votes": votes, "steps": steps}


def _step(step: scenes.Step) -> dict[str, Any]:
    found = step.objects
    names = "label", "score", "centre", "angle", "scale", "box"
    columns = [numbers(getattr(found, name), 2) for name in names]
    return {
        "objects": [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)],
        "owner": step.owner.tolist(),
        "share": numbers(step.share, 2),
        "group": step.group.tolist(),
    }
