"""Messages and the progress bar, on standard error."""

import contextlib
import functools
import logging
import math
import sys
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, ParamSpec

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from capskit.core.errors import on_command_line, printable

if TYPE_CHECKING:
    from capskit.runs.training.loop import Progress

_SECONDS_PER_LINE = 15

Options = ParamSpec("Options")

errors = Console(
    stderr=True, markup=False, emoji=False, highlight=False, soft_wrap=True, force_jupyter=False
)


class _Messages(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.warned = set[str]()  # the runs of an experiment would repeat each other

    def emit(self, record: logging.LogRecord) -> None:
        warning, text = record.levelno >= logging.WARNING, printable(record.getMessage())
        if text in self.warned:
            return
        if warning:
            self.warned.add(text)
        errors.print(f"Warning: {text}" if warning else text, style="yellow" if warning else None)


@contextlib.contextmanager
def showing_messages() -> Iterator[None]:
    logger, handler = logging.getLogger("capskit"), _Messages()
    level = logger.level
    logger.setLevel(logging.INFO)
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)
        logger.setLevel(level)


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[["Progress"], None]]:
    """A bar on a terminal; elsewhere a line now and then."""
    columns = BarColumn(bar_width=16), TextColumn("{task.description}", markup=False)
    bar = Bar(*columns, console=errors, refresh_per_second=2, redirect_stdout=False, transient=True)
    task = bar.add_task("", total=1)

    def show(progress: "Progress") -> None:
        bar.update(task, completed=progress.done, description=_status(progress))
        bar.start()

    try:
        yield show if errors.is_terminal else _in_lines()
    finally:
        if errors.is_terminal:
            bar.stop()


def shown_in_notebooks(
    command: Callable[Options, dict[str, Any]],
) -> Callable[Options, dict[str, Any]]:
    """In Jupyter, a command tells what the command line would, unless it is given `progress`."""

    @functools.wraps(command)
    def run(*arguments: Options.args, **options: Options.kwargs) -> dict[str, Any]:
        if "ipykernel" not in sys.modules or options.get("progress") or on_command_line():
            return command(*arguments, **options)
        # Jupyter paints the standard error red, as if something were wrong.
        with contextlib.redirect_stderr(sys.stdout), showing_messages():
            options["progress"] = _in_lines()
            return command(*arguments, **options)

    return run


def _in_lines() -> Callable[["Progress"], None]:
    last_line = -math.inf

    def show(progress: "Progress") -> None:
        nonlocal last_line
        # An experiment's next run starts its clock again.
        if progress.seconds >= 1 and not 0 <= progress.seconds - last_line < _SECONDS_PER_LINE:
            last_line = progress.seconds
            errors.print(_status(progress))

    return show


def _status(progress: "Progress") -> str:
    minutes, seconds = divmod(round(progress.seconds * (1 / progress.done - 1)), 60)
    kept = "" if progress.accuracy is None else f", validation {progress.accuracy:.2%}"
    return (
        f"{progress.done:4.0%}, {minutes}:{seconds:02} left, "
        f"epoch {progress.epoch}, loss {progress.loss:.4f}{kept}"
    )
