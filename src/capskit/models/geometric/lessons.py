"""Windows with known objects, from crops or from scenes, and the loss of votes in them.

The capsules and their convolutional control learn from the same windows by the same loss.
"""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.capsules import Capsules
from capskit.core.selection import pick
from capskit.data.objects import lighting, pasting
from capskit.data.objects.backgrounds import Backgrounds
from capskit.data.objects.foreground import foreground
from capskit.data.objects.sizes import WORKING_SIZE, ObjectSizes, size_of_boxes
from capskit.nn.geometric import frames
from capskit.nn.geometric.votes import GeometricVotes

SIDE = 56
SCALE_REACH = 0.4  # an object whose log scale is further off belongs to another pyramid level
SLOTS = 3  # the most crops in a window
WINDOWS_IN_A_STEP = 32
_USUAL_SCALES, _OTHER_SCALES, _OTHER_SHARE = 0.22, 1.1, 0.2
# The least distance of two pasted objects, as a share of their size. Strokes on a plain background
# mingle where they overlap, while one solid thing only hides a part of another.
_NEAREST_STROKES, _NEAREST_SOLIDS = 0.55, 0.28
_FULLY_MARKED, _LEAST_MARKED, _MOST_MARKED = 200, 0.1, 0.9


class Lesson(NamedTuple):
    images: Tensor  # (window, channels, side, side)
    label: Tensor  # (window, object); negative where there is none
    pose: Tensor  # (window, object, 4). The scale is 1 at the working size
    elongation: Tensor  # (window, object): of the upright box
    marked: Tensor  # (classes,): the share of each class's objects that is taken to be known


