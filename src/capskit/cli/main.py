"""The process around a command: its allocator, its signals and its exit status."""

import ctypes
import io
import os
import re
import signal
import sys
from collections.abc import Sequence

from capskit.cli.commands import app
from capskit.core import terminal
from capskit.core.errors import CapskitError, naming_flags, printable

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4
_OUT_OF_MEMORY = re.compile("can't allocate memory|not enough memory|out of memory")


def main() -> None:
    keep_freed_memory()
    # Unwinding, unlike the default, takes the progress bar down and gives the cursor back.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    if "MASTER_ADDR" in os.environ and os.environ.get("RANK", "0") != "0":  # under torchrun
        terminal.errors.quiet, sys.stdout = True, io.StringIO()
    run(sys.argv[1:])


def run(arguments: Sequence[str]) -> None:
    """Runs one command. Always ends in SystemExit."""
    try:
        with terminal.showing_messages(), naming_flags():
            app(list(arguments), prog_name="capskit")
    except (CapskitError, OSError) as error:
        _fail(str(error))
    except (MemoryError, RuntimeError, TypeError) as error:
        # PyTorch has no exception class for the CPU's allocator, nor for the gaps in MPS.
        if isinstance(error, MemoryError) or _OUT_OF_MEMORY.search(str(error)):
            _fail("Out of memory. Use a smaller --batch-size, smaller images or --model compact.")
        if re.search(r"\bMPS\b", str(error)):
            _fail(f"Apple's MPS cannot run this; use --device cpu. ({str(error)[:200]})")
        raise


def _fail(message: str) -> None:
    terminal.errors.quiet = False  # it may be this process alone that fails
    terminal.errors.print(f"Error: {printable(message)}", style="red")
    sys.exit(2)


def keep_freed_memory() -> None:
    """Otherwise glibc maps and zeroes every large tensor anew, which can double a step's time."""
    if sys.platform == "linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)
