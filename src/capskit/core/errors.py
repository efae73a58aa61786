"""Errors that a user can put right, and the user's own words in messages."""

import contextlib
import difflib
import importlib.util
import re
import shlex
from collections.abc import Iterable, Iterator

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")
_on_command_line = False


class CapskitError(ValueError):
    """Bad input, with a message that names the cause and what to do about it."""


@contextlib.contextmanager
def naming_flags() -> Iterator[None]:
    """Within the block, messages name the command line's flags and not Python's arguments."""
    global _on_command_line
    _on_command_line = True
    try:
        yield
    finally:
        _on_command_line = False


def on_command_line() -> bool:
    return _on_command_line


def option(name: str, value: object = None) -> str:
    """An option as the user would write it: `--batch-size 8`, or in Python `batch_size=8`."""
    if not _on_command_line:
        return f"`{name}`" if value is None else f"`{name}={value!r}`"
    flag = f"--{name.replace('_', '-')}"
    return flag if value is None or value is True else f"{flag} {shlex.quote(str(value))}"


def printable(text: str) -> str:
    """Spells out control characters, so that a file name cannot steer a terminal or a page."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def require_extra(extra: str, user: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise CapskitError(
            f"{user} needs {first_few(missing)}. Add the extra: pip install 'capskit[{extra}]'."
        )


def first_few(names: Iterable[str], most: int = 10) -> str:
    """A list for a message, cut short after `most` names."""
    listed = list(names)
    return ", ".join(listed[:most]) + (", ..." if len(listed) > most else "")


def unknown_name(noun: str, name: object, known: Iterable[str]) -> CapskitError:
    """The error for a name that is not in a table, with the nearest one that is."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return CapskitError(f"There is no {noun} {name!r}.{guess} Choose from: {', '.join(names)}.")
