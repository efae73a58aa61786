"""Results, on standard output."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from rich.console import Console
from rich.table import Table

from capskit.core.errors import printable

Result = Mapping[str, Any]

_SHARES = ("accuracy", "segmentation_error")
_ERRORS = {"rmse": "RMSE", "mae": "mean absolute error", "r2": "R squared"}
_MOST_CLASSES, _MOST_PAIRS = 20, 3


def show(result: Result, as_json: bool, as_text: Callable[[Result], None]) -> None:
    if as_json:
        print(json.dumps(result))
    else:
        as_text(result)


def evaluation(result: Result) -> None:
    split = "" if result["split"] == "all" else f" {result['split']}"
    examples, metrics = f"{result['examples']:,}{split} examples", result["metrics"]
    if "folds" in result:
        _folds(result)
        return
    if "scenes" in metrics:
        print(f"Accuracy as a classifier {result['accuracy']:.2%} on {examples}.")
        _objects("scenes made from them", metrics["scenes"])
    elif "wrong" in metrics:
        print(f"Accuracy {result['accuracy']:.2%} on {examples} ({metrics['wrong']:,} wrong).")
        _further_figures(metrics)
        _by_class(metrics)
    elif "rmse" in metrics:
        targets = metrics.get("by_target") or {"": metrics}
        rows = [(printable(name), *_errors(each)) for name, each in targets.items()]
        table((f"On {examples}", *_ERRORS.values()), rows)
    elif "dice" in metrics:
        _masks(f"{result['examples']:,}{split} cases", result)
    elif "mean_ap" in metrics:
        _objects(f"{result['examples']:,}{split} scenes", metrics)
    elif "threshold" in metrics:
        print(
            f"detect will report the objects that score {metrics['threshold']:.2f} or more. There "
            "were too few crops to hold any out, so there are no figures. To get some, mark a few "
            "scenes and run evaluate on them."
        )
        return
    else:
        _other_figures(examples, metrics)
    _copies(result)


def _other_figures(examples: str, metrics: Result) -> None:
    rows = [
        (name.replace("_", " "), format(value, ".2%" if name.endswith(_SHARES) else ".4g"))
        for name, value in metrics.items()
        if isinstance(value, int | float) and name != "seen"
    ]
    if rows:
        table((f"On {examples}", ""), rows)
    else:
        print(f"The {examples} have no labels to score.")


def _errors(metrics: Result) -> list[str]:
    return ["-" if metrics.get(name) is None else f"{metrics[name]:.4g}" for name in _ERRORS]


def _further_figures(metrics: Result) -> None:
    low, high = metrics["accuracy_interval"]
    auc = "" if metrics.get("auc") is None else f"AUC {metrics['auc']:.4f}, "
    print(
        f"Its 95% interval is {low:.1%} to {high:.1%}. {auc}{'m' if auc else 'M'}acro F1 "
        f"{metrics['macro_f1']:.2%}, calibration error {metrics['calibration_error']:.3f}."
    )


def _copies(result: Result) -> None:
    metrics = result["metrics"]
    if result["split"] == "training":
        print("These figures are on training examples, and say little about new ones.")
    elif seen := metrics.get("seen"):
        print(f"The model has seen {seen:,} of the given examples, or near-copies of them.")
    pairs = metrics.get("seen_pairs", [])
    pairs = [each for each in pairs if each["original"] not in (None, each["example"])]
    for each in pairs[:_MOST_PAIRS]:
        print(printable(f"  {each['example'][:200]!r} is like {each['original'][:200]!r}"))


def _folds(result: Result) -> None:
    named = [*enumerate(result["folds"], 1), ("mean", result)]
    if result["accuracy"] is None:
        rows = [(str(name), f"{it['examples']:,}", *_errors(it["metrics"])) for name, it in named]
        table(("fold", "examples", *_ERRORS.values()), rows)
    else:
        rows = [(str(name), f"{it['examples']:,}", f"{it['accuracy']:.2%}") for name, it in named]
        table(("fold", "examples", "accuracy"), rows)
        _further_figures(result["metrics"])
    _copies(result)
    print(f"The out-of-fold predictions are in {printable(result['predictions'])}.")
    if result.get("refit"):
        print("After training on all the folds:")
        evaluation(result["refit"])


def _objects(scenes: str, metrics: Result) -> None:
    if metrics["mean_ap"] is None:
        print(f"The {scenes} have no marked objects.")
        return
    by_overlap = f", or {metrics['ap50']:.3f} by the overlap of boxes" if "ap50" in metrics else ""
    print(
        f"Mean average precision {metrics['mean_ap']:.3f} on {scenes}{by_overlap}. "
        f"A scene's count is off by {metrics['count_error']:.2f} on average."
    )
    print(
        f"At the threshold of {metrics['threshold']:.2f}, precision is "
        f"{_share(metrics['precision'])} and recall is {_share(metrics['recall'])}."
    )
    heading, names = _classes_to_show(metrics["ap"])
    rows = [(printable(name), f"{metrics['ap'][name]:.3f}") for name in names]
    table((heading, "average precision"), rows)


def _masks(cases: str, result: Result) -> None:
    metrics = result["metrics"]
    mean = "" if metrics["mean_dice"] is None else f"The mean Dice is {metrics['mean_dice']:.4f}. "
    print(f"{mean}In {cases}, {result['accuracy']:.2%} of the labelled pixels are right.")
    heading, names = _classes_to_show(metrics["dice"])
    rows = [
        (printable(it), f"{metrics['dice'][it]:.4f}", f"{metrics['iou'][it]:.4f}") for it in names
    ]
    table((heading, "Dice", "IoU"), rows)


def _by_class(metrics: Result) -> None:
    if "micro_f1" in metrics:
        print(
            f"An example is right if all its labels are. F1 is {metrics['micro_f1']:.2%} over all "
            f"labels, and {metrics['macro_f1']:.2%} as the mean of the classes."
        )
    heading, names = _classes_to_show(metrics["recall"])
    columns = "recall", "precision", "specificity"
    rows = [(printable(name), *(_share(metrics[it][name]) for it in columns)) for name in names]
    table((heading, *columns), rows)


def _classes_to_show(figures: Result) -> tuple[str, list[str]]:
    """A heading, and the classes that have a figure; of too many, the worst."""
    names = [name for name, each in figures.items() if each is not None]
    if len(names) <= _MOST_CLASSES:
        return "class", names
    return "worst classes", sorted(names, key=figures.__getitem__)[:_MOST_CLASSES]


def _share(value: float | None) -> str:
    return "-" if value is None else f"{value:.1%}"


def roles(result: Result) -> None:
    for heading, key in ("column", "columns"), ("file", "files"):
        for name, role in result[key].items():
            print(f"{heading} {printable(repr(name))}: {role}")
    counts = ", ".join(f"{count:,} {split}" for split, count in result["examples"].items())
    print(f"Examples: {counts}. The model would be {result['model']}. Nothing was trained.")


def page(result: Result) -> None:
    print(f"Open {printable(result['path'])} in a browser.")


def exported(result: Result) -> None:
    print(
        f"Wrote {printable(result['path'])}, from {' and '.join(result['inputs'])} to "
        f"{' and '.join(result['outputs'])}. In ONNX Runtime, its scores are within "
        f"{result['error']:.0e} of PyTorch's. To run it in Python:\n"
    )
    for line in result["usage"].splitlines():
        print(f"    {printable(line)}")


def installation(result: Result) -> None:
    for key, value in result.items():
        if key != "models":
            text = ", ".join(value) if isinstance(value, list) else str(value)
            print(f"{key}: {printable(text)}")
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
