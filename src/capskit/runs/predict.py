"""Labelling files, sentences and arrays."""

import dataclasses
import itertools
import logging
from collections.abc import Iterable, Iterator
from typing import Any

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data import streams
from capskit.data.readers.reading import Reading
from capskit.data.sources import Data, Source
from capskit.kernels import dispatch
from capskit.models.base import Model, Output
from capskit.runs.devices import choose_device
from capskit.runs.scoring import scoring_batch
from capskit.runs.storage.checkpoint import Checkpoint

log = logging.getLogger(__name__)

_MOST_WARNINGS = 3


def predict(
    run: Source,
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
    reading = Reading(
        label_column=label_column,
        input_column=input_column,
        encoding=encoding,
        header=header,
        skip_bad=skip_bad,
    )
    with dispatch.backend(backend):
        return list(stream(run, inputs, text, reading, poses=poses, parts=parts, device=device))


def stream(
    run: Source,
    inputs: Iterable[Data],
    text: str | Iterable[str],
    reading: Reading,
    *,
    poses: bool,
    parts: bool,
    device: str,
) -> Iterator[dict[str, Any]]:
    """`predict`, one batch in memory at a time."""
    checkpoint, where = Checkpoint.read(run), choose_device(device)
    model, preprocessing = checkpoint.model.to(where), checkpoint.preprocessing
    if preprocessing.kind == "points":
        raise CapskitError("No file format holds points. Call the model from capskit.load.")
    reading = checkpoint.reading(dataclasses.replace(reading, labels="ignored"))
    sentences, doubts = [text] if isinstance(text, str) else list(text), 0
    for names, examples in streams.pieces(inputs, sentences, reading, scoring_batch(model)):
        reading.settle()
        if not names:
            continue
        x = preprocessing.conform(examples, quiet=True).batch(slice(None)).x
        with torch.no_grad():
            output = model.explain(x.to(where))
        if poses and output.pose is None:
            raise CapskitError("This model has no capsules, and so no poses; leave out --poses.")
        if parts and output.parts is None:
            raise CapskitError("Only scae and parts find parts; leave out --parts.")
        for row, name in enumerate(names):
            if doubt := preprocessing.doubt_about(x[row]):
                doubts += 1
                if doubts <= _MOST_WARNINGS:
                    log.warning("%s %s.", name, doubt)
            result: dict[str, Any] = {
                "input": name,
                "label": _label(model, output.scores[row]),
                "scores": dict(zip(model.score_names, output.scores[row].tolist(), strict=True)),
            }
            if poses and output.pose is not None:
                result["poses"] = dict(
                    zip(model.pose_names, output.pose[row].tolist(), strict=True)
                )
            if parts:
                result["parts"] = _parts(output, row)
            yield result
    if doubts > _MOST_WARNINGS:
        log.warning("%d more images are unlike the training images.", doubts - _MOST_WARNINGS)


def _label(model: Model, scores: Tensor) -> str | list[str] | None:
    [guess] = model.decide(scores[None]).tolist()
    if model.task.several:
        return list(itertools.compress(model.classes, guess))
    return model.classes[guess] if model.classes else None


def _parts(output: Output, row: int) -> list[dict[str, Any]]:
    assert output.parts is not None
    poses, presences = output.parts.pose[row].tolist(), output.parts.activation[row].tolist()
    owners = [None] * len(poses) if output.owners is None else output.owners[row].tolist()
    return [
        {"presence": presence, "pose": pose, "object": owner}
        for presence, pose, owner in zip(presences, poses, owners, strict=True)
    ]
