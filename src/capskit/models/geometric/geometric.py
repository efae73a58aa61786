"""Geometric capsules: parts agree on groups, and groups agree on objects."""

import math
from typing import Annotated, Any, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from capskit.core.capsules import Capsules
from capskit.core.pose_votes import Parents, PoseVotes
from capskit.core.query import Query
from capskit.core.selection import pick, strongest
from capskit.core.settings import Count, checked
from capskit.core.task import Task
from capskit.data.examples import Examples
from capskit.models.base import Control
from capskit.models.classifiers.stem import conv_block
from capskit.models.geometric import calibration, lessons
from capskit.models.geometric.detector import Detector, DetectorConfig
from capskit.models.geometric.lessons import Lesson
from capskit.models.geometric.parse_trees import search_with_parts
from capskit.nn.convolution import ConvStack, laid_out_for_convolution
from capskit.nn.geometric import frames
from capskit.nn.geometric.parts import GeometricParts
from capskit.nn.geometric.routing import GeometricRouting
from capskit.nn.geometric.votes import GeometricVotes

_VIEW_SIDE, _VIEW_SPACING = 22, 1.25  # of the samples that a group takes of its object
_PART_REACH, _GROUP_REACH = 0.75, 0.3  # to the centre of their object, as a share of its size
_LEAST_PART, _LEAST_GROUP, _MOST_PARTS = 0.15, 0.01, 3000  # of those that are routed
_COHERENCE_WIDTH = 0.04  # over about so much, an object that is too incoherent fades
_TRAINED_PARTS, _VOTED_FRAMES, _TRUE_FRAMES = 32, 5, 3  # in each window


@checked
class GeometricConfig(DetectorConfig):
    features: Count = 256  # of a part and of a group
    # The sides of an object that each form a group. With 0, parts vote for objects directly.
    groups: Annotated[int, Field(ge=0, le=16)] = 4
    iterations: Annotated[int, Field(ge=0, le=100)] = 2  # with 0, nothing is routed


class Parse(NamedTuple):
    """The parse trees of a batch of images."""

    parts: Capsules
    votes: PoseVotes  # those of the parts
    groups: Parents | None  # a group's pose is that of the object, as its parts have it
    voters: Tensor | None  # (batch, voter): the groups that are the children of the objects
    objects: Parents
    coherence: Tensor  # (batch, object): how well the parts agree with each


