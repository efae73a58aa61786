"""The result of `compare` as a table for a paper: a row for each model, over its seeds."""

import csv
import io
import re
import statistics
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from capskit.core.errors import CapskitError, option, printable
from capskit.core.spreadsheets import cell
from capskit.data.sources import Source
from capskit.runs.storage import files

_FIGURES = {  # by key: the heading, and whether it is given in percent
    "macro_f1": ("macro F1", True),
    "kappa": ("kappa", False),
    "pixel_accuracy": ("pixel accuracy", True),
    "rmse": ("RMSE", False),
    "mae": ("MAE", False),
    "mean_ap": ("mean AP", False),
}
_MEASURES = {"accuracy": "accuracy", "explained": "variance explained", "case_dice": "Dice by case"}
_FORMS = {"kappa": ".3f", "mean_ap": ".3f", "seconds": ".1f"}
_LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    **{each: f"\\{each}" for each in "&%$#_{}"},
}


class Column(NamedTuple):
    heading: str
    by_model: list[list[float | None]]  # and by seed
    in_percent: bool
    form: str = ".2f"

    def spelt(self, model: int) -> tuple[str, str]:
        """The mean and the standard deviation; empty where the figure is undefined."""
        values = [each for each in self.by_model[model] if each is not None]
        if len(values) < len(self.by_model[model]):
            return "", ""
        scale = 100 if self.in_percent else 1
        mean, spread = scale * statistics.fmean(values), scale * statistics.stdev(values)
        return format(mean, self.form), format(spread, self.form)


def checked_path(table: Source) -> Path:
    if (path := Path(table).expanduser()).suffix.lower() not in _WRITERS:
        raise CapskitError(
            f"{option('table')} takes the name of a .csv, .md or .tex file, but got {str(table)!r}."
        )
    if not path.parent.is_dir():
        raise CapskitError(f"There is no folder {path.parent}. Choose another {option('table')}.")
    return path


def write(result: Mapping[str, Any], path: Path) -> None:
    models = result["models"]
    columns = _columns(list(models.values()), _MEASURES[result["measure"]])
    weights = [str(each["parameters"] or "") for each in models.values()]
    content = _WRITERS[path.suffix.lower()](list(models), weights, columns)
    files.write_atomically(path, content.encode(), f"Choose another {option('table')}.")


def _columns(models: Sequence[Mapping[str, Any]], main: str) -> list[Column]:
    def column(heading: str, in_percent: bool, key: str, within: str | None = None) -> Column:
        values = [[run.get(key) for run in model["runs"]] for model in models]
        values = values if within is None else [[it.get(within) for it in each] for each in values]
        if in_percent:
            return Column(f"{heading} (%)", values, True)
        return Column(heading, values, False, _FORMS.get(key, ".4g"))

    first = models[0]
    columns = [Column(f"{main} (%)", [each["by_seed"] for each in models], True)]
    columns += [column(*_FIGURES[key], key) for key in _FIGURES if first.get(key) is not None]
    for key, word in ("recall", "recall"), ("dice", "Dice"):
        columns += [column(f"{word} of {name}", True, key, name) for name in first.get(key, ())]
    columns += [column(f"{main} at {it} dB", True, "noise", it) for it in first["noise"]]
    return [*columns, column("seconds", False, "seconds")]


def _as_csv(names: list[str], weights: list[str], columns: list[Column]) -> str:
    """Means and deviations have columns of their own, so that they stay numbers."""
    headings = [f"{each.heading} {part}" for each in columns for part in ("mean", "sd")]
    writer = csv.writer(content := io.StringIO(), lineterminator="\n")
    writer.writerow(map(cell, ["model", *headings, "weights"]))
    for at, name in enumerate(names):
        figures = [part for each in columns for part in each.spelt(at)]
        writer.writerow([cell(name), *figures, weights[at]])
    return content.getvalue()


def _rows(
    names: list[str],
    weights: list[str],
    columns: list[Column],
    escaped: Callable[[str], str],
    sign: str,
) -> list[list[str]]:
    rows = [
        [escaped(printable(each)) for each in ("model", *(it.heading for it in columns), "weights")]
    ]
    for at, name in enumerate(names):
        figures = [f" {sign} ".join(filter(None, each.spelt(at))) for each in columns]
        rows.append([escaped(printable(name)), *figures, weights[at]])
    return rows


def _as_markdown(names: list[str], weights: list[str], columns: list[Column]) -> str:
    def escaped(text: str) -> str:
        text = re.sub(r"([\\`*_[\]|$~])", r"\\\1", text)
        return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    headings, *rows = _rows(names, weights, columns, escaped, "±")
    rule = ["---", *["---:"] * (len(headings) - 1)]
    return "".join(f"| {' | '.join(row)} |\n" for row in (headings, rule, *rows))


def _as_latex(names: list[str], weights: list[str], columns: list[Column]) -> str:
    def escaped(text: str) -> str:
        return text.translate(str.maketrans(_LATEX))

    headings, *rows = (
        " & ".join(row) + r" \\" for row in _rows(names, weights, columns, escaped, r"$\pm$")
    )
    begin, rule = rf"\begin{{tabular}}{{l{'r' * (len(columns) + 1)}}}", r"\hline"
    return "\n".join([begin, rule, headings, rule, *rows, rule, r"\end{tabular}", ""])


_WRITERS = {".csv": _as_csv, ".md": _as_markdown, ".tex": _as_latex}
