"""The results of `predict` and `detect`, as they come."""

import csv
import json
import re
import sys
from collections.abc import Iterable

from capskit.cli.output import Result
from capskit.core.errors import printable

_POSE, _BOX = ("score", "x", "y", "angle", "scale"), ("left", "top", "right", "bottom")
_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")


def show(results: Iterable[Result], as_json: bool) -> None:
    """JSON Lines, or CSV with a column for each score and each pose entry."""
    writer = csv.writer(sys.stdout, lineterminator="\n")
    for index, result in enumerate(results):
        if as_json:
            print(json.dumps(result))
            continue
        numbers = {f"score_{label}": value for label, value in result["scores"].items()}
        for name, pose in result.get("poses", {}).items():
            numbers |= {f"pose_{name}_{entry}": value for entry, value in enumerate(pose)}
        for at, part in enumerate(result.get("parts", [])):
            numbers[f"part_{at}_presence"] = part["presence"]
            numbers |= {
                f"part_{at}_pose_{entry}": value for entry, value in enumerate(part["pose"])
            }
            numbers |= {} if part["object"] is None else {f"part_{at}_object": part["object"]}
        if index == 0:
            writer.writerow(map(_cell, ["input", "label", *numbers]))
        label = result["label"] or ""
        texts = _cell(result["input"]), _cell(label if isinstance(label, str) else "|".join(label))
        writer.writerow(
            [
                *texts,
                *(
                    value if isinstance(value, int) else f"{value:.6f}"
                    for value in numbers.values()
                ),
            ]
        )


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
            row = [
                _cell(result["input"]),
                _cell(found["label"]),
                *map(found.get, _POSE),
                *found["box"],
            ]
            writer.writerow([*row, json.dumps(found["parts"])] if parts else row)


def _cell(text: str) -> str:
    """A leading apostrophe keeps a spreadsheet from running text as a formula."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) and not _NUMBER.fullmatch(text)
    return printable(f"'{text}" if is_formula else text)
