"""A run's folder and the files in it."""

import itertools
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from capskit.core.errors import CapskitError
from capskit.data.sources import Source
from capskit.runs import files

MODEL = "model.safetensors"
RESUME = "resume.safetensors"
VALIDATION = "validation.safetensors"
METRICS = "metrics.jsonl"
_FILES = (RESUME, MODEL, VALIDATION, METRICS)


def default_folder(data: Source, model: str, resume: bool) -> Path:
    """The first free name of runs/DATA-MODEL, -2, -3 and so on; to resume, the last one taken."""
    first = Path("runs", f"{Path(os.path.abspath(data)).name}-{model}")
    names = (first.with_name(f"{first.name}-{n}") if n > 1 else first for n in itertools.count(1))
    taken = list(itertools.takewhile(Path.exists, names))
    if not taken:
        return first
    return taken[-1] if resume else first.with_name(f"{first.name}-{len(taken) + 1}")


def require_free(folder: Path) -> None:
    if any((folder / name).exists() for name in _FILES):
        raise CapskitError(
            f"{folder} already holds a run. Add --resume to go on with it, --overwrite to replace "
            "it, or choose another --out."
        )


def prepare(folder: Path, keep: bool) -> None:
    """Makes the folder. Removes what a killed run left half-written and, unless `keep`, the run."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise CapskitError(
            f"Cannot make the folder {folder}: {error.strerror}. Choose another --out."
        ) from error
    for name in _FILES:
        for path in [*folder.glob(f".{name}.*.part"), *([] if keep else [folder / name])]:
            path.unlink(missing_ok=True)


def write_metrics(folder: Path, records: Iterable[Mapping[str, Any]]) -> None:
    files.write_atomically(folder / METRICS, "".join(map(_line, records)).encode())


def append_metrics(folder: Path, record: Mapping[str, Any]) -> None:
    with files.writing(folder / METRICS), (folder / METRICS).open("a") as file:
        file.write(_line(record))


def _line(record: Mapping[str, Any]) -> str:
    return json.dumps(record) + "\n"
