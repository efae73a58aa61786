"""Hooks for MkDocs, which write the reference from the source.

A page asks for a generated part with a comment such as `<!-- generated: commands -->`.
"""

import dataclasses
import inspect
import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import typer

import capskit
from capskit.cli.commands import app
from capskit.core.settings import flatten
from capskit.models.registry import MODELS
from capskit.routing.registry import ROUTINGS

EXAMPLES = Path(__file__).parents[1] / "examples"
MOST_USED = ("train", "predict", "evaluate", "load", "create_model")  # these come first
# These classes have methods or fields that a user calls. The others are only built and called.
WITH_MEMBERS = ("Model", "Capsules", "Recipe", "Routing", "Votes", "Task", "GeometricVotes")


def on_page_markdown(markdown: str, **_: object) -> str:
    parts = {"api": api, "commands": commands, "settings": settings, "examples": examples}
    markdown = re.sub(r"<!-- generated: (\w+) -->", lambda found: parts[found[1]](), markdown)
    # In the repository these links lead to the files, and on the site to their listings.
    return re.sub(r"\(\.\./examples/(\w+)\.py\)", r"(api.md#\1py)", markdown)


def api() -> str:
    blocks = []
    for module in (capskit, capskit.nn, capskit.routing, capskit.sklearn, capskit.plot):
        blocks.append(f"## {module.__name__}")
        for name in sorted(module.__all__, key=lambda name: (name not in MOST_USED, name.lower())):
            member = getattr(module, name)
            if inspect.isclass(member) or inspect.isfunction(member):
                blocks.append(f"::: {member.__module__}.{name}")
                if name in WITH_MEMBERS:
                    blocks[-1] += "\n    options:\n      members: null\n      filters: ['!^_']"
    return "\n\n".join(blocks)


def commands() -> str:
    group: Any = typer.main.get_command(app)
    blocks = []
    for name, command in group.commands.items():
        context = typer.Context(command, info_name=f"capskit {name}", terminal_width=90)
        blocks.append(f"### `{name}`\n\n```text\n{command.get_help(context)}\n```")
    return "\n\n".join(blocks)


def settings() -> str:
    shared = flatten(capskit.Recipe())
    blocks = ["### Every model", table(shared.items())]
    for name, defaults in capskit.info()["models"].items():
        own = [(key, value) for key, value in defaults.items() if shared.get(key, ...) != value]
        blocks += [f"### `{name}`", table(own)]
        for preset, chosen in MODELS.named(name).presets.items():
            blocks += [f"### `{name}` with `preset={preset}`", table(chosen.items())]
    for name, routing in ROUTINGS.items():
        if fields := dataclasses.asdict(routing()):
            blocks += [f"### `routing={name}`", table(fields.items())]
    return "\n\n".join(blocks)


def table(defaults: Iterable[tuple[str, object]]) -> str:
    rows = [f"| `{key}` | `{value!r}` |" for key, value in defaults]
    return "\n".join(["| Setting | Default |", "|---|---|", *rows])


def examples() -> str:
    paths = sorted(EXAMPLES.glob("*.py"))
    return "\n\n".join(f"### {path.name}\n\n```python\n{path.read_text()}```" for path in paths)
