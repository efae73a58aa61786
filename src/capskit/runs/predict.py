"""Labelling files, sentences and arrays."""

import io
import logging
import re
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from PIL import Image
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.data.readers.reading import Names, ReadOptions
from capskit.data.sources import Data, Source
from capskit.kernels import dispatch
from capskit.models.base import Model, Output, reading_for
from capskit.runs.devices import choose_device
from capskit.runs.evidence import evidence_in, figure_of
from capskit.runs.sliding import by_recording
from capskit.runs.storage import checkpoint
from capskit.runs.storage.picture_folder import PictureFolder

log = logging.getLogger(__name__)

_MOST_WARNINGS = 3
_ANSWERS = re.compile(
    r"input|label|novelty|unfamiliar|explanation|(value|score|probabilit|pose|part)(s|ies|y?_.*)?"
)


class Extras(NamedTuple):
    """The options of `predict` that add to each result."""

    poses: bool
    parts: bool
    probabilities: bool
    novelty: bool
    explain: Source | None
    each_window: bool


def predict(
    run: checkpoint.Run,
    *inputs: Data,
    text: str | Iterable[str] = (),
    poses: bool = False,
    parts: bool = False,
    probabilities: bool = False,
    novelty: bool = False,
    explain: Source | None = None,
    each_window: bool = False,
    keep_column: Names = (),
    label_column: Names | None = None,
    input_column: Names | None = None,
    ignore: Names = (),
    encoding: str | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
    set: checkpoint.Settings | None = None,
    device: str = "auto",
    backend: str | None = None,
) -> list[dict[str, Any]]:
    """Labels images, folders, tables and arrays in the order given, and then each `text`.

    Each result has `input`, `label` and `scores` by label; with `poses`, also `poses` by label.
    With `parts`, an autoencoder adds a list of them, each with `presence`, `pose` and `object`.
    In regression there is a `value` in place of the label: a number, or a list of them.
    The options for reading are those of `train`. Labels in a table are ignored.

    Args:
        probabilities: add calibrated `probabilities` by label.
        novelty: add `novelty`, which is higher the less an input is like the training data, and
            `unfamiliar`, which is true beyond 99% of the validation examples.
        explain: a folder that gets a picture of each input's evidence, whose path is `explanation`.
        each_window: for a model of windows, answer for each, with its `start`. Otherwise a
            recording gets the mean scores of its windows.
        keep_column: columns of a table, such as an ID, to copy into each result.
        set: settings to change, as in `load`.
    """
    reading = ReadOptions.among(locals())
    with dispatch.backend(backend):
        extras = Extras(poses, parts, probabilities, novelty, explain, each_window)
        return list(stream(run, inputs, text, reading, extras, device, set))


def stream(
    run: checkpoint.Run,
    inputs: Iterable[Data],
    text: str | Iterable[str],
    reading: ReadOptions,
    extras: Extras,
    device: str,
    set: checkpoint.Settings | None,
) -> Iterator[dict[str, Any]]:
    """`predict`, one batch in memory at a time."""
    model, doubts = checkpoint.opened(run, set).to(choose_device(device)), 0
    _require_possible(model, extras)
    folder = extras.explain
    pictures = None if folder is None else PictureFolder(folder, "explain", "evidence")
    batches = model.objective.outputs(inputs, text, reading_for(model, reading))
    if model.input.schema.recording.window_steps and not extras.each_window:
        batches = by_recording(batches)
    for names, x, output in batches:
        rows = zip(names, x, output.scores, _results(model, output, extras), strict=True)
        for (name, cells, start, _), one, scores, result in rows:
            if doubt := model.input.doubt_about(one):
                doubts += 1
                if doubts <= _MOST_WARNINGS:
                    log.warning("%s %s.", name, doubt)
            if pictures:
                result["explanation"] = str(pictures.write(name, _explained(model, one, scores)))
            # A column may have the name of one of the answers, such as "label".
            kept = {f"input_{it}" if _ANSWERS.fullmatch(it) else it: cells[it] for it in cells}
            if start is not None:
                kept = {"input_start" if it == "start" else it: kept[it] for it in kept}
            yield {"input": name, **kept, **({} if start is None else {"start": start}), **result}
    if doubts > _MOST_WARNINGS:
        log.warning("%d more images are unlike the training images.", doubts - _MOST_WARNINGS)


def _require_possible(model: Model, extras: Extras) -> None:
    for name, reason in model.objective.refuses.items():
        if getattr(extras, name, None):
            raise CapskitError(f"{reason}; leave out {option(name)}.")
    if extras.each_window and not model.input.schema.recording.window_steps:
        raise CapskitError(
            f"This model was not trained with {option('window')}; leave out "
            f"{option('each_window', True)}."
        )
    remedy = (
        f"To fit that, repeat its training command with {option('resume', True)}. It does not hold "
        f"under other settings, as given by {option('set')}."
    )
    if extras.probabilities and "calibration" not in model.estimates:
        log.warning("This model has no calibration, so its probabilities are rough. %s", remedy)
    if extras.novelty and "novelty_limit" not in model.estimates:
        raise CapskitError(
            f"This model has no scale of novelty, which needs held-out examples. {remedy} "
            f"After {option('refit', True)}, use the run of one of the folds instead."
        )


def _results(model: Model, output: Output, extras: Extras) -> list[dict[str, Any]]:
    if extras.poses and output.pose is None:
        raise CapskitError(
            f"This model has no capsules, and so no poses; leave out {option('poses', True)}."
        )
    if extras.parts and output.parts is None:
        raise CapskitError(f"This model finds no parts; leave out {option('parts', True)}.")
    numbered = tuple(map(str, range(output.scores.shape[1])))  # for a model without classes

    def by_name(names: tuple[str, ...], values: Tensor) -> list[dict[str, Any]]:
        return [dict(zip(names or numbered, row, strict=True)) for row in values.tolist()]

    columns: dict[str, list[Any]] = {"scores": by_name(model.score_names, output.scores)}
    if extras.probabilities:
        chances = model.objective.probabilities(output.scores)
        columns["probabilities"] = by_name(model.classes, chances)
    if extras.novelty:
        novelty = model.objective.novelty(output)
        columns["novelty"] = novelty.tolist()
        columns["unfamiliar"] = (novelty > model.estimates["novelty_limit"]).tolist()
    if extras.poses and output.pose is not None:
        columns["poses"] = by_name(model.pose_names, output.pose)
    if extras.parts:
        columns["parts"] = [_parts(output, row) for row in range(len(output.scores))]
    return [
        model.objective.answer(scores) | {name: each[row] for name, each in columns.items()}
        for row, scores in enumerate(output.scores)
    ]


def _explained(model: Model, x: Tensor, scores: Tensor) -> Image.Image:
    x, title = model.input.without_padding(x), model.objective.caption(scores)
    figure = figure_of(model, x, evidence_in(model, x), f"{title}: red speaks for it, blue against")
    figure.savefig(content := io.BytesIO(), format="png", bbox_inches="tight")
    return Image.open(content)


def _parts(output: Output, row: int) -> list[dict[str, Any]]:
    assert output.parts is not None
    poses, presences = output.parts.pose[row].tolist(), output.parts.activation[row].tolist()
    owners = [None] * len(poses) if output.owners is None else output.owners[row].tolist()
    return [
        {"presence": presence, "pose": pose, "object": owner}
        for presence, pose, owner in zip(presences, poses, owners, strict=True)
    ]
