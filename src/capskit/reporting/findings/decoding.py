"""What a classifier's decoder draws from its class capsules."""

from typing import NamedTuple

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.examples import UNKNOWN
from capskit.nn import ReconstructionDecoder
from capskit.reporting.findings.tiles import Gallery, Group, example_tile, grid_tile
from capskit.reporting.report_data import Evidence

_REACH = 0.25  # as in figure 4 of Sabour et al. 2017


class Winner(NamedTuple):
    """An example's most active class capsule."""

    label: int
    pose: Tensor  # (dim,)

    @property
    def reach(self) -> float:
        """How far a dimension is moved. Only squashed poses are at most 1 long."""
        return _REACH * max(1, round(float(self.pose.norm())))


def has_decoder(evidence: Evidence) -> bool:
    return isinstance(getattr(evidence.model, "decoder", None), ReconstructionDecoder)


def decoder_of(evidence: Evidence) -> ReconstructionDecoder:
    decoder = getattr(evidence.model, "decoder", None)
    if not isinstance(decoder, ReconstructionDecoder):
        raise CapskitError("This model has no decoder.")
    return decoder


def winner_of(evidence: Evidence, example: int) -> Winner:
    output = evidence.model(evidence.input(example))
    return Winner(label := int(output.scores.argmax()), output.pose[0, label])


def reconstructions(evidence: Evidence) -> Gallery:
    """Some examples of different classes, and then a few mistakes."""
    decoder, gallery = decoder_of(evidence), Gallery()
    for example, wrong in evidence.some(12, wrong=4).items():
        label = evidence.sample.examples.labels[example][None]
        output = evidence.model(evidence.input(example))
        tiles = [example_tile(evidence, example, "input")]
        if evidence.labelled and (label.long() != UNKNOWN).all():
            drawn = decoder(output.pose, label)[0]
            tiles.append(grid_tile(drawn, f"true {evidence.truth(example)}"))
        drawn = decoder(output.pose, evidence.model.decide(output.scores))[0]
        tiles.append(grid_tile(drawn, f"given {evidence.guess(example)}"))
        gallery.append(Group("a mistake" * wrong, tiles))
    return gallery


def pose_sweep(evidence: Evidence, example: int, steps: int = 11) -> Gallery:
    decoder, winner = decoder_of(evidence), winner_of(evidence, example)
    offsets, gallery = torch.linspace(-winner.reach, winner.reach, steps), Gallery()
    for dimension in range(len(winner.pose)):
        poses = winner.pose.repeat(steps, len(evidence.model.classes), 1)
        poses[:, :, dimension] += offsets[:, None]
        drawn = decoder(poses, torch.full((steps,), winner.label))
        last = dimension == len(winner.pose) - 1
        captions = [f"{round(each, 4) + 0:+.2f}" * last for each in offsets.tolist()]
        gallery.append(Group(f"dimension {dimension}", list(map(grid_tile, drawn, captions))))
    return gallery
