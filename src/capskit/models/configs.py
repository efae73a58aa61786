"""A model's config as flat settings, which `set` changes and checkpoints hold.

A setting goes by its field's name. Where two fields share a name, the recipe's has it first, then
the model's outermost, and the other goes by its path, such as `routing.dropout`.
"""

import dataclasses
import json
import logging
from collections.abc import Iterable, Mapping
from typing import Any

from pydantic_core import PydanticSerializationError, to_jsonable_python

from capskit.core import settings
from capskit.core.errors import CapskitError, unknown_name
from capskit.models.recipe import Recipe
from capskit.routing.base import Routing
from capskit.routing.registry import ROUTINGS, routing_named

log = logging.getLogger(__name__)

RESERVED = frozenset([*settings.flatten(Recipe()), "preset"])


def keys_by_path(config: Any) -> dict[str, str]:
    """A routing is a setting itself, which takes a name, and its fields are settings too."""
    values = settings.by_path(config)
    routings = tuple(f"{path}." for path in values if isinstance(values[path], Routing))
    plain = {path for path in values if not dataclasses.is_dataclass(values[path])}
    paths = [path for path in values if path in plain or f"{path}." in routings]
    owners: dict[str, str] = dict.fromkeys(RESERVED, "")
    for path in sorted(paths, key=lambda path: (path.startswith(routings), path.count("."))):
        owners.setdefault(settings.name_in(path), path)
    names = {path: name for name, path in owners.items()}
    return {path: names.get(path, path) for path in paths}


def configure(config: Any, options: Mapping[str, object]) -> Any:
    """`config` with those of `options` that are its settings. Routings are chosen first."""
    current, routings = settings.by_path(config), {}
    for path, asked in _by_path(config, options).items():
        if isinstance(current[path], Routing):
            same = ROUTINGS.get(str(asked)) is type(current[path])  # it keeps the model's settings
            chosen: Any = current[path] if same else asked
            routings[path] = chosen if isinstance(chosen, Routing) else routing_named(chosen)
    config = settings.replace(config, routings)
    values = _by_path(config, options)
    return settings.replace(config, {path: values[path] for path in values.keys() - routings})


def _by_path(config: Any, options: Mapping[str, object]) -> dict[str, object]:
    keys = keys_by_path(config).items()
    return {path: options[name] for path, key in keys for name in (key, path) if name in options}


def require_known(options: Iterable[str], config: Any, others: Iterable[str], model: str) -> None:
    """`others` are the names of any further settings, such as a recipe's."""
    keys, options = keys_by_path(config), list(options)
    for name in options:
        if name not in (known := {*keys.values(), *others}) and name not in keys:
            raise unknown_name(f"{model} setting", name, known)
    for path in keys.values():
        if path not in options and (name := settings.name_in(path)) in options:
            log.warning("Two settings are called %s. To change the other too, set %s.", name, path)


def describe(config: Any, names_required: bool = True) -> dict[str, Any]:
    """Every setting as JSON. Unless `names_required`, a routing need not be registered."""
    values, described = settings.by_path(config), dict[str, Any]()
    for path, key in keys_by_path(config).items():
        if isinstance(value := values[path], Routing):
            value = ROUTINGS.name_of(value, names_required)
        try:
            described[key] = to_jsonable_python(value, fallback=None if names_required else repr)
        except PydanticSerializationError as error:
            raise CapskitError(
                f"A checkpoint cannot hold a {type(value).__name__}; give {key} by name or number."
            ) from error
    return described


def require_restorable(config: Any, default: Any) -> None:
    """Refuses a config that would come back from a checkpoint as another."""
    restored = settings.by_path(configure(default, json.loads(json.dumps(describe(config)))))
    for path, value in reversed(settings.by_path(config).items()):
        if restored.get(path) != value and repr(restored.get(path)) != repr(value):
            raise CapskitError(
                f"The setting {path} is {value!r}, but would load as {restored.get(path)!r}. "
                "Annotate its field with the type that it has."
            )
