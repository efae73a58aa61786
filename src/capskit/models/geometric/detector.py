"""What the models that find objects share: their training, and their use as classifiers."""

import functools
import math
import os
import statistics
from collections.abc import Sequence
from typing import Annotated, Any, ClassVar

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from capskit.core.errors import CapskitError, option
from capskit.core.pose_votes import Parents
from capskit.core.query import Query
from capskit.core.selection import pick
from capskit.core.settings import Count, Positive, Share, checked
from capskit.core.task import Task
from capskit.data.examples import Examples, as_floats
from capskit.data.objects.backgrounds import Backgrounds, shrunk
from capskit.data.objects.foreground import foreground
from capskit.data.objects.found import Found
from capskit.data.objects.sizes import WORKING_SIZE, ObjectSizes
from capskit.data.order import shuffled
from capskit.data.readers.reading import ReadOptions
from capskit.data.scenes import Scenes
from capskit.inputs.images import Image
from capskit.models.base import Model, Output, Sides, Stage, reading_for
from capskit.models.geometric import calibration, lessons
from capskit.models.geometric.close_look import CloseLook
from capskit.models.geometric.lessons import Lesson
from capskit.models.geometric.made_scenes import Layout, made_scenes
from capskit.models.geometric.search import LEVEL_STEP, Search
from capskit.models.recipe import DefaultBudget, Recipe

_TEST_LAYOUT = Layout(objects=8, side=112, gap=14, scales=(0.8, 1.4))
_LEAST_DETAIL, _MOST_DETAIL = 2 * WORKING_SIZE, 64  # by default; a coarser look would add little
_LEAST_POSED = 0.05  # a class with a lower score has no pose


@checked
class DetectorConfig:
    # The sizes that are searched, relative to a class's usual one. None leaves them to the data.
    min_scale: Positive | None = None
    max_scale: Positive | None = None
    # The share of the scenes made from crops that are cluttered. Up to as many get a new colour.
    clutter: Share = 0.25
    channels: Count = 32  # in the first layer of a convolutional network
    # The length in pixels at which a last look sees objects that were learned from crops, or 0.
    detail: Annotated[int, Field(ge=0, le=256)] = 0

    def __post_init__(self) -> None:
        least, most = self.min_scale or 0.25, self.max_scale or 64
        if not 0.25 <= least <= most <= 64:
            raise CapskitError("min_scale and max_scale must be in order, from 0.25 to 64.")


