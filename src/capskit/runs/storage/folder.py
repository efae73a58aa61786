"""A run's folder and the files in it."""

import contextlib
import itertools
import json
import os
import re
import sys
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from capskit.core.errors import CapskitError
from capskit.data.sources import Source
from capskit.runs import processes
from capskit.runs.storage import files

MODEL = "model.safetensors"
RESUME = "resume.safetensors"
VALIDATION = "validation.safetensors"
METRICS = "metrics.jsonl"
_FILES = (RESUME, MODEL, VALIDATION, METRICS)


@contextlib.contextmanager
def claim(out: Source | None, stem: str, resume: bool, overwrite: bool) -> Iterator[Path]:
    """Holds a run's folder against other runs. A folder that stays empty is removed again.

    With no `out`, it is the next of runs/STEM, runs/STEM-2 and so on; to resume, the last.
    """
    with contextlib.ExitStack() as held:
        yield processes.from_first(lambda: held.enter_context(_claim(out, stem, resume, overwrite)))


@contextlib.contextmanager
def _claim(out: Source | None, stem: str, resume: bool, overwrite: bool) -> Iterator[Path]:
    if resume and overwrite:
        raise CapskitError("--resume keeps a run and --overwrite replaces it; give only one.")
    run = _numbered(stem, 0 if resume else 1) if out is None else Path(out).expanduser()
    run = given(run) if resume else run
    new = [path for path in (run, *run.parents) if not path.exists()]
    try:
        ahead = itertools.count(1)
        while not _make(run) and out is None and not resume:  # another run took the name first
            run = _numbered(stem, next(ahead))
        with _locked(run):
            if not (resume or overwrite) and any((run / name).exists() for name in _FILES):
                raise CapskitError(
                    f"{run} already holds a run. Add --resume to go on with it, --overwrite to "
                    "replace it, or choose another --out."
                )
            for name in _FILES:
                for partial in run.glob(f".{name}.*.part"):  # left by a killed run
                    partial.unlink()
            yield run
    finally:
        for path in [run, *new[1:]] if new else []:
            with contextlib.suppress(OSError):
                path.rmdir()


def given(out: Source) -> Path:
    """A run's folder, for which one of its files may stand."""
    path = Path(out).expanduser()
    return path.parent if path.name in _FILES and path.is_file() else path


def newest(stem: str) -> Path:
    return _numbered(stem, 0)


def _numbered(stem: str, ahead: int) -> Path:
    names = (path.name for path in Path("runs").glob("*"))
    found = (re.fullmatch(rf"{re.escape(stem)}(?:-([1-9][0-9]*))?", name) for name in names)
    number = max((int(match[1] or 1) for match in found if match), default=0) + ahead
    return Path("runs", f"{stem}-{number}" if number > 1 else stem)


def _make(run: Path) -> bool:
    """Whether the folder is new."""
    try:
        run.mkdir(parents=True)
    except OSError as error:
        if run.is_dir():
            return False
        raise CapskitError(
            f"Cannot make the folder {run}: {error.strerror}. Choose another --out."
        ) from error
    return True


@contextlib.contextmanager
def _locked(run: Path) -> Iterator[None]:
    """The lock is on the folder itself, so it leaves no file and ends with its process."""
    if sys.platform == "win32":
        yield
        return
    import fcntl

    descriptor = os.open(run, os.O_RDONLY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise CapskitError(f"Another run is training in {run}; choose another --out.") from None
        except OSError:  # some network file systems have no locks
            pass
        yield
    finally:
        os.close(descriptor)


def write_metrics(folder: Path, records: Iterable[Mapping[str, Any]]) -> None:
    files.write_atomically(folder / METRICS, "".join(map(_line, records)).encode())


def append_metrics(folder: Path, record: Mapping[str, Any]) -> None:
    if processes.rank():
        return
    with files.writing(folder / METRICS), (folder / METRICS).open("a") as file:
        file.write(_line(record))


def read_metrics(folder: Path) -> list[dict[str, Any]]:
    """Passes over what is no record, such as the last line of a killed run."""
    records = []
    for line in (folder / METRICS).read_bytes().splitlines():
        with contextlib.suppress(ValueError):
            records.append(json.loads(line))
    return [each for each in records if isinstance(each, dict) and "split" in each]


def _line(record: Mapping[str, Any]) -> str:
    return json.dumps(record) + "\n"
