"""Results, on standard output."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

from capskit.core.errors import printable

Result = Mapping[str, Any]

_SHARES = ("accuracy", "segmentation_error")
_MOST_CLASSES = 20


def show(result: Result, as_json: bool, as_text: Callable[[Result], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        as_text(result)


def evaluation(result: Result) -> None:
    split = "" if result["split"] == "all" else f" {result['split']}"
    examples, metrics = f"{result['examples']:,}{split} examples", result["metrics"]
    if "wrong" in metrics:
        print(f"Accuracy {result['accuracy']:.2%} on {examples} ({metrics['wrong']:,} wrong).")
        _by_class(metrics)
        return
    if "mean_ap" in metrics:
        _objects(result["examples"], split, metrics)
        return
    rows = [
        (name.replace("_", " "), format(value, ".2%" if name.endswith(_SHARES) else ".4g"))
        for name, value in metrics.items()
        if value is not None
    ]
    if rows:
        table((f"On {examples}", ""), rows)
    else:
        print(f"The {examples} have no labels to score.")


def _objects(count: int, split: str, metrics: Result) -> None:
    if metrics["mean_ap"] is None:
        print(f"The {count:,}{split} scenes have no marked objects of the model's classes.")
        return
    by_overlap = f", or {metrics['ap50']:.3f} by the overlap of boxes" if "ap50" in metrics else ""
    print(
        f"Mean average precision {metrics['mean_ap']:.3f} on {count:,}{split} scenes{by_overlap}. "
        f"A scene's count is off by {metrics['count_error']:.2f} on average."
    )
    known = {name: each for name, each in metrics["ap"].items() if each is not None}
    worst = sorted(known, key=known.__getitem__)[:_MOST_CLASSES]
    shown = worst if len(worst) < len(known) else known
    rows = [(printable(name), f"{known[name]:.3f}") for name in shown]
    table(("class" if shown is known else "worst classes", "average precision"), rows)


def _by_class(metrics: Result) -> None:
    if "micro_f1" in metrics:
        print(
            f"An example is right if all its labels are. F1 is {metrics['micro_f1']:.2%} over all "
            f"labels, and {metrics['macro_f1']:.2%} as the mean of the classes."
        )
    recalls = {name: share for name, share in metrics["recall"].items() if share is not None}
    names = sorted(recalls, key=recalls.__getitem__)[:_MOST_CLASSES]
    shown = names if len(names) < len(recalls) else recalls
    rows = [
        (printable(name), f"{recalls[name]:.1%}", "-" if precision is None else f"{precision:.1%}")
        for name, precision in ((name, metrics["precision"][name]) for name in shown)
    ]
    table(("class" if shown is recalls else "worst classes", "recall", "precision"), rows)


def page(result: Result) -> None:
    print(f"Open {printable(result['path'])} in a browser.")


def exported(result: Result) -> None:
    print(
        f"Wrote {printable(result['path'])}, from {' and '.join(result['inputs'])} to "
        f"{' and '.join(result['outputs'])}. In ONNX Runtime, its scores are within "
        f"{result['error']:.0e} of PyTorch's."
    )


def installation(result: Result) -> None:
    for key, value in result.items():
        if key != "models":
            print(
                f"{key}: {printable(', '.join(value) if isinstance(value, list) else str(value))}"
            )
    print("\nModels, and the settings that --set changes:")
    for name, settings in result["models"].items():
        pairs = " ".join(f"{key}={_setting(value)}" for key, value in settings.items())
        Console(markup=False, highlight=False).print(f"\n{name}: {pairs}")


def _setting(value: object) -> str:
    if isinstance(value, list):
        return ",".join(map(str, value))
    return f"{value:.4g}" if isinstance(value, float) else str(value).lower()


def machine(facts: Result) -> str:
    threads = f"{facts['threads']} thread{'s' * (facts['threads'] != 1)}"
    return f"{facts['gpu'] or facts['cpu']}, {threads}, {facts['kernels']} kernels"


def table(headings: Iterable[str], rows: Iterable[Iterable[str]], fold: bool = True) -> None:
    """Cells are folded to fit the terminal, or else its lines may be too long."""
    grid = Table(box=None, pad_edge=False)
    for index, heading in enumerate(headings):
        grid.add_column(heading, justify="right" if index else "left", overflow="fold")
    for row in rows:
        grid.add_row(*row)
    Console(markup=False, emoji=False, highlight=False, width=None if fold else 1000).print(grid)
