"""The arguments and options that several commands share."""

from typing import Annotated, Any

from typer import Argument, Context, Option

from capskit.cli.plugins import import_plugins
from capskit.core.errors import CapskitError

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder or archive of images, audio or text files; a table; a file of arrays or "
        "series; or a name such as digits, which `info` lists.",
    ),
]
Run = Annotated[str, Argument(metavar="RUN", help="A run's folder, or its model.safetensors.")]
Out = Annotated[
    str | None, Option(metavar="RUN", help="The run's folder. By default a new one under runs/.")
]
Epochs = Annotated[int | None, Option(help="Passes over the data. Such runs repeat bit for bit.")]
Minutes = Annotated[float | None, Option(help="Time to train and validate, across resumptions.")]
Seed = Annotated[int | None, Option(help="Decides weights, split, order and augmentation. [0]")]
Device = Annotated[str, Option(help="auto, cpu, cuda, mps or another PyTorch device.")]
Backend = Annotated[str | None, Option(help="auto, or reference to turn the kernels off.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the run's last checkpoint.")]
LabelColumn = Annotated[
    str | None, Option(metavar="COLUMN", help="By name or number; or FIRST:LAST, one per class.")
]
InputColumn = Annotated[str | None, Option(metavar="COLUMN", help="Or a range, as FIRST:LAST.")]
Encoding = Annotated[str | None, Option(help="That of a table, such as cp1252.")]
Header = Annotated[bool | None, Option(help="Whether a table's first row names its columns.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without unreadable examples.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Model = Annotated[str | None, Option(help="One that `info` lists. [by the data]")]
Test = Annotated[str | None, Option(metavar="DATA", help="Score this at the end.")]
Folder = Annotated[str | None, Option(metavar="FOLDER", help="Gets a folder per run.")]
Kind = Annotated[str | None, Option(help="image, volume, signal or text.")]
Size = Annotated[
    str | None, Option(help="Such as 64 or 48x64; the most words; or the size of marked points.")
]
Task = Annotated[str | None, Option(help="classification, or regression for numbers.")]
Folds = Annotated[int | None, Option(metavar="K", help="Cross-validate on the training data.")]
GroupColumn = Annotated[
    str | None, Option(metavar="COLUMN", help="Groups, such as patients, to keep together.")
]
GroupPattern = Annotated[
    str | None, Option(metavar="REGEX", help="Finds those groups in the files' names.")
]
LabelSeparator = Annotated[str | None, Option(help="The delimiter between labels in a cell.")]
Settings = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Any setting that `info` lists. Repeatable."),
]
Plugin = Annotated[
    list[str] | None,
    Option(
        metavar="MODULE_OR_FILE",
        callback=import_plugins,
        help="Python code that registers routings or models. Repeatable.",
    ),
]


def arguments_in(context: Context) -> dict[str, Any]:
    """A command's options, as the arguments of the function that has its name."""
    given = {
        name: value for name, value in context.params.items() if name not in ("plugin", "as_json")
    }
    if "settings" in given:
        given["set"] = dict(map(_key_and_value, given.pop("settings") or []))
    return given


def _key_and_value(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise CapskitError(f"--set takes key=value, such as iterations=1, but got {setting!r}.")
    return key.strip().replace("-", "_"), value.strip()
