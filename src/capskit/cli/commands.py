"""The commands. Each ends in the function of the same name."""

from typing import Annotated

import typer
from typer import Argument, Option

import capskit
from capskit.cli import benchmarks, comparisons, output, predictions, reproductions
from capskit.cli.options import (
    Backend,
    Data,
    Device,
    Encoding,
    Epochs,
    Folder,
    Folds,
    GroupColumn,
    GroupPattern,
    Header,
    InputColumn,
    Json,
    Kind,
    LabelColumn,
    LabelSeparator,
    Minutes,
    Model,
    Out,
    Plugin,
    Resume,
    Run,
    Seed,
    Settings,
    Size,
    SkipBad,
    Task,
    Test,
    arguments_in,
)
from capskit.cli.start_up import lasting_imports
from capskit.cli.terminal import progress_bar

app = typer.Typer(
    help="Capsule networks for PyTorch. Try: capskit train digits",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def before_any_command(plugin: Plugin = None) -> None:
    pass


@app.command()
def train(
    context: typer.Context,
    data: Data,
    model: Model = None,
    routing: Annotated[str | None, Option(help="One that `info` lists.")] = None,
    out: Out = None,
    test: Test = None,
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
    shots: Annotated[int | None, Option(help="Train on so many of each class.")] = None,
    task: Task = None,
    folds: Folds = None,
    refit: Annotated[bool, Option("--refit", help="After the folds, train on them all.")] = False,
    group_column: GroupColumn = None,
    group_pattern: GroupPattern = None,
    kind: Kind = None,
    size: Size = None,
    label_column: LabelColumn = None,
    input_column: InputColumn = None,
    label_separator: LabelSeparator = None,
    encoding: Encoding = None,
    header: Header = None,
    skip_bad: SkipBad = False,
    settings: Settings = None,
    seed: Seed = None,
    device: Device = "auto",
    backend: Backend = None,
    precision: Annotated[str | None, Option(help="fp32, or bf16 for recent GPUs.")] = None,
    init: Annotated[str | None, Option(metavar="RUN", help="Fine-tune this run's model.")] = None,
    resume: Resume = False,
    overwrite: Annotated[bool, Option("--overwrite", help="Replace a run in --out.")] = False,
    tensorboard: Annotated[bool, Option("--tensorboard", help="Also write its events.")] = False,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Train a model, and score it once on the test split."""
    with progress_bar() as progress:
        result = capskit.train(**arguments_in(context), progress=progress)
    output.show(result, as_json, output.evaluation)


@app.command()
def evaluate(
    context: typer.Context,
    run: Run,
    data: Data,
    label_column: LabelColumn = None,
    input_column: InputColumn = None,
    encoding: Encoding = None,
    header: Header = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    backend: Backend = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Score a run on DATA's test split, or on all of DATA if it has no splits."""
    output.show(capskit.evaluate(**arguments_in(context)), as_json, output.evaluation)


@app.command()
def predict(
    run: Run,
    inputs: Annotated[
        list[str] | None,
        Argument(metavar="[INPUT]...", help="Images, audio, folders, tables or arrays."),
    ] = None,
    text: Annotated[list[str] | None, Option(help="A sentence to label. Repeatable.")] = None,
    poses: Annotated[bool, Option("--poses", help="Add each class capsule's pose.")] = False,
    parts: Annotated[bool, Option("--parts", help="Add an autoencoder's parts.")] = False,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Add calibrated probabilities.")
    ] = False,
    novelty: Annotated[
        bool, Option("--novelty", help="Add how unlike the training data each is.")
    ] = False,
    explain: Annotated[
        str | None, Option(metavar="FOLDER", help="Draw each input's evidence there.")
    ] = None,
    label_column: LabelColumn = None,
    input_column: InputColumn = None,
    encoding: Encoding = None,
    header: Header = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    backend: Backend = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Label new examples, as CSV or JSON Lines."""
    with lasting_imports():
        from capskit.data.readers.reading import ReadOptions
        from capskit.runs.predict import Extras, stream

    reading = ReadOptions.among(locals())
    extras = Extras(poses, parts, probabilities, novelty, explain)
    results = stream(run, inputs or [], text or [], reading, extras, device)
    with capskit.backend(backend):
        predictions.show(results, as_json)


@app.command()
def detect(
    run: Run,
    inputs: Annotated[
        list[str], Argument(metavar="INPUT...", help="Images of any size, or folders of them.")
    ],
    threshold: Annotated[
        float | None, Option(help="The least score; 0 lists every candidate. [as fitted]")
    ] = None,
    parts: Annotated[bool, Option("--parts", help="Add each object's parts.")] = False,
    draw: Annotated[
        str | None, Option(metavar="FOLDER", help="Write each image there, with its objects.")
    ] = None,
    skip_bad: SkipBad = False,
    device: Device = "auto",
    backend: Backend = None,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Find every object with its position, angle and size, as CSV or JSON Lines."""
    with lasting_imports():
        from capskit.runs.detect import stream

    with capskit.backend(backend):
        results = stream(run, inputs, threshold, parts, draw, skip_bad, device)
        predictions.show_objects(results, as_json, parts)


@app.command()
def report(
    context: typer.Context,
    run: Run,
    data: Annotated[
        str | None,
        Option("--data", metavar="DATA", help="Show this, in place of the validation split."),
    ] = None,
    out: Annotated[str | None, Option(metavar="FILE", help="[report.html, in the run]")] = None,
    no_examples: Annotated[
        bool, Option("--no-examples", help="Leave out your examples and their names.")
    ] = False,
    label_column: LabelColumn = None,
    input_column: InputColumn = None,
    encoding: Encoding = None,
    header: Header = None,
    skip_bad: SkipBad = False,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Write a web page that shows what a run has learned."""
    output.show(capskit.report(**arguments_in(context)), as_json, output.page)


@app.command()
def export(
    run: Run,
    out: Annotated[str, Option(metavar="FILE.onnx", help="The file to write.")],
    preprocess: Annotated[
        bool, Option("--preprocess", help="Let the graph take an image's bytes, at any size.")
    ] = False,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Write a run's model as an ONNX file, checked in ONNX Runtime."""
    output.show(capskit.export(run, out=out, preprocess=preprocess), as_json, output.exported)


@app.command()
def compare(
    context: typer.Context,
    data: Data,
    model: Model = None,
    routing: Annotated[
        str | None, Option(metavar="A,B,C", help="Routings; the verdict is on the first.")
    ] = None,
    out: Folder = None,
    test: Test = None,
    seeds: Annotated[int | None, Option(help="Runs of each model. [3]")] = None,
    fractions: Annotated[
        str | None, Option(metavar="0.1,0.3", help="Also train on these shares of the data.")
    ] = None,
    epochs: Epochs = None,
    minutes: Minutes = None,
    task: Task = None,
    folds: Folds = None,
    group_column: GroupColumn = None,
    group_pattern: GroupPattern = None,
    kind: Kind = None,
    size: Size = None,
    label_column: LabelColumn = None,
    input_column: InputColumn = None,
    label_separator: LabelSeparator = None,
    encoding: Encoding = None,
    header: Header = None,
    skip_bad: SkipBad = False,
    settings: Settings = None,
    seed: Seed = None,
    device: Device = "auto",
    backend: Backend = None,
    resume: Resume = False,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Do capsules help? Set them against uniform routing and a CNN. Budgets are per run."""
    with progress_bar() as progress:
        result = capskit.compare(**arguments_in(context), progress=progress)
    output.show(result, as_json, comparisons.show)


@app.command()
def reproduce(
    context: typer.Context,
    name: Annotated[
        str,
        Argument(
            metavar="NAME",
            help="capsnet-mnist, compact-mnist, matrix-mnist, scae-mnist, capsnet-ablation, "
            "matrix-ablation, multimnist, affine, adversarial, viewpoints, constellations, "
            "fast-slow, scenes, cells, faces or routings.",
        ),
    ],
    data: Annotated[
        str | None, Option("--data", metavar="DATA", help="In place of the paper's data.")
    ] = None,
    test: Annotated[str | None, Option(metavar="PATH", help="For affine: affNIST's files.")] = None,
    out: Folder = None,
    epochs: Epochs = None,
    minutes: Minutes = None,
    quick: Annotated[bool, Option("--quick", help="Only show that the recipe works.")] = False,
    full: Annotated[
        bool, Option("--full", help="The form of full length, for a GPU. Not run by us.")
    ] = False,
    seed: Seed = None,
    device: Device = "auto",
    backend: Backend = None,
    resume: Resume = False,
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Run a named recipe, and print its result beside the published one. Budgets are per run."""
    with progress_bar() as progress:
        result = capskit.reproduce(**arguments_in(context), progress=progress)
    output.show(result, as_json, reproductions.show)


@app.command()
def bench(
    cases: Annotated[
        list[str] | None,
        Argument(
            metavar="[CASE]...",
            help="routing, em, conv1d, conv3d, transposed, primary, renderer, capsnet, compact, "
            "matrix-small, matrix or scae. By default all.",
        ),
    ] = None,
    batch_size: Annotated[int | None, Option(help="Examples in a pass. [by case]")] = None,
    repeats: Annotated[int, Option(help="Timed passes, of which the median counts.")] = 5,
    compiled: Annotated[
        bool, Option("--compiled", help="Also torch.compile the reference, which takes minutes.")
    ] = False,
    device: Device = "auto",
    plugin: Plugin = None,
    as_json: Json = False,
) -> None:
    """Time the kernels beside their references, and measure their memory."""
    result = capskit.bench(
        *(cases or []), batch_size=batch_size, repeats=repeats, compiled=compiled, device=device
    )
    output.show(result, as_json, benchmarks.show)


@app.command()
def info(plugin: Plugin = None, as_json: Json = False) -> None:
    """Show versions, the kernels in use, and every model's settings."""
    output.show(capskit.info(), as_json, output.installation)
