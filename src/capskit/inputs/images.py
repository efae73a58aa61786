"""Images and volumes: stretched to one frame, of which the model sees the middle in [0, 1]."""

import dataclasses
import logging
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar, Self

import torch
import torch.nn.functional as F
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.core.task import Augmentation, Batch, InputKind
from capskit.data.copies import Sketches
from capskit.data.examples import Examples, as_floats, unlabelled
from capskit.data.objects.pictures import whole_pictures
from capskit.data.readers.reading import Expected, Reading, sides_of
from capskit.data.scenes import Scenes
from capskit.inputs import augment, distortions, evidence_drawing, pixel_levels
from capskit.inputs.base import Framing, GraphFront, Input
from capskit.inputs.image_bytes import FromBytes

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601
_SKETCH_VALUES = 200


@dataclass(frozen=True)
class Grid(Input):
    """What images and volumes share."""

    standardise: bool = False
    background: float | None = None  # the grey behind the training images, if they share one
    value_range: tuple[float, ...] = (0.0, 1.0)  # the pixels that become 0 and 1; full scale is 1

    @classmethod
    def fitted_to(cls, training: Examples, framing: Framing) -> Self:
        channels, *sides = training.shape
        frame = sides_of(framing.size, len(sides)) or tuple(sides)
        shape = channels, *(max(1, round(framing.crop * side)) for side in frame)
        value_range = pixel_levels.value_range(training)
        return cls(shape, frame, training.schema, framing.standardise, value_range=value_range)

    @property
    def expected(self) -> Expected:
        return super().expected._replace(background=self.background)

    def prepare(self, examples: Examples, crop: bool = True, quiet: bool = False) -> Examples:
        framed = (self.shape[0], *self.frame)
        if examples.shape != framed and not quiet:
            count, shapes = f"{len(examples):,}", map(self.describe, (examples.shape, framed))
            log.info("Converting %s inputs from %s to the model's %s.", count, *shapes)
        in_range = self.check_range(examples) and self.value_range == (0, 1)
        if examples.shape != framed or not in_range or self.standardise:
            return examples.mapped(lambda piece: self.apply(as_floats(piece), crop))
        return dataclasses.replace(examples, store=self.crop(examples.store)) if crop else examples

    def apply(self, inputs: Tensor, crop: bool = True) -> Tensor:
        """Floats `(count, any channels, *any size)` to `(count, *shape)`."""
        inputs = pixel_levels.rescaled(inputs, self.value_range)
        if inputs.shape[2:] != self.frame:
            flat = len(self.frame) == 2
            mode = "bilinear" if flat else "area"
            inputs = F.interpolate(inputs, self.frame, mode=mode, antialias=flat)
        inputs = self._in_own_colours(inputs)
        if self.standardise:  # five deviations either way fill the range
            axes = tuple(range(1, inputs.ndim))
            spread, mean = torch.std_mean(inputs, axes, correction=0, keepdim=True)
            inputs = 0.5 + 0.1 * (inputs - mean) / spread.clamp_min(1 / 255)
        inputs = inputs.expand(-1, self.shape[0], *self.frame).clamp(0, 1)
        return self.crop(inputs) if crop else inputs

    def crop(self, x: Tensor) -> Tensor:
        """The middle of `(count, channels, *size)`."""
        for axis, seen in enumerate(self.shape[1:], 2):
            x = x.narrow(axis, (x.shape[axis] - seen) // 2, seen)
        return x

    def check_range(self, images: Examples) -> bool:
        return pixel_levels.check_range(images, self.value_range, self.schema.white)

    def sketches(self, examples: Examples, like: Sketches | None = None) -> Sketches:
        """Near-copies are all but equal when shrunk, as after resizing or saving as JPEG."""
        channels, *sides = examples.shape
        most = round((_SKETCH_VALUES / channels) ** (1 / len(sides)))
        size = (like and like.small.shape[2:]) or tuple(min(side, most) for side in sides)
        small = [F.interpolate(as_floats(each), size, mode="area") for each in examples.pieces()]
        return Sketches(examples.fingerprints(), torch.cat(small).half())

    def describe(self, shape: tuple[int, ...]) -> str:
        return f"{'x'.join(map(str, shape[1:]))} {colours_in_words(shape[0])}"

    def summary(self) -> str | None:
        if self.value_range == (0, 1):
            return super().summary()
        low, high = pixel_levels.in_pixels(self.value_range, self.schema.white)
        return f"Pixel values from {low:g} to {high:g} are stretched to the full range."

    def hidden(self, x: Tensor, masks: Tensor) -> Tensor:
        if self.background is None:
            return super().hidden(x, masks)
        return x.where(~masks[:, None], self.background)

    def draw_evidence(self, figure: "Figure", x: Tensor, evidence: Tensor) -> None:
        evidence_drawing.on_image(figure, x, evidence)

    def distorted(self, prepared: Examples) -> dict[str, Examples]:
        reflect = len(self.frame) == 2 and self.background != 0
        return distortions.rotated_and_scaled(prepared, reflect) | super().distorted(prepared)

    def with_noise(self, examples: Examples, decibels: float) -> Examples:
        return distortions.noisy(self.prepare(examples, quiet=True), decibels)

    def _in_own_colours(self, inputs: Tensor) -> Tensor:
        """With the model's channels, or with one that stands for them all."""
        channels, wanted = inputs.shape[1], self.shape[0]
        if channels == 3 and wanted < 3 and len(self.frame) == 2:  # 2 may be a stereo pair
            return (inputs * inputs.new_tensor(_LUMA)[:, None, None]).sum(1, keepdim=True)
        if channels not in (1, wanted):
            raise CapskitError(f"The data has {channels} channels; the model takes {wanted}.")
        return inputs


@dataclass(frozen=True)
class Volume(Grid):
    kind, noun = "volume", "volumes"


@dataclass(frozen=True)
class Image(Grid):
    """A model of images that finds objects is also given whole pictures and annotated scenes."""

    kind: ClassVar[InputKind] = "image"
    noun = "images"
    refuses: ClassVar[Mapping[str, str]] = {}

    @classmethod
    def fitted_to(cls, training: Examples, framing: Framing) -> Self:
        fitted = super().fitted_to(training, framing)
        if framing.standardise:
            return fitted
        return dataclasses.replace(fitted, background=pixel_levels.shared_background(training))

    def handed_down(self, new: Input) -> Input:
        kept = super().handed_down(new)
        background = None if self.standardise else new.expected.background
        return dataclasses.replace(kept, background=background)  # type: ignore[call-arg]

    def require_kind(self, examples: Examples, split: str) -> None:
        if not isinstance(examples, Scenes):
            super().require_kind(examples, split)

    def prepare(self, examples: Examples, crop: bool = True, quiet: bool = False) -> Examples:
        if not isinstance(examples, Scenes):
            return super().prepare(examples, crop, quiet)
        self.check_range(examples)
        return examples  # `pixels` converts them, a tile at a time

    def pixels(self, images: Tensor) -> Tensor:
        """As `apply`, for floats `(count, any channels, H, W)` that keep their size."""
        images = self._in_own_colours(pixel_levels.rescaled(images, self.value_range))
        return images.expand(-1, self.shape[0], -1, -1)

    def pictures(self, inputs: Iterable[object], reading: Reading) -> Iterator[tuple[str, Tensor]]:
        """Names, and `(channels, H, W)` at full size, as bytes or floats."""
        for name, picture in whole_pictures(inputs, reading):
            self.check_range(unlabelled(picture[None]))
            yield name, picture

    def draws_for(self, limits: Augmentation) -> int:
        return augment.draws_for(limits)

    def augmented(self, batch: Batch, draws: Tensor, limits: Augmentation) -> Batch:
        return batch._replace(x=self.crop(augment.augment(batch.x, draws, limits)))

    def doubt_about(self, x: Tensor) -> str | None:
        if self.background is None:
            return None
        shade = "dark" if self.background < 0.5 else "light"
        if x.max() - x.min() < 0.1:
            return f"is blank or very faint (transparent parts count as {shade})"
        if abs(float(pixel_levels.border_level(x[None])) - self.background) > 0.3:
            return f"lacks the {shade} background of the training images; it may need inverting"
        return None

    def graph_front(self, preprocess: bool) -> GraphFront:
        if preprocess and self.schema.white <= 255:
            return FromBytes(self, self.apply)
        return super().graph_front(preprocess)


def colours_in_words(channels: int) -> str:
    return {1: "grey", 3: "colour"}.get(channels, f"{channels}-channel")
