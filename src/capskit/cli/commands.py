"""The commands. Each ends in the function of the same name."""

from typing import Any

import typer

import capskit
from capskit.cli import benchmarks, comparisons, output, predictions, reproductions
from capskit.cli.options import Plugin, argument, required, taking, value
from capskit.cli.start_up import lasting_imports
from capskit.core.terminal import progress_bar

_READING = "label_column input_column ignore encoding header skip_bad"
_LABELLED = f"masks unlabelled {_READING}"
_TRAINING_DATA = (
    f"task folds group_column group_pattern kind size window hop label_separator {_LABELLED}"
)
_RECIPES = (
    "capsnet-mnist, compact-mnist, matrix-mnist, scae-mnist, scae-turned, capsnet-ablation, "
    "matrix-ablation, multimnist, affine, adversarial, viewpoints, constellations, fast-slow, "
    "scenes, cells, faces, segcaps or routings."
)
_CASES = (
    "routing, em, conv1d, conv3d, transposed, primary, renderer, capsnet, compact, matrix-small, "
    "matrix or scae. By default all."
)

app = typer.Typer(
    help="Capsule networks for PyTorch. Try: capskit report mnist-compact",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


@app.callback()
def before_any_command(plugin: Plugin = None) -> None:
    pass


@app.command()
@taking(
    "data model routing out test no_test epochs minutes batch_size lr clusters backbone balance "
    f"shots backgrounds refit {_TRAINING_DATA} set seed device backend precision init resume "
    "overwrite tensorboard dry_run",
    out=value(str, "The run's folder. By default a new one under runs/.", "RUN"),
)
def train(as_json: bool, **options: Any) -> None:
    """Train a model, and score it once on the test split."""
    with progress_bar() as progress:
        result = capskit.train(**options, progress=progress)
    output.show(result, as_json, output.roles if options["dry_run"] else output.evaluation)


@app.command()
@taking(f"run data {_LABELLED} set device backend")
def evaluate(as_json: bool, **options: Any) -> None:
    """Score a run on DATA's test split, or on all of DATA if it has no splits."""
    output.show(capskit.evaluate(**options), as_json, output.evaluation)


@app.command()
@taking(
    "run inputs text poses parts probabilities novelty explain each_window keep_column "
    f"{_READING} set device backend",
    inputs=argument(list[str] | None, "[INPUT]...", "Files, folders, tables or arrays.", None),
)
def predict(as_json: bool, run: str, device: str, backend: str | None, **options: Any) -> None:
    """Label new examples, as CSV or JSON Lines."""
    with lasting_imports():
        from capskit.data.readers.reading import ReadOptions
        from capskit.runs.predict import Extras, stream

    inputs, text = options["inputs"] or [], options["text"] or []
    extras = Extras(*(options[name] for name in Extras._fields))
    with capskit.backend(backend):
        results = stream(
            run, inputs, text, ReadOptions.among(options), extras, device, options["set"]
        )
        predictions.show(results, as_json)


@app.command()
@taking(
    "run inputs threshold scale parts draw skip_bad device backend",
    inputs=argument(list[str], "INPUT...", "Images of any size, or folders of them."),
)
def detect(as_json: bool, backend: str | None, **options: Any) -> None:
    """Find every object with its position, angle and size, as CSV or JSON Lines."""
    with lasting_imports():
        from capskit.runs.detect import stream

    with capskit.backend(backend):
        predictions.show_objects(stream(**options), as_json, options["parts"])


@app.command()
@taking(
    "run inputs out input_column skip_bad device backend",
    inputs=argument(list[str], "INPUT...", "Images, volumes or cubes of any size, or folders."),
    out=required("FOLDER", "Gets a mask for each input."),
    input_column=value(str, "The array to read, in files that hold several.", "NAME"),
)
def segment(as_json: bool, backend: str | None, **options: Any) -> None:
    """Write a mask for each input, and print each class's area as CSV or JSON Lines."""
    with lasting_imports():
        from capskit.runs.segment import stream

    with capskit.backend(backend):
        predictions.show_areas(stream(**options), as_json)


@app.command()
@taking(
    f"run data out no_examples {_LABELLED} set",
    data=value(str, "Show this, in place of the validation split.", "DATA"),
    out=value(str, "[report.html, in the run]", "FILE"),
)
def report(as_json: bool, **options: Any) -> None:
    """Write a web page that shows what a run has learned."""
    output.show(capskit.report(**options), as_json, output.page)


@app.command()
@taking("run out preprocess", out=required("FILE.onnx", "The file to write."))
def export(as_json: bool, **options: Any) -> None:
    """Write a run's model as an ONNX file, checked in ONNX Runtime."""
    output.show(capskit.export(**options), as_json, output.exported)


@app.command()
@taking(
    "data model routing out test seeds fractions noise table epochs minutes clusters "
    f"{_TRAINING_DATA} set seed device backend resume",
    routing=value(str, "Routings; the verdict is on the first.", "A,B,C"),
)
def compare(as_json: bool, **options: Any) -> None:
    """Do capsules help? Set them against controls without them. Budgets are per run."""
    with progress_bar() as progress:
        result = capskit.compare(**options, progress=progress)
    output.show(result, as_json, comparisons.show)


@app.command()
@taking(
    "name data test out epochs minutes quick full seed device backend resume",
    name=argument(str, "NAME", _RECIPES),
    data=value(str, "In place of the paper's data.", "DATA"),
    test=value(str, "For affine: affNIST's files.", "PATH"),
)
def reproduce(as_json: bool, **options: Any) -> None:
    """Run a named recipe, and print its result beside the published one. Budgets are per run."""
    with progress_bar() as progress:
        result = capskit.reproduce(**options, progress=progress)
    output.show(result, as_json, reproductions.show)


@app.command()
@taking(
    "cases batch_size repeats compiled device",
    cases=argument(list[str] | None, "[CASE]...", _CASES, None),
    batch_size=value(int, "Examples in a pass. [by case]"),
)
def bench(as_json: bool, cases: list[str] | None, **options: Any) -> None:
    """Time the kernels beside their references, and measure their memory."""
    output.show(capskit.bench(*(cases or []), **options), as_json, benchmarks.show)


@app.command()
@taking("")
def info(as_json: bool) -> None:
    """Show versions, the kernels in use, and every model's settings."""
    output.show(capskit.info(), as_json, output.installation)
