"""What is fitted on held-out data after training: the threshold, and which classes have angles."""

import math

import torch
from torch import Tensor

from capskit.data.examples import Examples, as_floats
from capskit.data.objects import pasting
from capskit.data.objects.found import Found
from capskit.data.objects.sizes import WORKING_SIZE
from capskit.data.scenes import Scenes
from capskit.models.geometric import lessons, search
from capskit.models.geometric.detector import Detector
from capskit.models.geometric.lessons import Lesson
from capskit.nn.geometric import angles
from capskit.objectives.matching import by_centre

_SCENES, _ACROSS = 12, 5  # made from crops; and the objects along a side of each
_LEAST_CONSISTENCY = 0.6  # the mean cosine of the angles' errors, in a class that has an angle
_FEWEST_JUDGED = 3


def scattered(model: Detector, crops: Examples, count: int, across: int) -> Lesson:
    """`count` scenes at the working size, each with `across` by `across` crops at any angle."""
    spacing, slots = round(1.6 * WORKING_SIZE), across**2
    steps = (torch.arange(across) + 0.5) * spacing
    centres = torch.cartesian_prod(steps, steps).expand(count, -1, -1)
    pose = torch.cat([centres, torch.zeros(count, slots, 2)], 2)
    pose += (2 * torch.rand(count, slots, 4) - 1) * torch.tensor([4, 4, math.pi, 0.1])
    crops = crops.take((crops.labels >= 0).nonzero()[: count * slots, 0])
    chosen, inputs = torch.randperm(count * slots).view(count, -1) % len(crops), crops.inputs
    canvas = pasting.backdrop(as_floats(inputs[chosen[:, 0]]), across * spacing)
    present = torch.ones(count, slots, dtype=torch.bool)
    return lessons.pasted(
        as_floats(inputs), crops.labels, model.sizes, chosen, pose, present, canvas, varied=False
    )


@torch.no_grad()
def calibrate(model: Detector, validation: Examples) -> None:
    """`validation` is scenes, or crops as the model takes them, from which scenes are made."""
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        if isinstance(validation, Scenes):
            trials = [_on_scene(model, validation, index) for index in range(len(validation))]
        else:
            lesson = scattered(model, validation, _SCENES, _ACROSS)
            trials = [_on_pasted(model, lesson, index) for index in range(_SCENES)]
    label, score, right, error = map(torch.cat, zip(*trials, strict=True))
    if not right.any():
        return
    model.threshold.fill_(_best_threshold(score, right))
    for each in label[right].unique():
        errors = error[right & (label == each)]
        if len(errors) >= _FEWEST_JUDGED:  # a symmetric thing is consistent in a higher harmonic
            consistency = angles.waves(errors)[:, : angles.HARMONICS].mean(0).max()
            model.oriented[each] = bool(consistency > _LEAST_CONSISTENCY)


def _on_scene(model: Detector, scenes: Scenes, index: int) -> tuple[Tensor, ...]:
    marks = scenes.marks(index)
    found = search.search(model, scenes.picture(index))
    return _judged(model, found, marks, torch.zeros(len(marks)))


def _on_pasted(model: Detector, lesson: Lesson, index: int) -> tuple[Tensor, ...]:
    image, pose = lesson.images[index : index + 1], lesson.pose[index]
    found = search.at_working_size(model, image.to(model.threshold.device))
    boxes = WORKING_SIZE * pose[:, 3:].exp().expand(-1, 2)
    marks = torch.cat([lesson.label[index, :, None], pose[:, :2], boxes], 1)
    return _judged(model, found, marks, pose[:, 2])


def _judged(model: Detector, found: Found, marks: Tensor, angle: Tensor) -> tuple[Tensor, ...]:
    """Each found object's label, its score, whether it is right, and the error of its angle."""
    matches = by_centre(found, marks, model.sizes.usual_sizes)
    truth = torch.cat([angle, torch.zeros(1)])[matches]
    return found.label, found.score, matches >= 0, found.angle - truth


def _best_threshold(score: Tensor, right: Tensor) -> float:
    """The middle of the thresholds whose F1 is all but the best."""
    thresholds = torch.linspace(0.05, 0.95, 91)
    kept = score >= thresholds[:, None]
    f1 = 2 * (kept & right).sum(1) / (kept.sum(1) + right.sum())
    return float(thresholds[f1 >= 0.995 * f1.max()].median())
