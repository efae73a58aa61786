"""The results of `predict`, `detect` and `segment`, as they come."""

import csv
import itertools
import json
import sys
from collections.abc import Callable, Iterable

from capskit.cli.output import Result
from capskit.core.spreadsheets import cell

_POSE, _BOX = ("score", "x", "y", "angle", "scale"), ("left", "top", "right", "bottom")


def show(results: Iterable[Result], as_json: bool) -> None:
    """JSON Lines, or CSV with a column for each score and each pose entry."""
    _show_rows(results, as_json, _columns)


def _show_rows(
    results: Iterable[Result], as_json: bool, columns_of: Callable[[Result], dict[str, object]]
) -> None:
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for index, result in enumerate(results):
        if as_json:
            print(json.dumps(result))
            continue
        columns = columns_of(result)
        if index == 0:
            writer.writerow(map(cell, columns))
        writer.writerow(columns.values())


def _columns(result: Result) -> dict[str, object]:
    origin = itertools.takewhile(lambda key: key not in ("label", "value"), result)
    columns: dict[str, object] = {key: cell(str(result[key])) for key in origin}
    numbers = {f"score_{label}": value for label, value in result["scores"].items()}
    if "value" in result:
        several, numbers = len(result["scores"]) > 1, {}
        for name, value in result["scores"].items():
            columns[f"value_{name}" if several else "value"] = f"{value:.7g}"
    else:
        label = result["label"] or ""
        columns["label"] = cell(label if isinstance(label, str) else "|".join(label))
    for label, value in result.get("probabilities", {}).items():
        numbers[f"probability_{label}"] = value
    numbers |= {name: result[name] for name in ("novelty", "unfamiliar") if name in result}
    for name, pose in result.get("poses", {}).items():
        numbers |= {f"pose_{name}_{entry}": value for entry, value in enumerate(pose)}
    for at, part in enumerate(result.get("parts", [])):
        numbers[f"part_{at}_presence"] = part["presence"]
        numbers |= {f"part_{at}_pose_{entry}": value for entry, value in enumerate(part["pose"])}
        numbers |= {} if part["object"] is None else {f"part_{at}_object": part["object"]}
    columns |= {name: it if isinstance(it, int) else f"{it:.6f}" for name, it in numbers.items()}
    if "explanation" in result:
        columns["explanation"] = cell(result["explanation"])
    return columns


def show_objects(results: Iterable[Result], as_json: bool, parts: bool) -> None:
    """JSON Lines, or CSV with a row for each object. Its parts are one cell of JSON."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for index, result in enumerate(results):
        if as_json:
            print(json.dumps(result))
            continue
        if index == 0:
            writer.writerow(["input", "label", *_POSE, *_BOX, *["parts"] * parts])
        for found in result["objects"]:
            names = cell(result["input"]), cell(found["label"])
            row = [*names, *map(found.get, _POSE), *found["box"]]
            writer.writerow([*row, json.dumps(found["parts"])] if parts else row)


def show_areas(results: Iterable[Result], as_json: bool) -> None:
    """JSON Lines, or CSV with a column for each class."""

    def columns_of(result: Result) -> dict[str, object]:
        areas = {f"area_{name}": area for name, area in result["areas"].items()}
        return {"input": cell(result["input"]), "mask": cell(result["mask"]), **areas}

    _show_rows(results, as_json, columns_of)
