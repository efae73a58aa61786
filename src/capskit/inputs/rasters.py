"""Images, volumes and cubes that are segmented at their own resolution."""

import dataclasses
import logging
import math
import statistics
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self, cast

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.task import Augmentation, Batch
from capskit.data.copies import Sketches
from capskit.data.examples import Examples, as_floats
from capskit.data.masked import UNLABELLED, Case, Masked, scaled, whole
from capskit.data.readers.masks import grids
from capskit.data.readers.masks.streams import grids_in
from capskit.data.readers.reading import Reading, sides_of
from capskit.inputs import raster_changes
from capskit.inputs.base import Framing, Input
from capskit.inputs.tiles import Tile, grid_tile

log = logging.getLogger(__name__)

_LARGEST_CROP, _LARGEST_CUBE_CROP, _COARSEST = {2: 80, 3: 48}, 32, 8  # sides, in pixels
_MOST_KEPT = {2: 2**21, 3: 2**20}  # values of a case, for the report
_JUDGED_IMAGES, _JUDGED_PIXELS = 200, 2**20
_FAINT = 100  # times less spread
_OTHER_SCALE = 20  # spreads of the training images, by which a later image's mean may differ
_ONLY_FOR_WHOLE_IMAGES = "shift warp erase whole_pixels reflect crop standardise overlay"


