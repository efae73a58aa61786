"""The result of `compare`, as text."""

from collections.abc import Callable
from typing import Any

from capskit.cli.output import Result, table
from capskit.core.errors import printable
from capskit.runs.budget import Budget

_ROWS: dict[str, tuple[str, Callable[[Any], str]]] = {
    "accuracy": ("accuracy", "{:.2%}".format),
    "explained": ("variance explained", "{:.2%}".format),
    "case_dice": ("Dice, the mean of the cases", "{:.2%}".format),
    "interval": ("95% interval", lambda ends: f"{100 * ends[0]:.1f} to {100 * ends[1]:.1f}"),
    "macro_f1": ("macro F1", "{:.2%}".format),
    "kappa": ("kappa", "{:.3f}".format),
    "pixel_accuracy": ("pixels that are right", "{:.2%}".format),
    "rmse": ("RMSE", "{:.4g}".format),
    "mean_ap": ("mean average precision", "{:.3f}".format),
    "count_error": ("a scene's count is off by", "{:.2f}".format),
    "parameters": ("parameters", "{:,}".format),
    "seconds": ("seconds to train", "{:.1f}".format),
    "epochs": ("epochs", "{:.1f}".format),
    "rotated": ("rotated by 30 degrees", "{:.1%}".format),
    "scaled": ("scaled by a quarter", "{:.1%}".format),
    "shuffled": ("parts shuffled", "{:.1%}".format),
    "score_fall": ("  the true score falls by", "{:.1%}".format),
}


def show(result: Result) -> None:
    models = result["models"].values()
    first = next(iter(models))
    rows = [
        (label, *("-" if each[key] is None else spell(each[key]) for each in models))
        for key, (label, spell) in _ROWS.items()
        if first.get(key) is not None
    ]
    gaps = (
        f"{-100 * it['mean'] + 0:+.1f} ±{100 * it['margin']:.1f}"
        for it in result["differences"].values()
    )
    rows.insert(2, ("points over the first", "", *gaps))
    main = result["measure"]
    for ratio in first["noise"]:
        rows.append((f"with noise at {ratio} dB", *(f"{it['noise'][ratio]:.1%}" for it in models)))
    for share in first["fractions"]:
        accuracies = (f"{each['fractions'][share][main]:.1%}" for each in models)
        rows.append((f"trained on {result['training_examples'][share]:,}", *accuracies))
    table((result["model"], *result["models"]), rows, fold=False)
    tested = "objects in test scenes" if "mean_ap" in first else "test examples"
    print(
        f"Means of {len(result['seeds'])} seeds, with {result['training_examples']['1']:,} "
        f"training examples, {result['examples']:,} {tested}, and {Budget(**result['budget'])}."
    )
    print(f"The plot is {printable(result['figure'])}.")
    if "table" in result:
        print(f"The table is {printable(result['table'])}.")
    print(result["verdict"])
