"""The random crops from which a model learns to segment. They favour the rare classes."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capskit.core.task import Batch
from capskit.data.examples import UNKNOWN, Examples
from capskit.data.masked import UNLABELLED, Case, Masked, padded, region_about, whole

_CROPS = 4  # with the seed and the epoch, the key of their random places
_BY_CLASS = 0.5  # the share that lies about a pixel of a class which is chosen first
_FEWEST = 64  # in an epoch
_MOST_PLACES = 500  # that are kept of each class in each image
_MARGIN = 1 / 4  # of a block's side


@dataclass(frozen=True, eq=False)
class Crops(Examples):
    """An epoch has about as many pixels as the images. Each crop is cut when it is read."""

    source: Any = None  # prepared `Masked` examples, each a whole image
    places: Sequence[dict[int, NDArray[Any]]] = ()  # by image and class, some pixels' flat indices
    key: tuple[int, ...] = ()

    @classmethod
    def of(cls, prepared: Masked) -> Self:
        source = _joined(prepared) if prepared.schema.masks.block_side else prepared
        cases = [source.case(at) for at in range(len(source))]
        count = sum(math.ceil(each.mask.numel() / math.prod(source.crop)) for each in cases)
        count = max(_FEWEST, count)
        places = [_places_by_class(source.classes_in(each.mask)) for each in cases]
        nothing = torch.empty(count, 0)
        return cls(
            nothing, torch.zeros(count), source.classes, "raster", source=source, places=places
        )

    def for_epoch(self, seed: int, epoch: int) -> Self:
        return dataclasses.replace(self, key=(seed, _CROPS, epoch))

    def batch(self, indices: Tensor | slice) -> Batch:
        crops = map(self._crop, torch.arange(len(self))[indices].tolist())
        return Batch(*map(torch.stack, zip(*crops, strict=True)))

    def _crop(self, number: int) -> tuple[Tensor, Tensor]:
        rng, source = np.random.default_rng([*self.key, number]), self.source
        counts = source.labels.numpy().astype(float)
        if rng.random() < _BY_CLASS:
            label = rng.choice(np.flatnonzero(counts.sum(0)))
            index = rng.choice(np.flatnonzero(counts[:, label]))
        else:  # large images count for more, but not for so much that small ones are never seen
            weights = np.sqrt(counts.sum(1))
            index = rng.choice(len(counts), p=weights / weights.sum())
            label = rng.choice(counts.shape[1], p=counts[index] / counts[index].sum())
        mask, size = source.case(index).mask, np.array(source.crop)
        pixel = np.unravel_index(rng.choice(self.places[index][label]), mask.shape)
        centre = pixel + rng.integers(-size // 2 + 1, size // 2)
        region = region_about(centre.tolist(), source.crop, mask.shape)
        return padded(source.scaled(index, region), source.classes_in(mask[region]), source.crop)


def _places_by_class(classes: Tensor) -> dict[int, NDArray[Any]]:
    flat, rng, places = classes.numpy().ravel(), np.random.default_rng(0), {}
    for label in set(np.unique(flat).tolist()) - {UNKNOWN}:
        found = np.flatnonzero(flat == label)
        places[label] = rng.choice(found, min(len(found), _MOST_PLACES), replace=False)
    return places


def _joined(blocks: Masked) -> Masked:
    """Their image, with labels only in them, and none in a margin around labels that are not."""
    from scipy.ndimage import maximum_filter

    first = blocks.case(0)
    own = torch.zeros(first.mask.shape, dtype=torch.bool)
    for index in range(len(blocks)):
        own[blocks.case(index).region] = True
    margin = math.ceil(_MARGIN * blocks.schema.masks.block_side)
    near = maximum_filter(((first.mask != UNLABELLED) & ~own).numpy(), 2 * margin + 1)
    mask = first.mask.where(~torch.from_numpy(near), UNLABELLED)
    image = Masked.of([Case(first.image, mask, whole(mask.shape))], blocks.classes, [""])
    return dataclasses.replace(image, levels=[blocks.levels[blocks.row_of(0)]], crop=blocks.crop)
