"""What a classifier's decoder draws from its class capsules."""

import math

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import UNKNOWN
from capskit.inputs.tiles import Gallery, Group, grid_tile
from capskit.nn import ReconstructionDecoder
from capskit.reporting.report_data import ReportData

_LEAST_REACH = 0.25  # as in figure 4 of Sabour et al. 2017
# What a dimension stands for is spread over several, so one alone must move far to show it.
_DEVIATIONS = 7


def has_decoder(report_data: ReportData) -> bool:
    return isinstance(getattr(report_data.model, "decoder", None), ReconstructionDecoder)


def decoder_of(report_data: ReportData) -> ReconstructionDecoder:
    decoder = getattr(report_data.model, "decoder", None)
    if not isinstance(decoder, ReconstructionDecoder):
        raise CapskitError("This model has no decoder.")
    return decoder


def winner_of(report_data: ReportData, example: int) -> tuple[int, Tensor]:
    """The class of an example's most active capsule, and its pose `(dim,)`."""
    output = report_data.model(report_data.input(example))
    label = int(output.scores.argmax())
    return label, output.pose[0, label]


def reach_of(report_data: ReportData) -> float:
    """How far a dimension is moved: by the spread of the winning poses within their classes."""
    output = report_data.model(report_data.inputs(len(report_data.sample.examples)))
    labels = output.scores.argmax(1)
    poses = output.pose[range(len(labels)), labels]
    groups = [poses[labels == label] for label in labels.unique()]
    squares = sum(float((group - group.mean(0)).square().sum()) for group in groups)
    spread = math.sqrt(squares / (max(1, len(poses) - len(groups)) * poses.shape[1]))
    longest = max(1, round(float(poses.norm(dim=1).max())))  # only squashed poses end at 1
    return round(min(max(_DEVIATIONS * spread, _LEAST_REACH * longest), 0.8 * longest), 2)


def reconstructions(report_data: ReportData) -> Gallery:
    """Some examples of different classes, and then a few mistakes."""
    decoder, gallery = decoder_of(report_data), Gallery()
    for example, wrong in report_data.examples_to_show(12, wrong=4).items():
        label = report_data.sample.examples.labels[example][None]
        output = report_data.model(report_data.input(example))
        tiles = [report_data.tile(example, "input")]
        if report_data.labelled and (label.long() != UNKNOWN).all():
            drawn = decoder(output.pose, label)[0]
            tiles.append(grid_tile(drawn, f"true: {report_data.truth(example)}"))
        drawn = decoder(output.pose, report_data.model.decide(output.scores))[0]
        tiles.append(grid_tile(drawn, f"predicted: {report_data.guess(example)}"))
        gallery.append(Group("a mistake" if wrong else "", tiles))
    return gallery


def pose_sweep(report_data: ReportData, example: int, steps: int = 11) -> Gallery:
    decoder, reach = decoder_of(report_data), reach_of(report_data)
    label, pose = winner_of(report_data, example)
    offsets, gallery = torch.linspace(-reach, reach, steps), Gallery()
    for dimension in range(len(pose)):
        poses = pose.repeat(steps, len(report_data.model.classes), 1)
        poses[:, :, dimension] += offsets[:, None]
        drawn = decoder(poses, torch.full((steps,), label))
        last = dimension == len(pose) - 1
        captions = [f"{round(each, 4) + 0:+.2f}" if last else "" for each in offsets.tolist()]
        gallery.append(Group(f"dimension {dimension}", list(map(grid_tile, drawn, captions))))
    return gallery
