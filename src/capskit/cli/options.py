"""Every argument and option of the commands, declared once under its name in Python."""

from collections.abc import Callable
from inspect import Parameter, Signature
from typing import Annotated, Any

from typer import Argument, Option

from capskit.cli.plugins import import_plugins
from capskit.core.errors import CapskitError

Declared = tuple[Any, Any]  # an annotation and a default
_REQUIRED = Parameter.empty


def argument(kind: Any, metavar: str, text: str, default: Any = _REQUIRED) -> Declared:
    return Annotated[kind, Argument(metavar=metavar, help=text)], default


def value(kind: Any, text: str, metavar: str | None = None, default: Any = None) -> Declared:
    return Annotated[kind | None, Option(metavar=metavar, help=text)], default


def required(metavar: str, text: str) -> Declared:
    return value(str, text, metavar, _REQUIRED)


def flag(name: str, text: str) -> Declared:
    return Annotated[bool, Option(name, help=text)], False


_DATA = (
    "A folder or archive of images, audio or text files; a table; a file of arrays or series; or a "
    "name such as digits, which `info` lists."
)
_PLUGIN = "Python code that registers routings or models. Repeatable."
Plugin = Annotated[
    list[str] | None, Option(metavar="MODULE_OR_FILE", callback=import_plugins, help=_PLUGIN)
]
DECLARED: dict[str, Declared] = {
    "data": argument(str, "DATA", _DATA),
    "run": argument(
        str, "RUN", "A run's folder or model file; or mnist-compact, mnist-matrix or mnist-scae."
    ),
    "model": value(str, "One that `info` lists. [by the data]"),
    "routing": value(str, "One that `info` lists."),
    "out": value(str, "Gets a folder per run.", "FOLDER"),
    "test": value(str, "Score this at the end.", "DATA"),
    "no_test": flag("--no-test", "Score the validation split only."),
    "epochs": value(int, "Passes over the data."),
    "minutes": value(float, "Time to train and validate, across resumptions."),
    "batch_size": value(int, "The most examples in a step."),
    "lr": value(float, "The peak learning rate."),
    "clusters": value(int, "How many to find, for a model that clusters. [10]"),
    "backbone": value(str, "A pretrained network: a name or a folder."),
    "balance": flag("--balance", "Show all classes equally often."),
    "shots": value(int, "Train on so many of each class."),
    "backgrounds": value(str, "Pictures without objects, for a detector of crops.", "FOLDER"),
    "task": value(str, "classification, regression or segmentation."),
    "folds": value(int, "Cross-validate on the training data.", "K"),
    "refit": flag("--refit", "After the folds, train on them all."),
    "group_column": value(str, "Groups, such as patients, to keep together.", "COLUMN"),
    "group_pattern": value(str, "Finds those groups in the files' names.", "REGEX"),
    "kind": value(str, "image, volume, signal, text or table."),
    "size": value(str, "Such as 64 or 48x64; the most words; or the size of marked points."),
    "window": value(str, "Cut recordings into windows of N steps, or of seconds: 0.5s.", "N"),
    "hop": value(str, "The distance from one window to the next. [the window]", "N"),
    "masks": value(str, "The masks, unless they lie in masks/ beside images/.", "PATH"),
    "unlabelled": value(str, "The value in masks that is neither learned nor scored.", "V"),
    "label_column": value(str, "By name or number; or several, one per class.", "COLUMNS"),
    "input_column": value(str, "A name, a list A,B, a range A:Z or a pattern with *.", "COLUMNS"),
    "ignore": value(list[str], "Columns, arrays or files to leave out. Repeatable.", "PATTERN"),
    "label_separator": value(str, "The delimiter between labels in a cell."),
    "encoding": value(str, "That of a table, such as cp1252."),
    "header": value(bool, "Whether a table's first row names its columns."),
    "skip_bad": flag("--skip-bad", "Go on without unreadable examples."),
    "set": value(list[str], "Any setting that `info` lists. Repeatable.", "KEY=VALUE"),
    "seed": value(int, "Decides weights, split, order and augmentation. [0]"),
    "device": value(str, "auto, cpu, cuda, mps or another PyTorch device.", default="auto"),
    "backend": value(str, "auto, or reference to turn the kernels off."),
    "precision": value(str, "fp32, or bf16 for recent GPUs."),
    "init": value(str, "Fine-tune this run's model.", "RUN"),
    "resume": flag("--resume", "Go on from the run's last checkpoint."),
    "overwrite": flag("--overwrite", "Replace a run in --out."),
    "tensorboard": flag("--tensorboard", "Also write its events."),
    "dry_run": flag("--dry-run", "Only show how the data is read."),
    "text": value(list[str], "A sentence to label. Repeatable."),
    "poses": flag("--poses", "Add each class capsule's pose."),
    "parts": flag("--parts", "Add the parts of an autoencoder, or of each object."),
    "probabilities": flag("--probabilities", "Add calibrated probabilities."),
    "novelty": flag("--novelty", "Add how unlike the training data each is."),
    "explain": value(str, "Draw each input's evidence there.", "FOLDER"),
    "each_window": flag("--each-window", "Answer for each window, and not each recording."),
    "keep_column": value(list[str], "Copy it into the output. Repeatable.", "COLUMN"),
    "threshold": value(float, "The least score; 0 lists every candidate. [as fitted]"),
    "scale": value(str, "The sizes to search, where 1 is that in training.", "MIN:MAX"),
    "draw": value(str, "Write each image there, with its objects.", "FOLDER"),
    "no_examples": flag("--no-examples", "Leave out your examples and their names."),
    "preprocess": flag("--preprocess", "Let the graph take an image's bytes, at any size."),
    "seeds": value(int, "Runs of each model. [3]"),
    "fractions": value(str, "Also train on these shares of the data.", "0.1,0.3"),
    "noise": value(str, "Also test at these signal-to-noise ratios, in decibels.", "10,0"),
    "table": value(str, "Write the results as .csv, .md or .tex.", "FILE"),
    "quick": flag("--quick", "Only show that the recipe works."),
    "full": flag("--full", "The form of full length, for a GPU. Not run by us."),
    "repeats": value(int, "Timed passes, of which the median counts.", default=5),
    "compiled": flag("--compiled", "Also torch.compile the reference, which takes minutes."),
    "plugin": (Plugin, None),
    "as_json": flag("--json", "Print JSON."),
}


def taking(names: str, **own: Declared) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """Gives a command the options of these names. `own` has those that it declares otherwise."""

    def decorate(command: Callable[..., None]) -> Callable[..., None]:
        def run(plugin: object, **given: Any) -> None:
            if "set" in given:
                given["set"] = dict(map(_key_and_value, given["set"] or []))
            command(**given)

        declared = {name: (DECLARED | own)[name] for name in (*names.split(), "plugin", "as_json")}
        parameters = [
            Parameter(name, Parameter.KEYWORD_ONLY, annotation=kind, default=default)
            for name, (kind, default) in declared.items()
        ]
        run.__name__, run.__doc__ = command.__name__, command.__doc__
        run.__annotations__ = {each.name: each.annotation for each in parameters}
        run.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
        return run

    return decorate


def _key_and_value(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise CapskitError(f"--set takes key=value, such as iterations=1, but got {setting!r}.")
    return key.strip().replace("-", "_"), value.strip()
