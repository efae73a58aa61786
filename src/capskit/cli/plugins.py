"""`--plugin`: importing the user's code, which registers its routings and models."""

import importlib
import importlib.util
import sys
import traceback
from pathlib import Path

from capskit.core.errors import CapskitError


def import_plugins(names: list[str] | None) -> list[str]:
    for name in names or []:
        try:
            _import(name)
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)
            own = [each for each in frames if each.name == "<module>"]
            place = f" at line {own[-1].lineno} of {own[-1].filename}" if own else ""
            raise CapskitError(
                f"--plugin {name} failed{place}: {type(error).__name__}: {error}"
            ) from error
    return names or []


def _import(name: str) -> None:
    path = Path(name).expanduser().absolute()
    is_file = path.suffix == ".py"
    sys.path.append(str(path.parent if is_file else Path.cwd()))  # it may import its neighbours
    # Under its own name, if that leads to it, so that another plug-in's import does not repeat it.
    found = importlib.util.find_spec(path.stem) if is_file and path.stem.isidentifier() else None
    if not is_file or (found and found.origin == str(path)):
        importlib.import_module(path.stem if is_file else name)
        return
    spec = importlib.util.spec_from_file_location(f"capskit_plugin_{path.stem}", path)
    assert spec is not None
    assert spec.loader is not None
    # Dataclasses look their module up by its name.
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
