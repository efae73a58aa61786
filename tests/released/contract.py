"""Describes capskit's public interface as JSON, so that a release's can be held against today's."""

import contextlib
import inspect
import io
import json
from pathlib import Path

import numpy as np
import typer
from PIL import Image
from samples import TINY, TINY_CONSTELLATION, TINY_PARTS, TINY_SCAE, TINY_SEQUENCE, draw_bars

import capskit
from capskit.cli.commands import app
from capskit.cli.main import run

# What `create_model` needs, beyond its name, for each model whose methods are held.
MODEL_SHAPES = {
    "compact": (1, 12, 12),
    "constellation": (11, 3),
    "parts": (1, 16, 16),
    "scae": (1, 16, 16),
    "sequence": (20, 2),
}


def parameters_of(function):
    """Each parameter's name, kind and default."""
    return [
        [each.name, each.kind.name, None if each.default is each.empty else repr(each.default)]
        for each in inspect.signature(function).parameters.values()
    ]


def members_of(name, kind):
    """The public methods and properties that capskit defines on a class."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("capskit")]
    found = {}
    for member in {key for base in own for key in vars(base) if not key.startswith("_")}:
        value = getattr(kind, member)
        found[f"{name}.{member}"] = parameters_of(value) if inspect.isroutine(value) else None
    return found


def python_names():
    """By dotted name: the parameters, or None for what cannot be called."""
    found = {}
    for module in (capskit, capskit.nn, capskit.routing, capskit.plot):
        for key in module.__all__:
            name, value = f"{module.__name__}.{key}", getattr(module, key)
            has_signature = callable(value) and value is not capskit.CapskitError
            found[name] = parameters_of(value) if has_signature else None
            if inspect.isclass(value):
                found |= members_of(name, value)
    for name, shape in MODEL_SHAPES.items():
        model = capskit.create_model(name, input_shape=shape, num_classes=3)
        found |= members_of(f"model {name}", type(model))
    return found


def flags():
    """By command: each option's spellings and each argument's position, with what they take."""
    found = {}
    for name, command in typer.main.get_command(app).commands.items():
        found[name] = {}
        arguments = [each for each in command.params if each.param_type_name == "argument"]
        for each in command.params:
            takes = {
                "required": each.required,
                "several": each.multiple or each.nargs < 0,
                "value": not getattr(each, "is_flag", False),
            }
            if each in arguments:
                found[name][f"argument {arguments.index(each)}"] = takes
            else:
                found[name] |= dict.fromkeys([*each.opts, *each.secondary_opts], takes)
    return found


def key_paths(value, prefix=""):
    """Such as `metrics/recall/3`. The items of a list share their paths."""
    if isinstance(value, list):
        return {path for item in value for path in key_paths(item, prefix)}
    if not isinstance(value, dict):
        return set()
    below = (key_paths(item, f"{prefix}{key}/") for key, item in value.items())
    return {f"{prefix}{key}" for key in value}.union(*below)


def output_of(line):
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            run(line.split())
        except SystemExit as ended:
            if ended.code:
                raise AssertionError(f"`{line}` ended with status {ended.code}") from ended
    return output.getvalue()


def json_keys(line):
    return key_paths([json.loads(each) for each in output_of(f"{line} --json").splitlines()])


def write_data():
    """Into the working folder. All of it is whole numbers, and so the same on every machine."""
    images, labels = draw_bars(60, 0, noise=20)
    np.savez("bars.npz", x=images, y=labels, angle=np.arange(60) // 3 * 18)
    Image.fromarray(images[0]).save("bar.png")
    words = ["red", "round", "small"]
    rows = [
        f"item {n} is {words[n % 3]} and {words[n // 3 % 3]},{words[n % 3]}|{words[n // 3 % 3]}"
        for n in range(90)
    ]
    Path("tags.csv").write_text("\n".join(["text,tags", *rows]))
    steps = np.arange(20)[None] * (1 + np.arange(45) % 3)[:, None] + np.arange(45)[:, None]
    np.savez("saws.npz", x=np.stack([steps % 7, 500 + steps % 5], 2), y=np.arange(45) % 3)


def as_flags(settings):
    return " ".join(f"--set={key}={value}" for key, value in settings.items())


_REPRODUCE = "--data bars.npz --quick --epochs 1"
# Each group runs in order, in a folder with that data.
JSON_COMMANDS = {
    "classes": [
        f"train bars.npz --epochs 1 --out run {as_flags(TINY)}",
        "evaluate run bars.npz",
        "predict run bar.png --poses",
        "report run",
        "export run --out run.onnx",
    ],
    "several labels": [
        f"train tags.csv --epochs 1 --out run {as_flags(TINY_SEQUENCE)}",
        "predict run --text red",
    ],
    "clusters": [
        f"train bars.npz --model scae --clusters 3 --epochs 2 --out run {as_flags(TINY_SCAE)}",
        "predict run bar.png --poses --parts",
    ],
    "parts": [f"train bars.npz --model parts --epochs 1 {as_flags(TINY_PARTS)}"],
    "points": [f"train constellations --minutes 0.005 --no-test {as_flags(TINY_CONSTELLATION)}"],
    "compare": [f"compare bars.npz --epochs 1 --seeds 2 --fractions 0.5 {as_flags(TINY)}"],
    "reproduce": [
        f"reproduce {name} {_REPRODUCE}"
        for name in ("compact-mnist", "matrix-ablation", "affine", "viewpoints", "fast-slow")
    ],
    "bench": ["bench routing --batch-size 1 --repeats 1"],
    "info": ["info"],
}
