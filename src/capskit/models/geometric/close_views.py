"""What the close look learns from: crops in about their own pose, among other things."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from capskit.data.objects import lighting, pasting
from capskit.data.objects.backgrounds import Backgrounds
from capskit.data.objects.sizes import ObjectSizes
from capskit.models.geometric import lessons

USUAL_ERRORS = (0.07, 0.07, 0.15, 0.1)  # in a candidate's pose; lengths as shares of its size
_VIEWS_IN_A_STEP = 48
_ABSENT_SHARE, _WRONG_SIZE_SHARE, _ANY_ANGLE_SHARE = 0.18, 0.2, 0.06
_NEIGHBOUR_SHARE, _COVERED_SHARE, _PATCHED_SHARE = 0.35, 0.3, 0.5


class Views(NamedTuple):
    images: Tensor  # (view, channels, H, W)
    label: Tensor  # (view,); the number of classes, where the view fits no object
    error: Tensor  # (view, 4): the object's pose in the view's frame, in units of `USUAL_ERRORS`
    upright: Tensor  # bool (view,): whether there is an object, and its pose is to be learned


def views_of(
    crops: Tensor,
    labels: Tensor,
    sizes: ObjectSizes,
    backgrounds: Backgrounds,
    clutter: float,
    size: tuple[int, int],
    length: int,
) -> Views:
    """Views of `size` (H, W), in which an object that is rightly placed is `length` pixels long."""
    count, device = _VIEWS_IN_A_STEP, crops.device

    def uniform(*shape: int) -> Tensor:
        return torch.rand(count, *shape, device=device)

    kind = uniform()
    absent, wrong_size = kind < _ABSENT_SHARE, kind > 1 - _WRONG_SIZE_SHARE
    any_angle = uniform() < _ANY_ANGLE_SHARE
    error = torch.randn(count, 4, device=device) * (0.2 + uniform(1))
    own = error * error.new_tensor(USUAL_ERRORS)
    own[:, 2] += math.tau * uniform() * (any_angle | wrong_size & (uniform() < 0.5))
    far_off = torch.where(uniform() < 0.8, 1, -1) * (0.5 + 1.3 * uniform())
    own[:, 3] = far_off.where(wrong_size, own[:, 3])
    # Of an object that is too large, the edges and corners are most like a small one.
    towards_edge = (math.tau * uniform(2)).sin() * crops.new_tensor(size[::-1]) / max(size) / 2
    own[:, :2] += towards_edge * (own[:, 3:].exp() - 1).abs() * wrong_size[:, None]

    # A view has three slots: a neighbour below, the object, and a neighbour that lies on it.
    pose = own[:, None].repeat(1, 3, 1)
    bearing, distance = math.tau * uniform(2), 0.28 + 0.7 * uniform(2) ** 1.5
    offset = torch.stack([bearing.cos(), bearing.sin()], 2) * distance[..., None]
    pose[:, ::2, :2] += offset * own[:, None, 3:].exp()
    pose[:, ::2, 2] += math.pi * (2 * uniform(2) - 1) ** 3
    pose[..., :2] = pose[..., :2] * length + pose.new_tensor(size[::-1]) / 2
    present = uniform(3) < _NEIGHBOUR_SHARE
    present[:, 1] = ~absent

    chosen = torch.randint(len(crops), (count, 3), device=device)
    things = backgrounds.clutter(count, size, device)
    canvas = lessons.canvas_for(crops[chosen[:, 0]], things[: round(clutter * count)])
    images = lessons.pasted(
        crops, labels, sizes, chosen, pose, present, canvas, True, length
    ).images
    images = pasting.patched(images, things.roll(2, 0), _PATCHED_SHARE)
    images = pasting.partly_covered(images, things.roll(1, 0), _COVERED_SHARE)
    images = lessons.disturbed(lighting.partly_grey(lighting.relit(images)))
    label = labels[chosen[:, 1]].where(~(absent | wrong_size), len(sizes.usual_sizes))
    return Views(images, label, error, ~(absent | wrong_size | any_angle))
