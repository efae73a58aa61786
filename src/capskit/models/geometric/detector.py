"""What the models that find objects share: their training, and their use as classifiers."""

import math
from typing import ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.pose_votes import Parents
from capskit.core.selection import pick
from capskit.core.settings import Positive, Share, checked
from capskit.core.task import Task
from capskit.data.examples import Examples
from capskit.data.objects.sizes import WORKING_SIZE, ObjectSizes
from capskit.models.base import Model, Output
from capskit.models.geometric import lessons
from capskit.models.geometric.lessons import Lesson
from capskit.models.recipe import Recipe

LEVEL_STEP = math.sqrt(2)  # between the levels of the image pyramid
_LEAST_POSED = 0.05  # a class with a lower score has no pose


@checked
class DetectorConfig:
    # The sizes that are searched, relative to a class's usual one. None leaves them to the data.
    min_scale: Positive | None = None
    max_scale: Positive | None = None
    # The share of the scenes made from crops that are cluttered. Up to as many get a new colour.
    clutter: Share = 0.25

    def __post_init__(self) -> None:
        least, most = self.min_scale or 0.25, self.max_scale or 64
        if not 0.25 <= least <= most <= 64:
            raise CapskitError("min_scale and max_scale must be in order, from 0.25 to 64.")


class Detector(Model):
    """A subclass finds objects of about the working size. An image pyramid finds the others."""

    recipe = Recipe(lr=0.005, batch_size=96, weight_decay=0.05, max_validation=1000, keep="last")
    takes, learns = ("image", "scene"), "objects"
    default_epochs, validations = 2000, 3
    smallest_side = 1
    fitted: ClassVar[tuple[str, ...]] = ("threshold", "oriented")
    threshold: Tensor  # the least score of an object that is reported
    oriented: Tensor  # bool (classes,): whether a class has an angle that can be told

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        return {"optimiser": "muon", "lr": 0.005} if training.kind == "image" else {}

    def __init__(self, config: DetectorConfig, task: Task) -> None:
        super().__init__(config, task)
        self.register_buffer("threshold", torch.tensor(0.5))
        self.register_buffer("oriented", torch.ones(len(task.classes), dtype=torch.bool))

    def find(self, images: Tensor) -> Parents:
        """The objects in `(batch, channels, H, W)` of any size, with their classes as types."""
        raise NotImplementedError

    def loss_of(self, lesson: Lesson) -> Tensor:
        raise NotImplementedError

    @property
    def sizes(self) -> ObjectSizes:
        if (measured := self.preprocessing.objects).usual_sizes:
            return measured
        return ObjectSizes.of_frame(len(self.classes), *self.task.input_shape[:0:-1])

    def forward(self, x: Tensor, target: Tensor | None = None) -> Output:
        """Scores each class by its best object in `(batch, *input_shape)`, at its usual size.

        A pose is that object's x, y, angle in degrees and scale, or zeros if there is none. In
        training, `target` gives only the loss, and the scores are zeros.
        """
        self.prepare(x)  # refuses other shapes
        if not x.shape[0]:
            return Output(x.new_zeros(0, len(self.classes)), x.new_zeros(0, len(self.classes), 4))
        with torch.autocast(x.device.type, enabled=False):  # positions need all their digits
            if self.training and target is not None:
                return Output(x.new_zeros(len(x), len(self.classes)), loss=self._loss(x, target))
            scores, pose = self._best_of_each_class(x)
        if target is None or target.ndim > 1:
            return Output(scores, pose)
        return Output(scores, pose, loss=F.cross_entropy((scores + 1e-3).log(), target))

    def _loss(self, x: Tensor, target: Tensor) -> Tensor:
        if target.ndim == 3:
            return self.loss_of(lessons.from_scenes(x, target, self.sizes))
        return self.loss_of(lessons.from_crops(x, target, self.sizes, self.config.clutter))

    def _best_of_each_class(self, x: Tensor) -> tuple[Tensor, Tensor]:
        views = self._views()
        labels = torch.arange(len(views), device=x.device)
        scores, poses = x.new_zeros(1, len(views)), x.new_zeros(1, len(views), 4)
        for size in dict.fromkeys(size for size, _ in views):
            shrinks = math.prod(size) < math.prod(x.shape[2:])
            found = self.find(F.interpolate(x, size, mode="bilinear", antialias=shrinks))
            wanted = torch.tensor([each == size for each, _ in views], device=x.device)
            own = (found.type[..., None] == labels) & wanted
            score, best = (found.activation[..., None] * own).max(1)
            across, down, angle, log_scale = pick(found.pose, best).unbind(2)
            entries = [
                across * x.shape[3] / size[1],
                down * x.shape[2] / size[0],
                (angle.rad2deg() + 180) % 360 - 180,
                log_scale.exp() / x.new_tensor([scale for _, scale in views]),
            ]
            scores = scores + score
            poses = poses + torch.stack(entries, 2) * (score > _LEAST_POSED)[..., None]
        return scores, poses

    def _views(self) -> list[tuple[tuple[int, int], float]]:
        """By class: the size to which an input is brought, and the scale that the class then has.

        That undoes the stretching of its crops. Classes that are much alike share one size.
        """
        frame, sizes, views = self.task.input_shape[1:], self.sizes, []
        if not sizes.crop_sizes:
            return [((frame[0], frame[1]), 1.0)] * len(self.classes)
        for crop, length in zip(sizes.crop_sizes, sizes.usual_sizes, strict=True):
            exact = [side * WORKING_SIZE / length for side in crop[::-1]]
            height, width = (
                max(3, round(side * LEVEL_STEP ** round(math.log(wanted / side, LEVEL_STEP))))
                for side, wanted in zip(frame, exact, strict=True)
            )
            views.append(((height, width), math.sqrt(height * width / math.prod(exact))))
        return views
