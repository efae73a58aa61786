"""From each object's code to its votes for the poses of parts."""

from typing import Annotated, NamedTuple

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from capskit.core.settings import CountOrZero, Counts, NonNegative, checked
from capskit.core.squash import widen
from capskit.models.autoencoders.layers.affine import compose, to_pose
from capskit.models.autoencoders.layers.presence import noisy
from capskit.models.autoencoders.layers.separate import SeparateLinear


@checked
class ObjectConfig:
    objects: CountOrZero = 24  # 0 for one per cluster
    object_hidden: Counts = (128, 32, 128)  # each object's own layers
    vote_std: Annotated[float, Field(ge=1e-3)] = 0.01
    learn_std: bool = True  # and add it to the former
    object_noise: NonNegative = 2.0  # added to presence logits in training, uniform within this
    deformation_weight: NonNegative = 10.0
    start_alike: bool = False  # nearly equal objects, which then share the examples evenly


class Objects(NamedTuple):
    pose: Tensor  # (batch, object, 6), from the object to the viewer
    logit: Tensor  # (batch, object), of its presence
    votes: Tensor  # (batch, object, 6, vote)
    log_presence: Tensor  # (batch, object, vote)
    std: Tensor  # (batch, object, vote)
    penalty: Tensor  # (), a weighted term of the loss, such as that for deformations

    @property
    def prior_presence(self) -> Tensor:
        """`(batch, object)`: that of its most present vote."""
        return self.log_presence.amax(2).exp()

    def moved(self, maps: Tensor) -> "Objects":
        """With their poses and votes under the affine `maps` `(batch, object or 1, 6)`."""
        return self._replace(
            pose=compose(maps, self.pose), votes=compose(maps[..., None], self.votes, 2)
        )


class ObjectDecoder(nn.Module):
    def __init__(self, config: ObjectConfig, inputs: int, votes: int, similarity: bool) -> None:
        super().__init__()
        self.config, self.similarity, objects = config, similarity, config.objects
        self.hidden = nn.Sequential()
        for index, width in enumerate(config.object_hidden):
            self.hidden.append(SeparateLinear(objects, inputs, width))
            self.hidden.extend([] if index % 2 else [nn.ReLU()])  # every second layer is a code
            inputs = width
        gain = 0.1 if config.start_alike else 1
        self.whole = SeparateLinear(objects, inputs, 7, gain)
        self.each_vote = SeparateLinear(objects, inputs, 2 * votes, gain)
        self.deform = SeparateLinear(objects, inputs, 6 * votes, gain, bias=False)
        self.relations = nn.Parameter(0.064 * (2 * torch.rand(objects, 6, votes) - 1))
        if config.start_alike:
            with torch.no_grad():
                self.relations.copy_(self.relations[:1] + 0.05 * self.relations)
                # A part lies within its object's frame, so that must be large enough for all.
                self.whole.get_parameter("bias")[:, :2] = 1

    def forward(self, codes: Tensor) -> Objects:
        """`codes` are `(batch, object, inputs)`."""
        config, hidden = self.config, self.hidden(codes)
        raw_pose, logit = widen(self.whole(hidden)).split([6, 1], 2)
        vote_logit, raw_std = widen(self.each_vote(hidden)).chunk(2, 2)
        deformation = widen(self.deform(hidden)).unflatten(2, (6, -1))
        pose = to_pose(raw_pose, 2, self.similarity)
        relations = to_pose(self.relations + deformation, 2, self.similarity)
        noise = config.object_noise * self.training
        logit = noisy(logit, noise)
        return Objects(
            pose,
            logit[..., 0],
            compose(pose[..., None], relations, 2),
            F.logsigmoid(logit) + F.logsigmoid(noisy(vote_logit, noise)),
            config.learn_std * F.softplus(raw_std + 0.5) + config.vote_std,
            config.deformation_weight * 0.5 * deformation.square().sum() / max(len(codes), 1),
        )
