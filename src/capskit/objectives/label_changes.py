"""Noticing an augmentation that would change the labels, as mirroring does for arrows.

A quick linear classifier on random filters is trained with and without each augmentation. If with
it some class is recognised far less often in held-out images, it has confused that class.
"""

import dataclasses
import math
from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.task import Augmentation
from capskit.data import order
from capskit.data.examples import Examples
from capskit.inputs import augment
from capskit.nn.losses import multi_hot

_CHECKED = ("flip", "rotate", "shift", "zoom")
_FEWEST, _MOST = 20, 800  # images
_SIDE, _FILTERS, _WINDOW = 32, 48, 5
_RIDGE = 0.1  # for each feature, whose spread is 1
_LEAST_FALL, _LEAST_DEVIATIONS = 0.2, 3.0  # of a class's recall, and of that as a paired test


def changing_labels(images: Examples, limits: Augmentation, among: Collection[str]) -> list[str]:
    """The names of the settings in `limits` that confuse classes, `among` those that may go."""
    names = [name for name in _CHECKED if getattr(limits, name) and name in among]
    if not names or len(images) < _FEWEST:
        return []
    x, labels = order.shuffled(images, 0, _MOST).batch(slice(None))
    if max(x.shape[2:]) > _SIDE:
        x = F.interpolate(x, _SIDE, mode="bilinear", antialias=True)
    flags = multi_hot(labels, torch.zeros(len(x), len(images.classes))).bool()
    plain = _features(x)
    right, found = _recognised(plain, plain, flags), []
    for name in names:
        alone = Augmentation(reflect=limits.reflect, whole_pixels=limits.whole_pixels)
        alone = dataclasses.replace(alone, **{name: getattr(limits, name)})
        draws = order.epoch_draws(len(x), augment.DRAWS, 0, 0)
        # Opposite draws, so that every image is seen both mirrored and not.
        changed = [_features(augment.augment(x, sign * draws, alone)) for sign in (1, -1)]
        still = _recognised(torch.stack(changed), plain, flags)
        lost, won = ((each & flags).sum(0) for each in (right & ~still, still & ~right))
        large = lost - won >= _LEAST_FALL * flags.sum(0)
        # Over all such classes together, as a confusion harms at least two.
        net, noise = int((lost - won)[large].sum()), math.sqrt((lost + won)[large].sum())
        if net > _LEAST_DEVIATIONS * noise * math.sqrt(math.log2(1 + flags.shape[1]) / 1.6):
            found.append(name)
    return found


def _features(images: Tensor) -> Tensor:
    """`(count, features)`: the responses of fixed random filters, pooled coarsely and finely."""
    shape = _FILTERS, images.shape[1], _WINDOW, _WINDOW
    filters = torch.randn(shape, generator=torch.Generator().manual_seed(0))
    filters = F.avg_pool2d(filters - filters.mean((1, 2, 3), keepdim=True), 2, 1)
    pieces = []
    for some in images.split(64):
        maps = F.conv2d(F.pad(some, (1, 2, 1, 2), "replicate"), filters).relu()
        pooled = maps.amax((2, 3)), maps.mean((2, 3)), F.adaptive_avg_pool2d(maps[:, :12], 3)
        pieces.append(torch.cat([each.flatten(1) for each in pooled], 1))
    return torch.cat(pieces).double()


def _recognised(training: Tensor, held_out: Tensor, flags: Tensor) -> Tensor:
    """Bool `(count, classes)`: the classes given to each image, by ridge regression in four folds.

    `training` is `(count, features)`, or has an axis of copies before those.
    """
    spread, mean = torch.std_mean(held_out, 0)
    training, held_out = ((each - mean) / spread.clamp_min(1e-6) for each in (training, held_out))
    training, scores = training.view(-1, *held_out.shape), torch.zeros(flags.shape).double()
    for fold in range(4):
        own = torch.arange(len(flags)) % 4 == fold
        x, y = training[:, ~own].flatten(0, 1), flags[~own].double().repeat(len(training), 1)
        centre, ridge = x.mean(0), _RIDGE * len(training) * x.shape[1] * torch.eye(x.shape[1])
        weights = torch.linalg.solve((x - centre).T @ (x - centre) + ridge, (x - centre).T @ y)
        scores[own] = (held_out[own] - centre) @ weights + y.mean(0)
    return (scores == scores.amax(1, keepdim=True)) | (scores > 0.5)
