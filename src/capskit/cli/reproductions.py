"""The results of `reproduce`, as text."""

from capskit.cli.output import Result, machine, table
from capskit.core.errors import printable


def show(result: Result) -> None:
    tables = {"accuracy": _accuracy, "viewpoints": _viewpoints, "inference": _inference}
    next(draw for key, draw in tables.items() if key in result)(result)
    print(f"Published: {result['published']['source']}.")
    print(f"Departures: {result['departures']}.")
    print(
        f"Each run had {result['budget']}. This took {result['seconds']:.0f} s on "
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


def _inference(result: Result) -> None:
    errors = ("fast", "worst_tenth_fast", "worst_tenth_slow")
    rows = [
        (
            name,
            images.replace("_", " "),
            *(f"{run[images][each]:.4f}" for each in errors),
            f"{run[images]['reduction']:.0%}",
        )
        for images in ("held_out", "rotated")
        for name, run in result["inference"].items()
    ]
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
