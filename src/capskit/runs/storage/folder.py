"""A run's folder and the files in it."""

import contextlib
import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import filelock

from capskit.core.errors import CapskitError, option
from capskit.data.sources import Source
from capskit.runs import processes
from capskit.runs.storage import files

MODEL = "model.safetensors"
RESUME = files.RESUME
VALIDATION = "validation.safetensors"
METRICS = "metrics.jsonl"
FOLDS, FOLD_OPTIONS, PREDICTIONS = "folds.json", "fold-options.json", "out-of-fold.csv"
SEEN = "seen.safetensors"
REPORT = "report.html"
_LOCK = ".lock"
_FILES = (RESUME, MODEL, VALIDATION, SEEN, METRICS)
TRAINED = ("mnist-compact", "mnist-matrix", "mnist-scae")  # runs that come with the package


def is_shipped(run: object) -> bool:
    """A folder of the same name wins."""
    return isinstance(run, str) and run in TRAINED and not Path(run).exists()


def located(run: Source) -> Path:
    return (
        Path(__file__).parents[2] / "trained" / run if is_shipped(run) else Path(run).expanduser()
    )


@contextlib.contextmanager
def reserve(out: Source | None, base_name: str, resume: bool, overwrite: bool) -> Iterator[Path]:
    """Holds a run's folder against other runs. A folder that stays empty is removed again.

    With no `out`, it is the next of runs/NAME, runs/NAME-2 and so on; to resume, the last.
    """
    with contextlib.ExitStack() as held:
        reservation = _reserve(out, base_name, resume, overwrite)
        yield processes.from_first(lambda: held.enter_context(reservation))


@contextlib.contextmanager
def _reserve(out: Source | None, base_name: str, resume: bool, overwrite: bool) -> Iterator[Path]:
    if resume and overwrite:
        raise CapskitError(
            f"{option('resume', True)} keeps a run and {option('overwrite', True)} replaces it; "
            "give only one."
        )
    run = _numbered(base_name, 0 if resume else 1) if out is None else Path(out).expanduser()
    run = given(run) if resume else run
    new = [path for path in (run, *run.parents) if not path.exists()]
    try:
        ahead = itertools.count(1)
        while not _make(run) and out is None and not resume:  # another run took the name first
            run = _numbered(base_name, next(ahead))
        with _locked(run):
            if not (resume or overwrite) and holds_run(run):
                resumable = any((each / RESUME).exists() for each in (run, of_fold(run, 1)))
                go_on = f"{option('resume', True)} to go on with it, " if resumable else ""
                raise CapskitError(
                    f"{run} already holds a run. Add {go_on}{option('overwrite', True)} to replace "
                    f"it, or choose another {option('out')}."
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


def of_checkpoint(file: Path | None) -> Path | None:
    """A checkpoint under another name has nothing to do with the files beside it."""
    return file.parent if file and file.name == MODEL else None


def newest(base_name: str) -> Path:
    return _numbered(base_name, 0)


def _numbered(base_name: str, ahead: int) -> Path:
    names = (path.name for path in Path("runs").glob("*"))
    found = (re.fullmatch(rf"{re.escape(base_name)}(?:-([1-9][0-9]*))?", name) for name in names)
    number = max((int(match[1] or 1) for match in found if match), default=0) + ahead
    return Path("runs", f"{base_name}-{number}" if number > 1 else base_name)


def _make(run: Path) -> bool:
    """Whether the folder is new."""
    try:
        run.mkdir(parents=True)
    except OSError as error:
        if run.is_dir():
            return False
        raise CapskitError(
            f"Cannot make the folder {run}: {error.strerror}. Choose another {option('out')}."
        ) from error
    return True


@contextlib.contextmanager
def _locked(run: Path) -> Iterator[None]:
    """The lock ends with its process, however that ends."""
    lock = filelock.FileLock(run / _LOCK, timeout=0)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise CapskitError(
            f"Another run is training in {run}; choose another {option('out')}."
        ) from None
    except (OSError, NotImplementedError):  # some network file systems have no locks
        pass
    try:
        yield
    finally:
        with contextlib.suppress(OSError):
            (run / _LOCK).unlink()
        lock.release()


def remove(run: Path, names: Iterable[str]) -> None:
    for name in names:
        (run / name).unlink(missing_ok=True)


def of_fold(run: Path, number: int) -> Path:
    return run / f"fold-{number}"


def remove_folds(run: Path, spared: Path | None = None) -> None:
    """Removes the files of an earlier cross-validation."""
    remove(run, [FOLDS, FOLD_OPTIONS, PREDICTIONS])
    for each in filter(Path.is_dir, set(run.glob("fold-[0-9]*")) - {spared}):
        remove_run(each)
        with contextlib.suppress(OSError):  # the user's own files stay
            each.rmdir()


def remove_run(run: Path) -> None:
    remove(run, [*_FILES, REPORT])


def holds_run(run: Path) -> bool:
    return any((each / name).exists() for each in (run, of_fold(run, 1)) for name in _FILES)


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
