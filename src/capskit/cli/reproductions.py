"""The results of `reproduce`, as text."""

from collections.abc import Callable
from typing import Any

from capskit.cli.output import Result, machine, table
from capskit.core.errors import printable
from capskit.runs.budget import Budget


def _percent(share: float) -> str:
    return f"{100 * share:.2f}"


_SPELLINGS: dict[str, Callable[[Any], str]] = {
    "interval": lambda ends: " to ".join(map(_percent, ends)),
    "parameters": "{:,}".format,
    "epochs": "{:.1f}".format,
    "seconds": "{:.0f}".format,
    **dict.fromkeys(("degrees_off", "megabytes"), "{:.1f}".format),
    **dict.fromkeys(("count_error", "entropy"), "{:.2f}".format),
    **dict.fromkeys(("auc", "mean_ap", "ap50"), "{:.3f}".format),
}


def show(result: Result) -> None:
    tables = {
        "accuracy": _accuracy,
        "viewpoints": _viewpoints,
        "inference": _inference,
        "measured": _with_own_caption,
        "models": _models,
    }
    next(draw for key, draw in tables.items() if key in result)(result)
    if "figure" in result:
        print(f"The figure is {printable(result['figure'])}.")
    print(f"Published: {result['published']['source']}.")
    print(f"Departures: {result['departures']}.")
    print(
        f"Each run had {Budget(**result['budget'])}. This took {result['seconds']:.0f} s on "
        f"{machine(result['machine'])}."
    )


def _accuracy(result: Result) -> None:
    sides = {"this run": result, "published": result["published"]}
    if "control" in result:
        sides[result["control"]["name"]] = {**result, **result["control"]}
    rows = [
        (label, printable(each["data"]), f"{each['accuracy']:.2%}", f"{1 - each['accuracy']:.2%}")
        for label, each in sides.items()
    ]
    table((result["name"], "data", "accuracy", "error"), rows)
    if shares := ", ".join(f"{share:.2f}" for share in result.get("entropy", {}).values()):
        print(f"Entropy of the couplings by layer, where 1 is no routing: {shares}.")


def _by_model(result: Result, published: Result) -> list[str]:
    """Prints a row for each model, and gives the keys of the columns."""
    keys = list(next(iter(result["models"].values())))
    rows = [
        (name, *(_SPELLINGS.get(key, _percent)(each[key]) if key in each else "" for key in keys))
        for name, each in {**result["models"], **published}.items()
    ]
    table((result["name"], *(key.replace("_", " ") for key in keys)), rows, fold=False)
    return keys


def _with_own_caption(result: Result) -> None:
    _by_model(result, {})
    print(f"{result['measured']}.")


def _models(result: Result) -> None:
    published = {f"{name} (paper)": each for name, each in result["published"]["models"].items()}
    if "affine_matched" in _by_model(result, published):
        print(
            "All but `affine at best` are at the checkpoints nearest to equal validation accuracy."
        )
    tested = f"{result['tested_on']}, after training on " if "tested_on" in result else ""
    shift = f" with shifts of up to {result['shift']}" if "shift" in result else ""
    print(
        f"Accuracy in % on {tested}{printable(result['data'])}{shift}. The paper's rows are on "
        f"{result['published']['data']}."
    )


def _inference(result: Result) -> None:
    errors = ("fast", "worst_tenth_fast", "worst_tenth_slow")
    rows = []
    for images in ("held_out", "rotated"):
        for name, run in result["inference"].items():
            found = run[images]
            cells = [*(f"{found[each]:.4f}" for each in errors), f"{found['reduction']:.0%}"]
            rows.append((name, images.replace("_", " "), *cells))
    table(("training", "images", "all, fast", "worst, fast", "worst, slow", "less"), rows)
    print("Squared error per pixel. The worst are the tenth that fast inference explains worst.")


def _viewpoints(result: Result) -> None:
    published, columns = result["published"], ("validation", "familiar", "novel", "novel_at_end")
    rows = [
        (axis, name, *(f"{100 * got[c]['mean']:.1f} ±{100 * got[c]['std']:.1f}" for c in columns))
        for axis, models in result["viewpoints"].items()
        for name, got in models.items()
    ]
    rows += [
        (axis, f"{name} (paper)", *(f"{100 * got[c]:.1f}" if c in got else "" for c in columns))
        for axis in result["viewpoints"]
        for name, got in published["viewpoints"][axis].items()
    ]
    table(("new", "model", *(column.replace("_", " ") for column in columns)), rows)
    print(
        f"Accuracy in % on {printable(result['data'])}: the mean and standard deviation of "
        f"{len(result['seeds'])} seeds. All but the last column are at matched validation "
        f"accuracy. The paper's rows are on {published['data']}."
    )
