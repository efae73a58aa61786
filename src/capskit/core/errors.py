"""Errors that a user can put right."""

import difflib
from collections.abc import Iterable


class CapskitError(ValueError):
    """Bad input, with a message that names the cause and the way out."""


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
