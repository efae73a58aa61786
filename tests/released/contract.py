"""Describes capskit's documented interface as JSON, to hold a release's against today's."""

import contextlib
import inspect
import io
import json
import pydoc
import re
from pathlib import Path

import numpy as np
import soundfile
import torch
import typer
from PIL import Image
from samples import (
    TINY,
    TINY_CONSTELLATION,
    TINY_PARTS,
    TINY_SCAE,
    TINY_SEQUENCE,
    draw_bars,
)

import capskit
from capskit.cli.commands import app
from capskit.cli.main import run
from capskit.data.examples import Examples

ROOT = Path(__file__).parents[2]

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
    for module in (capskit, capskit.nn, capskit.routing, capskit.plot, capskit.sklearn):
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


def documented_names():
    """Those of `python_names` that the manual shows: all exports, and some of their members."""
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("examples/*.py")]
    text = "".join(page.read_text() for page in pages if page.name != "architecture.md")
    in_reference = re.search("WITH_MEMBERS = (.*)", (ROOT / "docs/generate.py").read_text())[1]

    def is_documented(name):
        owner, _, member = name.rpartition(".")
        if owner in ("capskit", *(f"capskit.{each}" for each in capskit.__all__ if each.islower())):
            return True
        if f'"{owner.rpartition(".")[2]}"' in in_reference:
            value = pydoc.locate(name)
            if (inspect.isroutine(value) or isinstance(value, property)) and value.__doc__:
                return True
        return bool(re.search(rf"[`.]{member}\b", text))

    return {name: each for name, each in sorted(python_names().items()) if is_documented(name)}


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
    Path("reviews.csv").write_text(
        "text,label\n" + "".join(f"a {word} film no {n},{word}\n" for n, word in _moods())
    )
    _write_measurements()
    _write_sounds()
    _write_scenes()


def _moods():
    return enumerate(["good", "bad"] * 20)


def _write_measurements():
    """Features with gaps, a class and a number to predict."""
    rows = ["pulse,sugar,mass,price,label"]
    for n, (pulse, sugar, mass) in enumerate(np.random.default_rng(0).integers(0, 999, (60, 3))):
        sugar = "" if n % 7 == 3 else sugar
        rows.append(f"{pulse + 600 * (n % 2)},{sugar},{mass},{3 * mass + pulse},{'ab'[n % 2]}")
    Path("measurements.csv").write_text("\n".join(rows))


def _write_sounds():
    for n in range(24):
        (folder := Path("sounds", ["low", "high"][n % 2])).mkdir(parents=True, exist_ok=True)
        saw = np.arange(800 + 40 * n) * (1500 + 9000 * (n % 2) + 10 * n) % 40_000 - 20_000
        soundfile.write(folder / f"{n}.wav", saw.astype("int16"), 8000)


def _write_scenes():
    rng, rows = np.random.default_rng(0), ["image,label,left,top,width,height"]
    Path("scenes").mkdir()
    for n in range(10):
        pixels = rng.integers(0, 30, (40, 64), dtype="uint8")
        for name, left, width in ("square", 6, 18), ("bar", 42, 8):
            top = rng.integers(3, 19)
            pixels[top : top + 18, left : left + width] = 230
            rows.append(f"{n}.png,{name},{left},{top},{width},18")
        Image.fromarray(pixels).save(f"scenes/{n}.png")
    Path("scenes/boxes.csv").write_text("\n".join(rows))


def data_named(name):
    """What `write_data` wrote under that name. No file format holds points."""
    if name != "points":
        return name
    places = np.random.default_rng(0).integers(-64, 64, (60, 11, 2)) / 64
    points = torch.from_numpy(np.pad(places, [(0, 0), (0, 0), (0, 1)], constant_values=1)).float()
    shapes = (torch.arange(11) // 4).expand(60, -1)
    return {"train": Examples(points, shapes, ("a", "b", "c"), "points")}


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
