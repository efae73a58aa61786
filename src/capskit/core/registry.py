"""Tables of classes by name, which plug-ins add to."""

import logging
import re
from importlib import metadata
from typing import Generic, TypeVar

from capskit.core.errors import CapskitError, on_command_line, unknown_name

log = logging.getLogger(__name__)

Base = TypeVar("Base")

_ENTRY_POINT_GROUP = "capskit.plugins"
_loaded_entry_points: set[str] = set()


class NotRegisteredError(CapskitError):
    """A name that is neither built in nor registered by a plug-in."""


class Registry(dict[str, type[Base]], Generic[Base]):
    def __init__(self, noun: str, base: type, built_in: dict[str, type[Base]]) -> None:
        super().__init__(built_in)
        self.noun, self.base, self.reserved = noun, base, set(built_in)

    def require_suitable(self, name: str, cls: type[Base]) -> None:
        if not (isinstance(cls, type) and issubclass(cls, self.base)):
            raise CapskitError(f"Expected a subclass of {self.base.__name__}, but got {cls!r}.")
        if not (isinstance(name, str) and re.fullmatch(r"\w[\w.-]*", name)):  # it names folders
            raise CapskitError(f"A name consists of letters, digits and - _ . but got {name!r}.")
        if name in self.reserved:
            raise CapskitError(f"The {self.noun} {name!r} is built in. Choose another name.")

    def add(self, name: str, cls: type[Base]) -> None:
        """A class may be defined and added again, as when a notebook's cell runs twice."""
        if repr(earlier := self.get(name, cls)) != repr(cls):
            log.warning("The %s %r was %r, and is now %r.", self.noun, name, earlier, cls)
        self[name] = cls

    def named(self, name: str) -> type[Base]:
        if not isinstance(name, str):
            given = name if isinstance(name, type) else type(name)
            raise CapskitError(f"Give the {self.noun}'s registered name, and not {given.__name__}.")
        if name not in self:
            load_installed_plugins()
        if name not in self:
            call = f"capskit.register_{self.noun}({name!r}, ...)"
            advice = f"give --plugin with the file that calls {call}"
            raise NotRegisteredError(
                f"{unknown_name(self.noun, name, {*self, *self.reserved})} If it comes from a "
                f"plug-in, {advice if on_command_line() else f'call {call} first'}."
            )
        return self[name]

    def name_of(self, instance: Base, required: bool = True) -> str:
        """Unless a registered name is `required`, that of the class will do."""
        cls = type(instance)
        if cls not in self.values():
            load_installed_plugins()
        # An instance may be from before its class was defined again.
        names = [key for key in self if self[key] is cls]
        names += [key for key in self if repr(self[key]) == repr(cls)]
        if (name := next(iter(names), None)) or not required:
            return name or cls.__name__
        raise CapskitError(
            f"A checkpoint holds the name of its {self.noun}, and {cls.__name__} has none. Call "
            f"capskit.register_{self.noun}({cls.__name__.lower()!r}, {cls.__name__}) first."
        )


def load_installed_plugins() -> None:
    """An entry point is a module that registers when imported, or a function that does."""
    for entry in metadata.entry_points(group=_ENTRY_POINT_GROUP):
        if entry.value in _loaded_entry_points:
            continue
        _loaded_entry_points.add(entry.value)
        try:
            if callable(loaded := entry.load()) and not isinstance(loaded, type):
                loaded()
        except Exception as error:  # one broken package must not disable the others
            log.warning("The installed plug-in %s failed to load: %r.", entry.value, error)
