"""Errors that a user can put right, and the user's own words in messages."""

import difflib
import importlib.util
import re
from collections.abc import Iterable

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


class CapskitError(ValueError):
    """Bad input, with a message that names the cause and the way out."""


def printable(text: str) -> str:
    """Spells out control characters, so that a file name cannot steer a terminal or a page."""
    return _CONTROL.sub(lambda found: found[0].encode("unicode_escape").decode(), text)


def require_extra(extra: str, user: str, *modules: str) -> None:
    if missing := [name for name in modules if importlib.util.find_spec(name) is None]:
        raise CapskitError(
            f"{user} needs {some(missing)}. Add the extra: pip install 'capskit[{extra}]'."
        )


def some(names: Iterable[str], most: int = 10) -> str:
    """The first few, for a message."""
    listed = list(names)
    return ", ".join(listed[:most]) + (", ..." if len(listed) > most else "")


def unknown_name(kind: str, name: object, known: Iterable[str]) -> CapskitError:
    """The error for a name that is not in a table, with the nearest one that is."""
    names = sorted(known)
    nearest = difflib.get_close_matches(str(name), names, n=1)
    guess = f" Did you mean {nearest[0]!r}?" if nearest else ""
    return CapskitError(f"There is no {kind} {name!r}.{guess} Choose from: {', '.join(names)}.")
