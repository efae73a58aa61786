"""Labelling files, sentences and arrays."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, cast

import torch
from PIL import Image
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.data import streams
from capskit.data.objects.pictures import whole_pictures
from capskit.data.readers.reading import Reading
from capskit.data.sources import Data, Source
from capskit.kernels import dispatch
from capskit.models.base import Model, Output
from capskit.models.geometric.detector import Detector
from capskit.models.geometric.search import Search
from capskit.objectives.classes import Classes
from capskit.runs.devices import choose_device
from capskit.runs.explaining.evidence import evidence_in, without_padding
from capskit.runs.novelty import described_by, novelty_of
from capskit.runs.scoring import scoring_batch
from capskit.runs.storage import checkpoint
from capskit.runs.storage.picture_folder import PictureFolder

log = logging.getLogger(__name__)

_MOST_WARNINGS = 3


class Extras(NamedTuple):
    """The options of `predict` that add to each result."""

    poses: bool
    parts: bool
    probabilities: bool
    novelty: bool
    explain: Source | None


def predict(
    run: checkpoint.Run,
    *inputs: Data,
    text: str | Iterable[str] = (),
    poses: bool = False,
    parts: bool = False,
    probabilities: bool = False,
    novelty: bool = False,
    explain: Source | None = None,
    label_column: str | None = None,
    input_column: str | None = None,
    encoding: str | None = None,
    header: bool | None = None,
    skip_bad: bool = False,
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
    """
    reading = Reading.for_scoring(label_column, input_column, encoding, header, skip_bad)
    with dispatch.backend(backend):
        extras = Extras(poses, parts, probabilities, novelty, explain)
        return list(stream(run, inputs, text, reading, extras, device))


def stream(
    run: checkpoint.Run,
    inputs: Iterable[Data],
    text: str | Iterable[str],
    reading: Reading,
    extras: Extras,
    device: str,
) -> Iterator[dict[str, Any]]:
    """`predict`, one batch in memory at a time."""
    model = checkpoint.opened(run).to(where := choose_device(device))
    reading, doubts = reading.for_model(preprocessing := model.preprocessing, model.label_names), 0
    _require_possible(model, extras)
    if isinstance(model, Detector) and preprocessing.kind == "scene":
        yield from _classes_in_scenes(model, inputs, reading)
        return
    pictures = (
        None if extras.explain is None else PictureFolder(extras.explain, "explain", "evidence")
    )
    for names, x in streams.batches(inputs, text, reading, scoring_batch(model)):
        with torch.no_grad():
            output = model.explain(x.to(where))
        for name, one, result in zip(names, x, _results(model, output, extras), strict=True):
            if doubt := preprocessing.doubt_about(one):
                doubts += 1
                if doubts <= _MOST_WARNINGS:
                    log.warning("%s %s.", name, doubt)
            if pictures:
                result["explanation"] = str(pictures.write(name, _explained(model, one, result)))
            yield {"input": name, **result}
    if doubts > _MOST_WARNINGS:
        log.warning("%d more images are unlike the training images.", doubts - _MOST_WARNINGS)


def _require_possible(model: Model, extras: Extras) -> None:
    scenes = model.preprocessing.kind == "scene"
    if isinstance(model, Detector) and (extras.parts or (extras.poses and scenes)):
        raise CapskitError("For the poses and the parts of the objects in an image, use detect.")
    for name in ("probabilities", "novelty", "explain"):
        if getattr(extras, name) and (scenes or not model.objective.supervised):
            raise CapskitError(f"{option(name)} is for models that learned from labelled examples.")
    if extras.probabilities and not isinstance(model.objective, Classes):
        raise CapskitError(f"Regression has no classes; leave out {option('probabilities')}.")
    remedy = f"To fit that, repeat its training command with {option('resume', True)}."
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
        chances = cast(Classes, model.objective).probabilities(output.scores)
        columns["probabilities"] = by_name(model.classes, chances)
    if extras.novelty:
        novelty = novelty_of(model.estimates, described_by(model, output), output.scores)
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


def _explained(model: Model, x: Tensor, result: dict[str, Any]) -> Image.Image:
    from capskit.runs.explaining.pictures import picture_of  # Matplotlib is slow to import

    x, scores = without_padding(model, x), result["scores"]
    if "value" in result:
        title = ", ".join(f"{name} = {value:.4g}" for name, value in scores.items())
    else:
        best = max(scores, key=scores.__getitem__)
        title = f"{best} ({scores[best]:.2f}): red speaks for it, blue against"
    return picture_of(model, x, evidence_in(model, x), title)


def _classes_in_scenes(
    model: Detector, inputs: Iterable[Data], reading: Reading
) -> Iterator[dict[str, Any]]:
    """A class's score is that of its best object, and the label lists the classes found."""
    search = Search(model)
    for name, picture in whole_pictures(inputs, reading):
        scores = search(picture).best_scores(len(model.classes))
        by_class = dict(zip(model.classes, scores.tolist(), strict=True))
        yield {"input": name, **model.objective.answer(scores), "scores": by_class}


def _parts(output: Output, row: int) -> list[dict[str, Any]]:
    assert output.parts is not None
    poses, presences = output.parts.pose[row].tolist(), output.parts.activation[row].tolist()
    owners = [None] * len(poses) if output.owners is None else output.owners[row].tolist()
    return [
        {"presence": presence, "pose": pose, "object": owner}
        for presence, pose, owner in zip(presences, poses, owners, strict=True)
    ]
