"""Labelling image files."""

import logging
import os
from collections.abc import Iterable, Iterator
from typing import Any

import torch

from capskit.core.errors import CapskitError
from capskit.data.image_files import find_images, read_image, unlike_training
from capskit.data.sources import Source
from capskit.models.base import Output
from capskit.runs.checkpoint import Checkpoint
from capskit.runs.devices import choose_device
from capskit.runs.scoring import SCORING_BATCH

log = logging.getLogger(__name__)

_MOST_WARNINGS = 3


def predict(
    run: Source,
    *inputs: Source | Iterable[Source],
    poses: bool = False,
    parts: bool = False,
    device: str = "auto",
) -> list[dict[str, Any]]:
    """Labels image files, and the images below folders, in the order given.

    Each result has `input`, `label` and `scores` by label; with `poses`, also `poses` by label.
    With `parts`, an autoencoder adds a list of them, each with `presence`, `pose` and `object`.
    """
    return list(predictions(run, *inputs, poses=poses, parts=parts, device=device))


def predictions(
    run: Source, *inputs: Source | Iterable[Source], poses: bool, parts: bool, device: str
) -> Iterator[dict[str, Any]]:
    """`predict`, one batch in memory at a time."""
    checkpoint, where = Checkpoint.read(run), choose_device(device)
    model, preprocessing = checkpoint.model.to(where), checkpoint.preprocessing
    if model.takes != "image":
        raise CapskitError("predict reads images. For points, call the model from capskit.load.")
    groups = [[each] if isinstance(each, str | os.PathLike) else each for each in inputs]
    paths, doubts = find_images(path for group in groups for path in group), 0
    for start in range(0, len(paths), SCORING_BATCH):
        names = paths[start : start + SCORING_BATCH]
        images = torch.stack([read_image(name, preprocessing) for name in names])
        with torch.no_grad():
            output = model.explain(images.to(where))
        if poses and output.pose is None:
            raise CapskitError("This model has no capsules, and so no poses; leave out --poses.")
        if parts and output.parts is None:
            raise CapskitError("Only scae and parts find parts; leave out --parts.")
        for row, name in enumerate(names):
            if doubt := unlike_training(images[row], preprocessing):
                doubts += 1
                if doubts <= _MOST_WARNINGS:
                    log.warning("%s %s.", name, doubt)
            result: dict[str, Any] = {
                "input": name,
                "label": model.classes[int(output.scores[row].argmax())] if model.classes else None,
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


def _parts(output: Output, row: int) -> list[dict[str, Any]]:
    assert output.parts is not None
    poses, presences = output.parts.pose[row].tolist(), output.parts.activation[row].tolist()
    owners = [None] * len(poses) if output.owners is None else output.owners[row].tolist()
    return [
        {"presence": presence, "pose": pose, "object": owner}
        for presence, pose, owner in zip(presences, poses, owners, strict=True)
    ]
