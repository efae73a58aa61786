"""The folder of an experiment, with its `experiment.json`."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from capskit.core.errors import CapskitError, option
from capskit.data.sources import Source
from capskit.runs import processes
from capskit.runs.storage import folder

AGENDA = "experiment.json"


@contextlib.contextmanager
def reserve(out: Source | None, base_name: str, resume: bool) -> Iterator[Path]:
    """An agenda that no run has followed is removed again."""
    if processes.launched():
        raise CapskitError("An experiment runs in one process; torchrun is for train and evaluate.")
    # Allowed to overwrite, only so that a run's folder gets the message below.
    with folder.reserve(out or None, base_name, resume, overwrite=not resume) as root:
        if not resume and (any(root.glob(folder.MODEL)) or any(root.glob(f"*/{folder.RESUME}"))):
            go_on = f"Add {option('resume', True)} to go on with them, or choose"
            remedy = go_on if (root / AGENDA).is_file() else "Choose"
            raise CapskitError(f"{root} already holds runs. {remedy} another {option('out')}.")
        try:
            yield root
        finally:
            if not (resume or any(root.glob(f"*/{folder.RESUME}"))):
                (root / AGENDA).unlink(missing_ok=True)