def from_crops(
    crops: Tensor, labels: Tensor, sizes: ObjectSizes, backgrounds: Backgrounds, clutter: float
) -> Lesson:
    """Pastes `(count, channels, H, W)` at random poses, often so that they touch."""
    count = max(WINDOWS_IN_A_STEP, len(crops) // SLOTS)
    chosen = torch.rand(count * SLOTS, device=crops.device).argsort().view(count, -1) % len(crops)
    other_scale = _uniform(crops, count, 1) > 1 - 2 * _OTHER_SHARE
    log_scale = _uniform(crops, count, 1) * torch.where(other_scale, _OTHER_SCALES, _USUAL_SCALES)
    log_scale = log_scale + 0.1 * _uniform(crops, count, SLOTS)
    size = WORKING_SIZE * log_scale.exp()
    bearing = math.pi * _uniform(crops, count, SLOTS)
    plain = bool(foreground(crops).plain.all())
    nearest = _NEAREST_STROKES if plain else _NEAREST_SOLIDS
    distance = size * (nearest + 0.4 + 0.4 * _uniform(crops, count, SLOTS))
    distance[:, 0] = 0
    centre = torch.stack([bearing.cos(), bearing.sin()], 2) * distance[..., None]
    centre = centre - centre.mean(1, keepdim=True) + SIDE / 2 + 6 * _uniform(crops, count, 1, 2)
    crowded = (torch.cdist(centre, centre) < nearest * size[..., None]).triu(1).any(1)
    present = ~crowded & (_uniform(crops, count, SLOTS) < 0.3)
    present[:, 0] = True
    angle = math.pi * _uniform(crops, count, SLOTS)
    if not plain:  # things that are stacked or set side by side often stand alike
        angle = angle[:, :1] + math.pi * _uniform(crops, count, SLOTS) ** 3
    pose = torch.cat([centre, torch.stack([angle, log_scale], 2)], 2)

    things = backgrounds.clutter(round(clutter * count), (SIDE, SIDE), crops.device)
    canvas = canvas_for(crops[chosen[:, 0]], things)
    lesson = pasted(crops, labels, sizes, chosen, pose, present, canvas, varied=True)
    images = lesson.images if plain else lighting.relit(lesson.images)
    return lesson._replace(images=disturbed(images))


def canvas_for(crops: Tensor, things: Tensor) -> Tensor:
    """A background for each crop: first `things`, then up to as many colours, and then its own."""
    cluttered, size = len(things), (things.shape[2], things.shape[3])
    if cluttered == len(crops):
        return things
    canvas = pasting.backdrop(crops, size)
    if not cluttered:
        return canvas
    strength = (0.7 + 0.6 * _uniform(crops, cluttered, 1, 1, 1)).clamp(max=1)
    canvas = torch.cat([canvas[:cluttered].lerp(things, strength), canvas[cluttered:]])
    recoloured = slice(cluttered, 2 * cluttered)
    canvas[recoloured] = pasting.other_colours(crops[recoloured], canvas[recoloured])
    return canvas


def pasted(
    crops: Tensor,
    labels: Tensor,
    sizes: ObjectSizes,
    chosen: Tensor,
    pose: Tensor,
    present: Tensor,
    canvas: Tensor,
    varied: bool,
    length: float = WORKING_SIZE,
) -> Lesson:
    """Puts the crops `chosen` `(window, slot)` at `pose` `(window, slot, 4)`, where `present`.

    An object at scale 1 is `length` pixels long.
    """
    lengths = crops.new_tensor(sizes.usual_sizes)[:, None]
    working_sides = crops.new_tensor(sizes.crop_sizes) / lengths * length
    needed = [math.ceil(1.4 * side) for side in working_sides.amax(0).tolist()[::-1]]
    if math.prod(needed) < math.prod(crops.shape[2:]):
        crops = F.interpolate(crops, needed, mode="bilinear", antialias=True)
    label = labels[chosen]
    sides = working_sides[label] * pose[..., 3:].exp()
    if varied:
        sides = sides * (0.08 * _uniform(crops, *sides.shape)).exp()
    places = torch.cat([pose[..., :3], sides], 2)
    images = pasting.paste(crops, chosen, places, present, canvas, mixed=varied)
    elongation = _elongation(crops.new_tensor(sizes.usual_boxes))[label]
    marked = torch.ones_like(lengths[:, 0])
    return Lesson(images, label.where(present, -1), pose, elongation, marked)


def from_scenes(windows: Tensor, marks: Tensor, sizes: ObjectSizes) -> Lesson:
    """Turns, shifts and scales `windows`, whose `marks` are `(window, mark, 5)`."""
    count, side = len(windows), windows.shape[3]
    view = _uniform(windows, count, 1, 4) * windows.new_tensor([4, 4, math.pi, 0.1])
    view = view + windows.new_tensor([side / 2, side / 2, 0, -0.03])
    images = frames.sample(windows, view, frames.square_offsets(SIDE, 1).to(windows))
    images = images[:, 0].mT.unflatten(2, (SIDE, SIDE))
    centre = frames.locate(view, marks[..., 1:3]) + SIDE / 2
    log_scale = (size_of_boxes(marks[..., 3:]) / WORKING_SIZE).log() - view[..., 3]
    pose = torch.cat([centre, torch.stack([-view[..., 2].expand_as(log_scale), log_scale], 2)], 2)
    # The fewer the marks, the likelier it is that their maker passed over many objects.
    marked = windows.new_tensor(sizes.mark_counts) / _FULLY_MARKED
    marked = marked.clamp(_LEAST_MARKED, _MOST_MARKED)
    elongation = _elongation(marks[..., 3:])
    return Lesson(disturbed(images), marks[..., 0].long(), pose, elongation, marked)


def loss_of_votes(
    voter: GeometricVotes, children: Capsules, features: Tensor, lesson: Lesson, reach: float
) -> Tensor:
    """The mean loss of the active `children`, whose poses are `(window, child, 4)`.

    A child belongs to the nearest object of its scale, if that is within `reach` times its size.
    A child that belongs to none may still lie on an object that nobody marked.
    """
    poses, counted = children.pose, children.activation > 0
    distance = torch.cdist(poses[..., :2], lesson.pose[..., :2])
    distance = distance / (WORKING_SIZE * lesson.pose[:, None, :, 3].exp())
    distance = distance.where(lesson.label[:, None] >= 0, math.inf)
    fits = (poses[..., 3:] - lesson.pose[:, None, :, 3]).abs() < SCALE_REACH
    nearest, owner = distance.where(fits, math.inf).min(2)
    owned, label = (nearest < reach) & counted, lesson.label.gather(1, owner).clamp_min(0)

    log_chances = voter.classifier(features).log_softmax(2)
    # Where a marked object lies, no unmarked one of its class does.
    taken = torch.zeros_like(log_chances[..., :-1]).scatter_reduce(
        2, lesson.label.clamp_min(0)[:, None].expand_as(distance), (distance < 0.5).float(), "amax"
    )
    log_unmarked = F.pad(((1 - lesson.marked) * (1 - taken)).log(), (0, 1))
    if_free = (log_chances + log_unmarked).logsumexp(2)
    likelihood = log_chances.gather(2, label[..., None])[..., 0].where(owned, if_free)

    truth = pick(lesson.pose, owner)[owned], lesson.elongation.gather(1, owner)[owned]
    misses = voter.pose_loss(poses[owned], features[owned], label[owned], *truth)
    return (misses.sum() - likelihood[counted].sum()) / counted.sum().clamp_min(1)


def _uniform(like: Tensor, *shape: int) -> Tensor:
    """Random numbers from -1 to 1."""
    return 2 * torch.rand(*shape, device=like.device) - 1


def _elongation(boxes: Tensor) -> Tensor:
    width, height = boxes.square().unbind(-1)
    return (width - height) / (width + height)


def disturbed(images: Tensor) -> Tensor:
    """With other focus, light and colour, and some with noise."""
    count, channels = images.shape[:2]
    images = images.lerp(frames.blur(images, 0.9), _uniform(images, count, 1, 1, 1).clamp_min(0))
    mean = images.mean((2, 3), keepdim=True)
    gain = (0.25 * _uniform(images, count, 1, 1, 1)).exp()
    light = 0.06 * _uniform(images, count, 1, 1, 1) + 0.03 * _uniform(images, count, channels, 1, 1)
    noise = 0.05 * (2 * _uniform(images, count, 1, 1, 1) - 1).clamp_min(0)
    return (mean + gain * (images - mean) + light + noise * torch.randn_like(images)).clamp(0, 1)
