"""Settings are frozen dataclasses. pydantic converts and checks their values."""

import dataclasses
import functools
import numbers
import os
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Annotated, Any, TypeVar

from pydantic import ConfigDict, Field, TypeAdapter, ValidationError

from capskit.core.errors import CapskitError, on_command_line, option, unknown_name

Settings = TypeVar("Settings")

Count = Annotated[int, Field(ge=1)]
Counts = tuple[Count, ...]
CountOrZero = Annotated[int, Field(ge=0)]
Iterations = Annotated[int, Field(ge=1, le=1000)]  # bounded, so that no checkpoint runs for ever
Positive = Annotated[float, Field(gt=0)]
NonNegative = Annotated[float, Field(ge=0)]
Share = Annotated[float, Field(ge=0, le=1)]
Dropout = Annotated[float, Field(ge=0, le=0.95)]

_RULES = ConfigDict(allow_inf_nan=False, arbitrary_types_allowed=True, coerce_numbers_to_str=True)
# By the start of pydantic's name for the error.
_EXPECTED = {
    "int": "a whole number",
    "float": "a number",
    "finite": "a number",
    "bool": "true or false",
    "greater_than_equal": "at least {ge}",
    "greater_than": "above {gt}",
    "less_than_equal": "at most {le}",
}


@typing.dataclass_transform(frozen_default=True, field_specifiers=(dataclasses.field,))
def checked(cls: Any) -> Any:
    """Makes a frozen dataclass whose fields are converted to their types, or else refused."""
    further_checks = getattr(cls, "__post_init__", lambda self: None)

    def check(self: Any) -> None:
        for field in dataclasses.fields(cls):
            value = convert(field.name, getattr(self, field.name), field.type)
            object.__setattr__(self, field.name, value)
        further_checks(self)

    cls.__post_init__ = check
    return dataclasses.dataclass(frozen=True)(cls)


def convert(name: str, value: Any, hint: Any) -> Any:
    """`value` as the type `hint`. Text is read the way people type it after `--set name=`."""
    is_union = typing.get_origin(hint) in (types.UnionType, typing.Union)
    main, *alternatives = typing.get_args(hint) if is_union else [hint]
    main = main.__origin__ if typing.get_origin(main) is Annotated else main
    if type(None) in alternatives and str(value).lower() in ("none", "null"):
        return None
    if dataclasses.is_dataclass(main) and isinstance(value, typing.cast(type, main)):
        return value
    given = os.fspath(value) if isinstance(value, os.PathLike) else value
    if typing.get_origin(main) in (tuple, list):
        given = given.strip("()[] ").replace(",", " ").split() if isinstance(given, str) else given
        given = list(given) if isinstance(given, Iterable) else [given]
    elif main in (int, float) and isinstance(value, bool):  # pydantic would take True for 1
        given = str(value)
    try:
        return _adapter(hint).validate_python(given)
    except ValidationError as failure:
        error = failure.errors()[0]
    if typing.get_origin(main) is typing.Literal:
        raise unknown_name(name.lstrip("-"), value, map(str, typing.get_args(main)))
    for start, expected in _EXPECTED.items():
        if error["type"].startswith(start):
            expected = expected.format(**error.get("ctx", {}))
            raise CapskitError(f"{name} must be {expected}, got {error['input']!r}.")
    raise CapskitError(f"{name} cannot be {value!r}: {error['msg']}.")


def convert_option(name: str, value: Any, hint: Any) -> Any:
    """`convert`, for an argument that is also a flag of the command line."""
    return convert(option(name) if on_command_line() else name, value, hint)


@functools.cache
def _adapter(hint: Any) -> TypeAdapter[Any]:
    return TypeAdapter(hint, config=None if dataclasses.is_dataclass(hint) else _RULES)


def by_path(settings: Any, prefix: str = "") -> dict[str, Any]:
    """Every field at any depth, by a path such as `stem.channels`."""
    found = {}
    for field in (each for each in dataclasses.fields(settings) if each.init):
        found[path := prefix + field.name] = value = getattr(settings, field.name)
        if dataclasses.is_dataclass(value):
            found |= by_path(value, f"{path}.")
    return found


def replace(settings: Any, values: Mapping[str, object], prefix: str = "") -> Any:
    """A copy with the fields whose paths `values` names."""
    hints, changes = typing.get_type_hints(type(settings), include_extras=True), {}
    for field in dataclasses.fields(settings):
        path, current = prefix + field.name, getattr(settings, field.name)
        if path in values and repr(values[path]) != repr(current):
            changes[field.name] = convert(field.name, values[path], hints[field.name])
        elif dataclasses.is_dataclass(current):
            changes[field.name] = replace(current, values, f"{path}.")
    return dataclasses.replace(settings, **changes)


def flatten(settings: Any) -> dict[str, Any]:
    """Every value by its field's own name, for settings in which no two fields share one."""
    found = by_path(settings).items()
    return {name_in(path): value for path, value in found if not dataclasses.is_dataclass(value)}


def override(settings: Settings, values: Mapping[str, object]) -> Settings:
    """The way back from `flatten`. Names that are not fields are ignored."""
    named = (path for path in by_path(settings) if name_in(path) in values)
    return replace(settings, {path: values[name_in(path)] for path in named})


def name_in(path: str) -> str:
    return path.rpartition(".")[2]


def require_counts(**counts: object) -> None:
    """For a layer's sizes: each, or each item of a tuple, must be a whole number of at least 1."""
    for name, value in counts.items():
        for item in value if isinstance(value, tuple) else (value,):
            if isinstance(item, bool) or not isinstance(item, numbers.Integral) or int(item) < 1:
                raise CapskitError(f"{name} must be a whole number of at least 1, got {item!r}.")
