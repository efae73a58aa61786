"""Images, volumes and spectral cubes of any size, each with the class of every pixel."""

import dataclasses
import hashlib
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from capskit.core.task import Batch
from capskit.data.examples import UNKNOWN, Examples, Labelling, as_floats

UNLABELLED = 255  # in a mask as it is stored
Region = tuple[slice, ...]

_BLOCKS, _SMALLEST_BLOCK = 400, 8  # about so many are cut from a single image


@dataclass(frozen=True, eq=False)
class Case:
    image: Tensor  # (channels, *size), as uint8 or float32
    mask: Tensor  # (*size) uint8 indices into the classes as they were read
    region: Region  # the part of both that this case is about


@dataclass(frozen=True, eq=False)
class Masked(Examples):
    """Examples of the kind "raster". The `labels` count the pixels of each class.

    The `store` has only the channels and the number of axes: its sides are 0.
    """

    objective: Labelling = "masks"
    cases: Sequence[Case] = ()  # for each row of the store
    lookup: Tensor | None = None  # (256,): the class, or UNKNOWN, for each value in a mask
    # Once they are prepared for a model:
    levels: Sequence[Tensor] = ()  # `(2, channels)` for each row: its mean and its spread
    crop: tuple[int, ...] = ()  # the size of the crops that the model learns from

    @classmethod
    def of(cls, cases: Sequence[Case], classes: Sequence[str], names: Sequence[str]) -> Self:
        counts = [it.mask[it.region].flatten().bincount(minlength=256) for it in cases]
        channels, axes = max(len(each.image) for each in cases), cases[0].mask.ndim
        store = torch.empty(len(cases), channels, *[0] * axes)
        lookup = torch.arange(256).where(torch.arange(256) < len(classes), UNKNOWN)
        labels = torch.stack(counts)[:, : len(classes)]
        return cls(store, labels, tuple(classes), "raster", cases=cases, lookup=lookup).named(names)

    def as_scaled(self, crop: tuple[int, ...]) -> Self:
        """Prepared, where the images are already what the model takes."""
        levels = torch.tensor([[0.0], [1.0]]).repeat(1, self.shape[0])
        return dataclasses.replace(self, levels=[levels] * len(self.cases), crop=crop)

    def row_of(self, index: int) -> int:
        return index if self.rows is None else int(self.rows[index])

    def case(self, index: int) -> Case:
        return self.cases[self.row_of(index)]

    def classes_in(self, mask: Tensor) -> Tensor:
        """int16, with UNKNOWN for the pixels that have no label."""
        assert self.lookup is not None
        return torch.from_numpy(self.lookup.short().numpy()[mask.numpy()])

    def scaled(self, index: int, region: Region) -> Tensor:
        """`(channels, *size)` of a prepared image, as the model takes it."""
        return scaled(
            self.case(index).image[(slice(None), *region)], self.levels[self.row_of(index)]
        )

    def around_its_objects(self, index: int, size: Sequence[int]) -> Region:
        """A region of at most that size, about a typical pixel of the case's rarest class."""
        case, counts = self.case(index), self.labels[index]
        rarest = int(counts.where(counts > 0, counts.sum() + 1).argmin())
        places = np.argwhere(self.classes_in(case.mask[case.region]).numpy() == rarest)
        centre = places[len(places) // 2] if len(places) else [0] * len(size)
        return region_about(
            [it.start + at for it, at in zip(case.region, centre, strict=True)],
            size,
            case.mask.shape,
        )

    def batch(self, indices: Tensor | slice) -> Batch:
        """A crop of each, for looking into the model."""
        crops = []
        for index in torch.arange(len(self))[indices].tolist():
            region = self.around_its_objects(index, self.crop)
            target = self.classes_in(self.case(index).mask[region])
            crops.append(padded(self.scaled(index, region), target, self.crop))
        return Batch(*map(torch.stack, zip(*crops, strict=True)))

    def originals(self) -> Iterator[Tensor]:
        cases = map(self.case, range(len(self)))
        return (each.image[(None, slice(None), *each.region)] for each in cases)

    def add_to(self, digest: Any) -> None:
        digest.update(repr(self.classes).encode() + self.fingerprints().numpy().tobytes())
        for case in map(self.case, range(len(self))):
            digest.update(hashlib.blake2b(case.mask[case.region].numpy().tobytes()).digest())

    def unlabelled(self) -> Self:
        """The masks stay, as they only matter for scores."""
        return self

    def relabelled(self, classes: Sequence[str], multi_label: bool = False) -> Self:
        assert self.lookup is not None
        table = torch.tensor([*map(list(classes).index, self.classes), UNKNOWN])
        labels = self.labels.new_zeros(len(self), len(classes))
        labels[:, table[:-1]] = self.labels
        return dataclasses.replace(
            self, labels=labels, classes=tuple(classes), lookup=table[self.lookup]
        )

    def strata(self) -> Tensor:
        """`(count,)`: of the classes in each, that which the fewest have."""
        return Examples(self.store, self.labels > 0, self.classes, objective="multi_label").strata()

    def in_blocks(self, side: int = 0) -> Self:
        """A single image as those of its blocks that have labels, so that some can be held out."""
        case = self.case(0)
        usual = math.ceil((case.mask.numel() / _BLOCKS) ** (1 / case.mask.ndim))
        side = side or max(_SMALLEST_BLOCK, usual)
        spans = (
            [slice(at, min(at + side, end)) for at in range(0, end, side)]
            for end in case.mask.shape
        )
        regions = [it for it in itertools.product(*spans) if (case.mask[it] != UNLABELLED).any()]
        name = self.shown_names("")[0]
        names = [f"{name}:{','.join(str(each.start) for each in region)}" for region in regions]
        blocks = self.of([Case(case.image, case.mask, it) for it in regions], self.classes, names)
        layout = dataclasses.replace(self.schema.masks, block_side=side)
        return dataclasses.replace(blocks, schema=dataclasses.replace(self.schema, masks=layout))


def whole(size: Sequence[int]) -> Region:
    return tuple(slice(0, side) for side in size)


def region_about(centre: Sequence[int], size: Sequence[int], within: Sequence[int]) -> Region:
    """Moved inwards where it would cross an edge, and cut where the image is smaller."""
    starts = (
        max(0, min(int(at) - side // 2, end - side))
        for at, side, end in zip(centre, size, within, strict=True)
    )
    return tuple(
        slice(at, min(at + side, end)) for at, side, end in zip(starts, size, within, strict=True)
    )


def scaled(image: Tensor, levels: Tensor) -> Tensor:
    """Standardised by `(2, channels)` means and spreads. Grey and colour stand for each other."""
    image = as_floats(image)
    image = image.mean(0, keepdim=True) if levels.shape[1] == 1 < len(image) else image
    mean, spread = levels.view(2, -1, *[1] * (image.ndim - 1))
    return (image - mean) / spread


def padded(image: Tensor, target: Tensor, size: Sequence[int]) -> tuple[Tensor, Tensor]:
    """To that size, with pixels that have the mean value and no label."""
    larger, labels = image.new_zeros(len(image), *size), torch.full(tuple(size), UNKNOWN)
    larger[(slice(None), *whole(target.shape))], labels[whole(target.shape)] = image, target
    return larger, labels