class Geometric(Detector):
    """A group is the parts on one side of an object that agree on its class and its pose.

    The group then looks at the image in that pose, where the object stands upright and at one size,
    and casts a vote of its own. Votes are trained against known poses, and never through routing.
    """

    default_config = GeometricConfig()
    class_weights = Detector.class_weights + tuple(
        f"{voter}.{layer}."
        for voter in ("part_votes", "group_votes")
        for layer in ("classifier", "by_type")
    )
    fitted = (*Detector.fitted, "least_coherence")
    controls = (
        Control("geometric", {"iterations": 0}, True, "no-routing", "its form without routing"),
        Control("cnn-detector", alike=True),
    )
    least_coherence: Tensor  # (classes,): an object's score is halved there, and fades below
    view_offsets: Tensor

    def __init__(self, config: GeometricConfig, task: Task) -> None:
        super().__init__(config, task)
        channels, classes, width = task.input_shape[0], len(task.classes), config.channels
        self.register_buffer("least_coherence", torch.full((classes,), -1.0))
        self.parts = GeometricParts(channels, config.features)
        self.part_votes = GeometricVotes(config.features, classes)
        self.part_routing = GeometricRouting(config.iterations, doubt=1.5 if config.groups else 4)
        if not config.groups:
            return
        offsets = frames.square_offsets(_VIEW_SIDE, _VIEW_SPACING)
        self.register_buffer("view_offsets", offsets, persistent=False)
        self.group_network = ConvStack(
            *conv_block(channels, width, kernel=5, stride=2, axes=2),
            *conv_block(width, 2 * width, kernel=3, stride=2, axes=2),
            *conv_block(2 * width, 3 * width, kernel=3, stride=2, axes=2),
            nn.Flatten(),
            nn.Linear(3 * width * math.ceil(_VIEW_SIDE / 8) ** 2, config.features, bias=False),
            nn.BatchNorm1d(config.features),
            nn.ReLU(inplace=True),
        )
        self.group_votes = GeometricVotes(config.features, classes, reach=3)
        self.group_routing = GeometricRouting(config.iterations, doubt=0.08, angle_weight=0.7)

    def routings(self) -> list[GeometricRouting]:
        return [each for each in self.children() if isinstance(each, GeometricRouting)]

    def find(self, images: Tensor) -> Parents:
        return self.parse(images).objects

    def objects_in(self, picture: Tensor, query: Query) -> list[dict[str, Any]]:
        if not query.parts:
            return super().objects_in(picture, query)
        found, members = search_with_parts(self, picture, query.scales)
        pairs = zip(self.described(found, query.threshold), members, strict=False)
        return [each | {"parts": own.described()} for each, own in pairs]

    def calibrate(self, examples: Examples) -> None:
        calibration.fit_coherence(self, examples)
        super().calibrate(examples)

    def parse(self, images: Tensor) -> Parse:
        """As `find`, with all that lies below the objects."""
        parts, features = self.parts(images)
        belongs = 1 - self.part_votes.classifier(features).softmax(2)[..., -1]
        strength = parts.activation * belongs * (belongs > _LEAST_PART)
        kept = strongest(strength, _MOST_PARTS)
        present = (pick(strength, kept) > 0).to(strength.dtype)
        parts = Capsules(pick(parts.pose, kept), present)
        votes = self.part_votes(parts, pick(features, kept))
        groups, voters, objects = self._route(images, parts, votes)
        coherence = self.part_routing.coherence(votes, objects)
        if self.config.iterations:
            # The few parts of each group may agree, although those of the whole do not.
            margin = (coherence - self.least_coherence[objects.type]) / _COHERENCE_WIDTH
            objects = objects._replace(activation=objects.activation * margin.sigmoid())
        return Parse(parts, votes, groups, voters, objects, coherence)

    def loss_of(self, lesson: Lesson) -> Tensor:
        parts, features = self.parts(lesson.images, most=_TRAINED_PARTS)
        loss = lessons.loss_of_votes(self.part_votes, parts, features, lesson, _PART_REACH)
        if not self.config.groups:
            return loss
        with torch.no_grad():
            views = _within_reach(torch.cat([self._voted(parts, features), _near_truth(lesson)], 1))
        groups = Capsules(views, torch.ones_like(views[..., 0]))
        seen = self._look(lesson.images, views)
        return loss + lessons.loss_of_votes(self.group_votes, groups, seen, lesson, _GROUP_REACH)

    def _route(
        self, images: Tensor, parts: Capsules, votes: PoseVotes
    ) -> tuple[Parents | None, Tensor | None, Parents]:
        """The groups, if there are any, those of them that vote, and the objects."""
        if not self.config.groups:
            return None, None, self.part_routing(votes)
        groups = self.part_routing(self._by_side(votes, parts))
        firmness = groups.activation * (groups.activation > _LEAST_GROUP)
        voters = strongest(firmness, firmness.shape[1])
        views = _within_reach(pick(groups.pose, voters))
        children = Capsules(views, pick(firmness, voters))
        group_votes = self.group_votes(children, self._look(images, views))
        objects = self._confirmed(images, self.group_routing(group_votes))
        return groups._replace(activation=firmness), voters, objects

    def _confirmed(self, images: Tensor, objects: Parents) -> Parents:
        """Each object keeps as much of its score as a last look, in its own pose, bears out."""
        firmness = objects.activation * (objects.activation > _LEAST_GROUP)
        firm = strongest(firmness, firmness.shape[1])
        features = self._look(images, _within_reach(pick(objects.pose, firm)))
        chances = self.group_votes.classifier(features).softmax(2)
        borne_out = chances.gather(2, pick(objects.type, firm)[..., None])[..., 0]
        confirmed = firmness.scatter(1, firm, pick(firmness, firm) * borne_out)
        return objects._replace(activation=confirmed)

    def _by_side(self, votes: PoseVotes, parts: Capsules) -> PoseVotes:
        """With a type for each class and each side of the voted object on which a part can lie."""
        across, down = frames.locate(votes.pose, parts.pose[:, :, None, :2]).unbind(3)
        sides = self.config.groups
        side = ((torch.atan2(down, across) / math.tau + 1) * sides + 0.5).long() % sides
        return votes._replace(type=votes.type * sides + side)

    def _look(self, images: Tensor, views: Tensor) -> Tensor:
        """Features `(batch, group, features)` of the images in the poses `(batch, group, 4)`."""
        samples = frames.sample(images, views, self.view_offsets).flatten(0, 1)
        upright = samples.mT.unflatten(2, (_VIEW_SIDE, _VIEW_SIDE))
        upright = laid_out_for_convolution(upright)
        return self.group_network(upright).unflatten(0, views.shape[:2])

    def _voted(self, parts: Capsules, features: Tensor) -> Tensor:
        """Poses that some parts vote for. Groups learn from them to mend or refuse such errors."""
        belongs = 1 - self.part_votes.classifier(features).softmax(2)[..., -1]
        chosen = torch.multinomial(belongs * parts.activation + 1e-3, _VOTED_FRAMES, True)
        some = Capsules(pick(parts.pose, chosen), pick(parts.activation, chosen))
        return self.part_votes(some, pick(features, chosen)).pose[:, :, 0]


def _within_reach(pose: Tensor) -> Tensor:
    reach = 0.75 * lessons.SCALE_REACH
    return torch.cat([pose[..., :3], pose[..., 3:].clamp(-reach, reach)], -1)


def _near_truth(lesson: Lesson) -> Tensor:
    """`(window, frame, 4)`: the poses of some objects, a little off, and some at any angle."""
    inside = ((lesson.pose[..., :2] - lessons.SIDE / 2).abs() < 0.4 * lessons.SIDE).all(2)
    fits = lesson.pose[..., 3].abs() < lessons.SCALE_REACH
    weights = (lesson.label >= 0) * inside * (0.2 + fits) + 1e-6
    pose = pick(lesson.pose, torch.multinomial(weights, _TRUE_FRAMES, True))
    pose = pose + torch.randn_like(pose) * pose.new_tensor([1.3, 1.3, 0.25, 0.08])
    pose[:, 0, 2] += math.tau * torch.rand_like(pose[:, 0, 2])
    return pose
