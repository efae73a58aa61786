"""Importing PyTorch quickly, for the commands that may have only one image to look at."""

import contextlib
import gc
from collections.abc import Iterator


@contextlib.contextmanager
def lasting_imports() -> Iterator[None]:
    """Modules last as long as the process, so searching them for garbage is wasted time.

    That search would run many times while they are imported, and again at the exit.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()