@dataclass(frozen=True)
class Raster(Input):
    """`shape` is that of a training crop. Channels are standardised: volumes' one by one."""

    means: tuple[float, ...] = ()  # by channel, of the training images; none for volumes
    spreads: tuple[float, ...] = ()
    mirrored_axes: tuple[int, ...] = ()  # along which no class keeps to one side

    kind, noun = "raster", "cases"
    refuses: ClassVar[Mapping[str, str]] = dict.fromkeys(
        _ONLY_FOR_WHOLE_IMAGES.split(), "A model that segments learns from random crops"
    )

    @classmethod
    def fitted_to(cls, training: Examples, framing: Framing) -> Self:
        training, (channels, *axes) = cast(Masked, training), training.shape
        some = [
            training.case(at) for at in range(0, len(training), len(training) // _JUDGED_IMAGES + 1)
        ]
        usual = map(statistics.median_low, zip(*(each.mask.shape for each in some), strict=True))
        largest = _LARGEST_CUBE_CROP if channels > 4 else _LARGEST_CROP[len(axes)]
        crop = [min(largest, _COARSEST * max(2, round(side / _COARSEST))) for side in usual]
        shape = channels, *(sides_of(framing.size, len(axes)) or crop)
        fitted = cls(
            shape, (), training.schema, mirrored_axes=raster_changes.symmetric_axes(training)
        )
        if len(axes) == 3:
            return fitted
        pixels = [_sample(each.image[(slice(None), *each.region)], len(some)) for each in some]
        means, spreads = _levels(torch.cat([each.expand(channels, -1) for each in pixels], 1))
        return dataclasses.replace(
            fitted, means=tuple(means.tolist()), spreads=tuple(spreads.tolist())
        )

    def levels_for(self, image: Tensor, name: str) -> Tensor:
        """`(2, channels)`: the means and the spreads by which `(channels, *size)` is scaled."""
        channels = self.shape[0]
        if image.ndim != len(self.shape) or (
            len(image) != channels and {len(image), channels} != {1, 3}
        ):
            raise CapskitError(
                f"{name} has {len(image)} channels and {image.ndim - 1} axes, but the model takes "
                f"{channels} and {len(self.shape) - 1}."
            )
        own = _levels(_sample(image, 1))
        if not self.means:
            return own.mean(1, keepdim=True) if channels == 1 else own.expand(2, channels).clone()
        levels = torch.tensor([self.means, self.spreads])
        if (
            (own[0].mean() - levels[0].mean()).abs() > _OTHER_SCALE * levels[1].mean()
        ) and image.dtype != torch.uint8:
            raise CapskitError(
                f"{name} has a mean of {own[0].mean():.4g}, and the training images had "
                f"{levels[0].mean():.4g}, where bytes count from 0 to 1. Rescale it like them."
            )
        if 0 < _FAINT * own[1].mean() < levels[1].mean():
            log.warning(
                "%s has far less contrast than the training images. Is it scaled alike?", name
            )
        return levels

    def prepare(self, examples: Examples, crop: bool = True, quiet: bool = False) -> Examples:
        examples = cast(Masked, examples)
        levels, by_image = [torch.empty(0)] * len(examples.cases), dict[int, Tensor]()
        for index, name in enumerate(examples.shown_names("")):
            if id(image := examples.case(index).image) not in by_image:  # blocks share theirs
                by_image[id(image)] = self.levels_for(image, name)
            levels[examples.row_of(index)] = by_image[id(image)]
        return dataclasses.replace(examples, levels=levels, crop=self.shape[1:])

    def opened(
        self, inputs: Iterable[object], reading: Reading
    ) -> Iterator[tuple[str, Tensor, Any]]:
        """For `segment`: names, images `(channels, *size)` and any NIfTI headers, in order."""
        for grid in grids_in(inputs, reading):
            images = []
            with reading.noting_faults(grid.name):
                images = grids.for_model(grid, self.shape)
            reading.settle()
            name, header = grid.name, grid.nifti
            del grid  # a large volume need not be there twice
            for at, image in enumerate(images):
                yield f"{name}:{at}" if len(images) > 1 else name, image, header

    def as_one_batch(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading
    ) -> Tensor:
        images = [
            scaled(it, self.levels_for(it, name)) for name, it, _ in self.opened(inputs, reading)
        ]
        if len({each.shape for each in images}) > 1:
            raise CapskitError("These images differ in size. Give them one at a time.")
        return torch.stack(images)

    def draws_for(self, limits: Augmentation) -> int:
        return raster_changes.DRAWS

    def augmented(self, batch: Batch, draws: Tensor, limits: Augmentation) -> Batch:
        return raster_changes.augmented(batch, draws, limits, self.mirrored_axes)

    def costliest(self, examples: Examples) -> Tensor:
        return torch.zeros(1, *self.shape)

    def random_batch(self, batch: int, steps: int, words: int) -> Tensor:
        return torch.randn(batch, *self.shape)

    def graph_front(self, preprocess: bool) -> Any:
        front = super().graph_front(preprocess)
        front.free_axes = {0: "batch"}
        return front

    def sketches(self, examples: Examples, like: Sketches | None = None) -> Sketches:
        """Of blocks, also which of their pixels have labels. Only equal images are copies."""
        examples, side = cast(Masked, examples), examples.schema.masks.block_side
        if not side:
            return super().sketches(examples)
        labelled = torch.zeros(len(examples), *[side] * (len(examples.shape) - 1))
        for block, case in zip(labelled, map(examples.case, range(len(examples))), strict=True):
            own = case.mask[case.region] != UNLABELLED
            block[whole(own.shape)] = own
        return Sketches(examples.fingerprints(), labelled.half())

    def originals(self, examples: Examples, known: Sketches) -> Tensor:
        """A block is new if none of its labelled pixels is known, as with a separate test map."""
        own = self.sketches(examples)
        if not examples.schema.masks.block_side or own.small.shape[1:] != known.small.shape[1:]:
            return super().originals(examples, known)
        shared = own.small.flatten(1).float() @ known.small.flatten(1).float().T
        is_known = (own.keys[:, None] == known.keys) & (shared > 0)
        return is_known.int().argmax(1).where(is_known.any(1), -1)

    def copies_within(self, examples: Examples) -> list[list[int]]:
        return [] if examples.schema.masks.block_side else super().copies_within(examples)

    def describe(self, shape: tuple[int, ...]) -> str:
        what = "volume" if len(shape) == 4 else "image"
        what = f"blocks of one {what}" if self.schema.masks.block_side else f"{what}s"
        crop = "x".join(map(str, self.shape[1:]))
        return f"{what} of {shape[0]} channel{'s' * (shape[0] > 1)}, in crops of {crop}"

    def tile(self, x: Tensor, name: str) -> Tile:
        return grid_tile(0.5 + x / 6)

    def distorted(self, prepared: Examples) -> dict[str, Examples]:
        if prepared.schema.masks.block_side:
            return {}
        return {"rotated": raster_changes.turned(cast(Masked, prepared))}

    def with_noise(self, examples: Examples, decibels: float) -> Examples:
        return raster_changes.noisy(cast(Masked, self.prepare(examples)), decibels)

    def saved(self, prepared: Examples) -> dict[str, Tensor]:
        """Of a large case, only the part around its objects."""
        prepared, tensors = cast(Masked, prepared), {"examples": torch.empty(len(prepared), 0)}
        axes = len(self.shape) - 1
        side = math.ceil((_MOST_KEPT[axes] / self.shape[0]) ** (1 / axes))
        for index in range(len(prepared)):
            region, case = prepared.around_its_objects(index, [side] * axes), prepared.case(index)
            mask = torch.full_like(case.mask, UNLABELLED)
            mask[case.region] = prepared.classes_in(case.mask[case.region]).to(torch.uint8)
            tensors[f"image.{index}"] = prepared.scaled(index, region).half()
            tensors[f"mask.{index}"] = mask[region].clone()
        return tensors

    def restored(self, examples: Examples, tensors: Mapping[str, Tensor]) -> Examples:
        both = [(tensors[f"image.{at}"], tensors[f"mask.{at}"]) for at in range(len(examples))]
        cases = [Case(image.float(), mask, whole(mask.shape)) for image, mask in both]
        return Masked.of(cases, examples.classes, [""] * len(cases)).as_scaled(self.shape[1:])


def _sample(image: Tensor, among: int) -> Tensor:
    """`(channels, some)` of the pixels, evenly spaced. The odd stride avoids whole columns."""
    pixels = image.flatten(1)
    return as_floats(pixels[:, :: pixels.numel() * among // (4 * _JUDGED_PIXELS) | 1])


def _levels(pixels: Tensor) -> Tensor:
    spread, mean = torch.std_mean(pixels.double(), 1, correction=0)
    return torch.stack([mean, spread.where(spread > 1e-6 * mean.abs(), 1)]).float()
