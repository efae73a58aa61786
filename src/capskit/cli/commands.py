"""The commands. Each ends in the function of the same name."""

from typing import Annotated, Any, cast

import typer
from typer import Argument, Option

import capskit
from capskit.cli import output, reproductions
from capskit.cli.terminal import progress_bar
from capskit.core.errors import CapskitError

app = typer.Typer(
    help="Capsule networks for PyTorch. Try: capskit train digits",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Data = Annotated[
    str,
    Argument(
        metavar="DATA",
        help="A folder or zip of images, a CSV or TSV table, an .npz file, or a name such as "
        "digits; `info` lists those.",
    ),
]
Run = Annotated[str, Argument(metavar="RUN", help="A run's folder, or its model.safetensors.")]
Out = Annotated[
    str | None, Option(metavar="RUN", help="The run's folder. By default a new one under runs/.")
]
Epochs = Annotated[int | None, Option(help="Passes over the data. Such runs repeat bit for bit.")]
Minutes = Annotated[float | None, Option(help="Time to train and validate, across resumptions.")]
Seed = Annotated[int | None, Option(help="Decides weights, split, order and augmentation. [0]")]
Device = Annotated[str, Option(help="auto, cpu, cuda or another PyTorch device.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the run's last checkpoint.")]
LabelColumn = Annotated[
    str | None, Option(metavar="COLUMN", help="By name or number; or FIRST:LAST, one per class.")
]
InputColumn = Annotated[str | None, Option(metavar="COLUMN", help="Or a range, as FIRST:LAST.")]
Encoding = Annotated[str | None, Option(help="That of a table, such as cp1252.")]
Header = Annotated[bool | None, Option(help="Whether a table's first row names its columns.")]
SkipBad = Annotated[bool, Option("--skip-bad", help="Go on without unreadable examples.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]


@app.command()
def train(
    data: Data,
    model: Annotated[
        str | None, Option(help="One that `info` lists. [compact, or sequence]")
    ] = None,
    out: Out = None,
    test: Annotated[str | None, Option(metavar="DATA", help="Score this at the end.")] = None,
    no_test: Annotated[bool, Option("--no-test", help="Score the validation split only.")] = False,
    epochs: Epochs = None,
    minutes: Minutes = None,
    batch_size: Annotated[int | None, Option(help="The most examples in a step.")] = None,
    lr: Annotated[float | None, Option(help="The peak learning rate.")] = None,
    clusters: Annotated[int | None, Option(help="How many scae finds. [10]")] = None,
    backbone: Annotated[
        str | None, Option(help="A pretrained network: a name or a folder.")
    ] = None,
    balance: Annotated[bool, Option("--balance", help="Show all classes equally often.")] = False,
    kind: Annotated[str | None, Option(help="image, volume, signal or text.")] = None,
    size: Annotated[
        str | None, Option(help="Such as 64 or 48x64; for text, the most words.")
    ] = None,
    label_column: LabelColumn = None,
    input_column: InputColumn = None,
    label_separator: Annotated[
        str | None, Option(help="Parts several labels; or space, or none.")
    ] = None,
    encoding: Encoding = None,
    header: Header = None,
    skip_bad: SkipBad = False,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="Any setting that `info` lists. Repeatable."),
    ] = None,
    seed: Seed = None,
    device: Device = "auto",
    init: Annotated[str | None, Option(metavar="RUN", help="Fine-tune this run's model.")] = None,
    resume: Resume = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a run in --out.")] = False,
    as_json: Json = False,
) -> None:
    """Train a model, and score it once on the test split."""
    with progress_bar() as progress:
        result = capskit.train(
            data,
            model=model,
            out=out,
            test=test,
            no_test=no_test,
            epochs=epochs,
            minutes=minutes,
            batch_size=batch_size,
            lr=lr,
            clusters=clusters,
            backbone=backbone,
            balance=balance,
            kind=cast(Any, kind),
            size=size,
            label_column=label_column,
            input_column=input_column,
            label_separator=label_separator,
            encoding=encoding,
            header=header,
            skip_bad=skip_bad,
            set=dict(map(_key_and_value, settings or [])),
            seed=seed,
            device=device,
            init=init,
            resume=resume,
            overwrite=overwrite,
            progress=progress,
        )
    output.show(result, as_json, output.evaluation)


@app.command()
def evaluate(
    run: Run,
    data: Data,
    label_column: LabelColumn = None,
    input_column: InputColumn = None,
    encoding: Encoding = None,
    header: Header = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Score a run on DATA's test split, or on all of DATA if it has no splits."""
    result = capskit.evaluate(
        run,
        data,
        label_column=label_column,
        input_column=input_column,
        encoding=encoding,
        header=header,
        skip_bad=skip_bad,
        device=device,
    )
    output.show(result, as_json, output.evaluation)


@app.command()
def predict(
    run: Run,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help="Images, folders, tables or .npz files."),
    ] = None,
    text: Annotated[list[str] | None, Option(help="A sentence to label. Repeatable.")] = None,
    poses: Annotated[bool, Option("--poses", help="Add each class capsule's pose.")] = False,
    parts: Annotated[bool, Option("--parts", help="Add an autoencoder's parts.")] = False,
    label_column: LabelColumn = None,
    input_column: InputColumn = None,
    encoding: Encoding = None,
    header: Header = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    as_json: Json = False,
) -> None:
    """Label new examples, as CSV or JSON Lines."""
    from capskit.data.reading import Reading
    from capskit.runs.predict import predictions

    reading = Reading(
        label_column=label_column,
        input_column=input_column,
        encoding=encoding,
        header=header,
        skip_bad=skip_bad,
    )
    results = predictions(
        run, inputs or [], text or [], reading, poses=poses, parts=parts, device=device
    )
    output.predictions(results, as_json)


