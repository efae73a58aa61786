"""A run's metrics as TensorBoard's events."""

import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path

from capskit.runs import processes

FOLDER = "tensorboard"
_POSITIONS = ("step", "epoch", "seconds", "examples")


@contextlib.contextmanager
def recording(run: Path, first_step: int) -> Iterator[Callable[[dict[str, object]], None] | None]:
    """Gives what takes each line of the metrics. Earlier events after `first_step` are hidden."""
    if processes.rank():
        yield None
        return
    from torch.utils.tensorboard import SummaryWriter

    with SummaryWriter(str(run / FOLDER), purge_step=first_step + 1, flush_secs=10) as writer:

        def record(line: dict[str, object]) -> None:
            for name, value in line.items():
                if isinstance(value, float) and name not in _POSITIONS:
                    writer.add_scalar(f"{name}/{line['split']}", value, line["step"])

        yield record