class Detector(Model):
    """A subclass finds objects of about the working size. An image pyramid finds the others."""

    recipe = Recipe(lr=0.005, batch_size=96, weight_decay=0.05, max_validation=1000, keep="last")
    takes, learns = ("image", "scene"), "objects"
    # A step makes its own windows, and so costs the same on any data.
    default_budget = DefaultBudget(least_steps=2000, most_steps=2000, teraflops=math.inf)
    sides = Sides(smallest=1)
    input: Image
    class_weights: ClassVar[tuple[str, ...]] = (
        "close_look.classifier.",
        "close_look.local_classifier.",
    )
    fitted: ClassVar[tuple[str, ...]] = ("threshold", "oriented")
    threshold: Tensor  # the least score of an object that is reported
    oriented: Tensor  # bool (classes,): whether a class has an angle that can be told

    @classmethod
    def settings_for(cls, training: Examples) -> dict[str, object]:
        if training.kind == "scene":
            return {"batch_size": lessons.WINDOWS_IN_A_STEP}
        sizes, frame = ObjectSizes.of_crops(training), training.shape[:0:-1]
        length = statistics.median(
            usual * math.sqrt(math.prod(frame) / math.prod(crop))
            for usual, crop in zip(sizes.usual_sizes, sizes.crop_sizes, strict=True)
        )
        # Objects on a plain background will mostly be sought there, and others anywhere.
        plain = foreground(as_floats(shuffled(training, 0, 100).inputs)).plain.float().mean() > 0.5
        return {
            "optimiser": "muon",
            "lr": 0.005,
            "detail": min(round(length), _MOST_DETAIL) if length >= _LEAST_DETAIL else 0,
            **({} if plain else {"clutter": 1}),
        }

    def __init__(self, config: DetectorConfig, task: Task) -> None:
        super().__init__(config, task)
        self.register_buffer("threshold", torch.tensor(0.5))
        self.register_buffer("oriented", torch.ones(len(task.classes), dtype=torch.bool))
        self.sizes = ObjectSizes.of_frame(len(task.classes), *task.input_shape[:0:-1])
        if task.measured:
            self.sizes = ObjectSizes(**task.measured)
        self.close_look = None
        if config.detail and self.sizes.crop_sizes:
            channels = task.input_shape[0]
            self.close_look = CloseLook(channels, config.channels, config.detail, self.sizes)

    @property
    def least_score(self) -> float:
        """The fitted threshold, as a number that prints well."""
        return round(float(self.threshold), 6)

    @property
    def fineness(self) -> float:
        """How many times as finely as at the working size the model sees objects at last."""
        return self.close_look.detail / WORKING_SIZE if self.close_look else 1

    @functools.cached_property
    def backgrounds(self) -> Backgrounds:
        """For training and calibration. `stages` adds the user's own."""
        return Backgrounds(self.task.input_shape[0])

    def stages(self, recipe: Recipe) -> list[Stage]:
        if recipe.backgrounds:
            if not os.path.exists(recipe.backgrounds):
                raise CapskitError(
                    f"This run takes its {option('backgrounds')} from {recipe.backgrounds!r}, "
                    "but there is no such folder."
                )
            reading = reading_for(self, ReadOptions(skip_bad=True))  # any of them can be spared
            pictures = self.input.pictures([recipe.backgrounds], reading)
            own = (self.input.pixels(shrunk(picture)) for _, picture in pictures)
            self.backgrounds = Backgrounds(self.task.input_shape[0], own)
        return super().stages(recipe)

    def find(self, images: Tensor) -> Parents:
        """The objects in `(batch, channels, H, W)` of any size, with their classes as types."""
        raise NotImplementedError

    def loss_of(self, lesson: Lesson) -> Tensor:
        raise NotImplementedError

    def search(self, picture: Tensor, made: bool = False) -> Found:
        """Every candidate in `(channels, H, W)`. `made` is as for `Search`."""
        return Search(self, made)(picture)

    def objects_in(self, picture: Tensor, query: Query) -> list[dict[str, Any]]:
        """As `detect` gives them."""
        if query.parts:
            raise CapskitError(f"This model finds no parts; leave out {option('parts', True)}.")
        return self.described(Search(self, scales=query.scales)(picture), query.threshold)

    def described(self, found: Found, threshold: float | None = None) -> list[dict[str, Any]]:
        """Those that reach the threshold, by default the fitted one."""
        least = self.least_score if threshold is None else threshold
        return found.take(found.score >= least).described(self.classes, self.oriented)

    def classes_in(self, picture: Tensor) -> Output:
        """A class's score is that of its best object in the whole picture."""
        return Output(self.search(picture).best_scores(len(self.classes))[None])

    def calibrate(self, examples: Examples) -> None:
        """On scenes, or on crops as the model takes them, from which scenes are made."""
        calibration.fit_threshold_and_angles(self, examples)

    def test_scenes(self, crops: Examples, most: int) -> Scenes:
        """Scenes with up to `most` of the crops, on backgrounds such as those of training."""
        count = math.ceil(min(len(crops), most) / _TEST_LAYOUT.objects)
        return made_scenes(crops, self, _TEST_LAYOUT, count, self.config.clutter)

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
            scores = scores + 0 * x.flatten(1).sum(1, keepdim=True)  # a NaN is not passed over
        if target is None or target.ndim > 1:
            return Output(scores, pose)
        return Output(scores, pose, loss=F.cross_entropy((scores + 1e-3).log(), target))

    def _loss(self, x: Tensor, target: Tensor) -> Tensor:
        if target.ndim == 3:
            return self.loss_of(lessons.from_scenes(x, target, self.sizes))
        backgrounds, clutter = self.backgrounds, self.config.clutter
        loss = self.loss_of(lessons.from_crops(x, target, self.sizes, backgrounds, clutter))
        if self.close_look:
            loss = loss + self.close_look.loss(x, target, backgrounds, clutter)
        return loss

    def _best_of_each_class(self, x: Tensor) -> tuple[Tensor, Tensor]:
        views = self._views()
        labels = torch.arange(len(views), device=x.device)
        scores, poses = x.new_zeros(1, len(views)), x.new_zeros(1, len(views), 4)
        for size in dict.fromkeys(size for size, _ in views):
            found = self.find(_resized(x, size))
            if self.close_look:
                fine = _resized(x, [round(side * self.fineness) for side in size])
                found = self.close_look(fine, found, size)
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


def _resized(images: Tensor, size: Sequence[int]) -> Tensor:
    shrinks = math.prod(size) < math.prod(images.shape[2:])
    return F.interpolate(images, size, mode="bilinear", antialias=shrinks)