@app.command()
def report(
    run: Run,
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="Show this, in place of the validation split."),
    ] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="[report.html, in the run]")] = None,
    label_column: LabelColumn = None,
    input_column: InputColumn = None,
    encoding: Encoding = None,
    header: Header = None,
    skip_bad: SkipBad = False,
    as_json: Json = False,
) -> None:
    """Write a web page that shows what a run has learned."""
    result = capskit.report(
        run,
        data=data,
        out=out,
        label_column=label_column,
        input_column=input_column,
        encoding=encoding,
        header=header,
        skip_bad=skip_bad,
    )
    output.show(result, as_json, output.page)


@app.command()
def reproduce(
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="capsnet-mnist, compact-mnist, matrix-mnist, viewpoints, "
            "constellations or fast-slow.",
        ),
    ],
    data: Annotated[
        str | None, Option(metavar="PATH", help="In place of the paper's data.")
    ] = None,
    out: Annotated[str | None, Option(metavar="FOLDER", help="Gets a folder per run.")] = None,
    epochs: Epochs = None,
    minutes: Minutes = None,
    seed: Seed = None,
    device: Device = "auto",
    resume: Resume = False,
    as_json: Json = False,
) -> None:
    """Run a named recipe, and print its result beside the published one. Budgets are per run."""
    with progress_bar() as progress:
        result = capskit.reproduce(
            name,
            data=data,
            out=out,
            epochs=epochs,
            minutes=minutes,
            seed=seed,
            device=device,
            resume=resume,
            progress=progress,
        )
    output.show(result, as_json, reproductions.show)


@app.command()
def bench(
    cases: Annotated[
        list[str] | None,
        Argument(
            metavar="[CASE]...",
            help="routing, primary, capsnet, compact, renderer or scae. By default all.",
        ),
    ] = None,
    batch_size: Annotated[int, Option(help="Examples in a pass.")] = 128,
    repeats: Annotated[int, Option(help="Timed passes, of which the median counts.")] = 5,
    as_json: Json = False,
) -> None:
    """Time the kernels beside their references, and measure their memory."""
    result = capskit.bench(*(cases or []), batch_size=batch_size, repeats=repeats)
    output.show(result, as_json, output.benchmarks)


@app.command()
def info(as_json: Json = False) -> None:
    """Show versions, the kernels in use, and every model's settings."""
    output.show(capskit.info(), as_json, output.installation)


def _key_and_value(setting: str) -> tuple[str, str]:
    key, equals, value = setting.partition("=")
    if not equals:
        raise CapskitError(f"--set takes key=value, such as iterations=1, but got {setting!r}.")
    return key.strip().replace("-", "_"), value.strip()
