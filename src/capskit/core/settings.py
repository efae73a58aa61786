"""Settings are frozen dataclasses. This sets their fields from text or JSON, and checks them."""

import dataclasses
import math
import numbers
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any, Literal, TypeVar

from capskit.core.errors import CapskitError, unknown_name

Settings = TypeVar("Settings")

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True}
_TRUTHS |= {"false": False, "no": False, "off": False, "0": False}
_EXPECTED = {bool: "true or false", int: "a whole number", float: "a number", str: "a name"}


def flatten(settings: Any) -> dict[str, Any]:
    """Every field by its own name, those of nested settings included."""
    found: dict[str, Any] = {}
    for field in dataclasses.fields(settings):
        value = getattr(settings, field.name)
        found |= flatten(value) if dataclasses.is_dataclass(value) else {field.name: value}
    return found


def override(settings: Settings, values: Mapping[str, object]) -> Settings:
    """A copy with the fields that `values` names, at any depth. Other names are passed over."""
    hints = typing.get_type_hints(type(settings))
    changes = {}
    for field in dataclasses.fields(typing.cast(Any, settings)):
        current = getattr(settings, field.name)
        if dataclasses.is_dataclass(current):
            changes[field.name] = override(current, values)
        elif field.name in values:
            changes[field.name] = convert(field.name, values[field.name], hints[field.name])
    return dataclasses.replace(typing.cast(Any, settings), **changes)


def require_known(values: Iterable[str], known: Iterable[str], owner: str) -> None:
    names = set(known)
    for name in values:
        if name not in names:
            raise unknown_name(f"{owner} setting", name, names)


def convert(name: str, value: Any, hint: Any) -> Any:
    """`value` as the type `hint`. Text is read the way people type it after `--set name=`."""
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin in (types.UnionType, typing.Union):
        if type(None) in options and str(value).lower() in ("none", "null"):
            return None
        return value if callable(value) else convert(name, value, options[0])
    if origin is Literal:
        if value not in options:
            raise unknown_name(name, value, options)
        return value
    if origin is tuple:
        if isinstance(value, str):
            value = value.strip("()[] ").replace(",", " ").split()
        items = value if isinstance(value, Iterable) else [value]
        return tuple(convert(name, item, options[0]) for item in items)
    try:
        if hint is bool:
            return _TRUTHS[str(value).lower()]
        converted = hint(str(value))  # through text, so that 2.5 and True are no whole numbers
        if hint is str or math.isfinite(converted):
            return converted
    except (KeyError, ValueError):
        pass
    raise CapskitError(f"{name} must be {_EXPECTED[hint]}, got {value!r}.")


def require_counts(**counts: object) -> None:
    """Each value, or each item of a tuple, must be a whole number of at least 1."""
    for name, value in counts.items():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, bool) or not isinstance(item, numbers.Integral) or int(item) < 1:
                raise CapskitError(f"{name} must be a whole number of at least 1, got {item!r}.")


def require_flags(**flags: object) -> None:
    for name, value in flags.items():
        if value not in (True, False):
            raise CapskitError(f"{name} must be True or False, got {value!r}.")


def require_range(settings: object, names: Iterable[str], low: float, high: float) -> None:
    for name in names:
        if not low <= (value := getattr(settings, name)) <= high:
            bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
            raise CapskitError(f"{name} must be {bounds}, got {value!r}.")


def require_choices(settings: object, *names: str) -> None:
    """Each named field, annotated with a Literal, must hold one of its values."""
    hints = typing.get_type_hints(type(settings))
    for name in names:
        convert(name, getattr(settings, name), hints[name])
