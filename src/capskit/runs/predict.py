"""Labelling files, sentences and arrays."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from capskit.core.errors import CapskitError, option
from capskit.data import streams
from capskit.data.objects.pictures import whole_pictures
from capskit.data.readers.reading import Reading
from capskit.data.sources import Data
from capskit.kernels import dispatch
from capskit.models.base import Output
from capskit.models.geometric.detector import Detector
from capskit.models.geometric.search import Search
from capskit.runs.devices import choose_device
from capskit.runs.scoring import scoring_batch
from capskit.runs.storage import checkpoint

log = logging.getLogger(__name__)

_MOST_WARNINGS = 3


def predict(
    run: checkpoint.Run,
    *inputs: Data,
    text: str | Iterable[str] = (),
    poses: bool = False,
    parts: bool = False,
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
    The options for reading are those of `train`. Labels in a table are ignored.
    """
    reading = Reading.for_scoring(label_column, input_column, encoding, header, skip_bad)
    with dispatch.backend(backend):
        return list(stream(run, inputs, text, reading, poses=poses, parts=parts, device=device))


def stream(
    run: checkpoint.Run,
    inputs: Iterable[Data],
    text: str | Iterable[str],
    reading: Reading,
    *,
    poses: bool,
    parts: bool,
    device: str,
) -> Iterator[dict[str, Any]]:
    """`predict`, one batch in memory at a time."""
    model = checkpoint.opened(run).to(where := choose_device(device))
    reading, doubts = reading.for_model(preprocessing := model.preprocessing, model.label_names), 0
    if isinstance(model, Detector) and (parts or (poses and preprocessing.kind == "scene")):
        raise CapskitError("For the poses and the parts of the objects in an image, use detect.")
    if isinstance(model, Detector) and preprocessing.kind == "scene":
        yield from _classes_in_scenes(model, inputs, reading)
        return
    for names, x in streams.batches(inputs, text, reading, scoring_batch(model)):
        with torch.no_grad():
            output = model.explain(x.to(where))
        if poses and output.pose is None:
            raise CapskitError(
                f"This model has no capsules, and so no poses; leave out {option('poses', True)}."
            )
        if parts and output.parts is None:
            raise CapskitError(f"This model finds no parts; leave out {option('parts', True)}.")
        numbered = tuple(map(str, range(output.scores.shape[1])))  # for a model without classes
        score_names, pose_names = model.score_names or numbered, model.pose_names or numbered
        for row, name in enumerate(names):
            if doubt := preprocessing.doubt_about(x[row]):
                doubts += 1
                if doubts <= _MOST_WARNINGS:
                    log.warning("%s %s.", name, doubt)
            result: dict[str, Any] = {
                "input": name,
                **model.objective.answer(output.scores[row]),
                "scores": dict(zip(score_names, output.scores[row].tolist(), strict=True)),
            }
            if poses and output.pose is not None:
                result["poses"] = dict(zip(pose_names, output.pose[row].tolist(), strict=True))
            if parts:
                result["parts"] = _parts(output, row)
            yield result
    if doubts > _MOST_WARNINGS:
        log.warning("%d more images are unlike the training images.", doubts - _MOST_WARNINGS)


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
