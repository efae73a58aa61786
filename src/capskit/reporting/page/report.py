"""`report`: one self-contained page about a run."""

import importlib.resources
import re
from pathlib import Path
from typing import Any

import jinja2
from markupsafe import Markup

from capskit.core.errors import CapskitError, option, printable
from capskit.core.palette import PALETTE
from capskit.data.readers.reading import Names, ReadOptions
from capskit.data.sources import Data, Source
from capskit.models import configs
from capskit.models.registry import MODELS
from capskit.reporting.page import embedding, sections
from capskit.reporting.report_data import ReportData
from capskit.runs.storage import checkpoint, files, folder

_LONGEST_TEXT = 420


def report(
    run: checkpoint.Run,
    *,
    data: Data = None,
    out: Source | None = None,
    no_examples: bool = False,
    masks: Source | None = None,
    unlabelled: int | str | None = None,
    label_column: Names | None = None,
    input_column: Names | None = None,
    ignore: Names = (),
    encoding: str | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
    set: checkpoint.Settings | None = None,
) -> dict[str, Any]:
    """Writes a web page that needs no other file and no network, and gives its `path`.

    It shows the validation examples that the run kept; or, of `data`, what `evaluate` would score,
    read with the same options. `out` is by default report.html beside the checkpoint.
    A model in memory needs `data`, and its page goes in the working folder. With `no_examples`,
    the page holds no example, no name of one, and nothing that is drawn from a single one.
    `set` is as in `load`.
    """
    asked = ReadOptions.among(locals())
    if out is not None and Path(out).suffix.lower() not in (".html", ".htm"):
        raise CapskitError(
            f"{option('out')} takes the name of an .html file, but got {str(out)!r}."
        )
    report_data = ReportData.read(run, data, asked, set)
    report_data.shows_examples = not no_examples
    if report_data.found is None and not report_data.notes:
        raise CapskitError(
            "This is a model alone, with no examples to show it on. Give some with "
            f"{option('data')}."
        )
    usual = Path(f"{run}.html") if folder.is_shipped(run) else report_data.folder / folder.REPORT
    path = usual if out is None else Path(out).expanduser()
    page = _environment().get_template("page.html")
    content = page.render(
        name=report_data.folder.resolve().name,
        model=MODELS.name_of(report_data.model, required=False),
        settings=configs.describe(report_data.model.config, names_required=False),
        notes=report_data.notes,
        split=report_data.split_in_words,
        summary=sections.summary(report_data),
        sections=sections.all_of(report_data),
    )
    files.write_atomically(path, content.encode(), f"Choose another {option('out')}.")
    return {"path": str(path)}


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=_legible,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
    environment.globals.update(static=_static, palette=PALETTE)
    environment.filters.update(picture=embedding.picture, chart=embedding.chart)
    return environment


def _static(name: str) -> Markup:
    return Markup((importlib.resources.files(__package__) / "static" / name).read_text("utf-8"))


def _legible(value: object) -> object:
    """Every string but our own markup may be the user's."""
    if not isinstance(value, str) or isinstance(value, Markup):
        return value
    text = re.sub(r"[\t\r\n]", " ", value)
    return printable(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…")
