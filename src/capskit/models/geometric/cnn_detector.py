"""The control for `geometric`: a fully convolutional detector, in the manner of CenterNet.

It has the same training windows, head, loss and pyramid, and about as many weights. It has no
frames and no routing: each cell of a grid speaks for the object whose centre is near it.
"""

import dataclasses

import torch
from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.core.pose_votes import Parents
from capskit.core.selection import pick, strongest
from capskit.core.settings import Count, checked
from capskit.core.task import Task
from capskit.models.classifiers.stem import conv_block
from capskit.models.geometric import lessons
from capskit.models.geometric.detector import Detector, DetectorConfig
from capskit.models.geometric.lessons import Lesson
from capskit.nn.convolution import ConvStack, laid_out_for_convolution
from capskit.nn.geometric.routing import GeometricRouting
from capskit.nn.geometric.votes import GeometricVotes

_STRIDE = 4
_REACH = 0.25  # from a cell to the centre of its object, as a share of that object's size
_LEAST_CELL, _MOST_CELLS = 0.02, 2000
_LOSS_WEIGHT = 10  # few cells have an object


@checked
class CnnDetectorConfig(DetectorConfig):
    features: Count = 256


class CnnDetector(Detector):
    default_config = CnnDetectorConfig()
    recipe = dataclasses.replace(Detector.recipe, lr=0.01)
    controls = ()
    class_weights = (*Detector.class_weights, "votes.classifier.", "votes.by_type.")

    def __init__(self, config: CnnDetectorConfig, task: Task) -> None:
        super().__init__(config, task)
        width = config.channels
        self.network = ConvStack(
            *conv_block(task.input_shape[0], width, kernel=5, stride=2, axes=2),
            *conv_block(width, 2 * width, kernel=3, stride=2, axes=2),
            *conv_block(2 * width, 3 * width, kernel=3, stride=1, axes=2),
            *conv_block(3 * width, 4 * width, kernel=3, stride=1, axes=2),
            *conv_block(4 * width, config.features, kernel=3, stride=1, axes=2),
        )
        self.votes = GeometricVotes(config.features, len(task.classes), reach=3, votes=1)
        self.peaks = GeometricRouting(iterations=0, radius=6)

    def find(self, images: Tensor) -> Parents:
        poses, features = self._cells(images)
        belongs = 1 - self.votes.classifier(features).softmax(2)[..., -1]
        kept = strongest(strength := belongs * (belongs > _LEAST_CELL), _MOST_CELLS)
        cells = Capsules(pick(poses, kept), (pick(strength, kept) > 0).float())
        return self.peaks(self.votes(cells, pick(features, kept)))

    def loss_of(self, lesson: Lesson) -> Tensor:
        poses, features = self._cells(lesson.images)
        cells = Capsules(poses, torch.ones_like(poses[..., 0]))
        return _LOSS_WEIGHT * lessons.loss_of_votes(self.votes, cells, features, lesson, _REACH)

    def _cells(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Upright poses `(batch, cell, 4)`, and features `(batch, cell, features)`."""
        features = self.network(laid_out_for_convolution(images))
        rows, columns = (
            torch.arange(side, device=images.device) * _STRIDE + 0.5 for side in features.shape[2:]
        )
        x, y = torch.meshgrid(columns, rows, indexing="xy")
        poses = torch.stack([x, y, 0 * x, 0 * x], 2).flatten(0, 1)
        return poses.expand(features.shape[0], -1, -1), features.flatten(2).mT
