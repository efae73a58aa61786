"""Annotated scenes of any size. A model learns from small windows of them."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar, Self

import torch
from torch import Tensor

from capskit.data.examples import Examples
from capskit.data.objects.windows import WINDOW_SIDE
from capskit.data.scenes import Scenes
from capskit.inputs import pixel_levels
from capskit.inputs.base import Framing, Input
from capskit.inputs.images import Image, colours_in_words


@dataclass(frozen=True)
class Scene(Image):
    kind, noun = "scene", "scenes"
    refuses: ClassVar[Mapping[str, str]] = dict.fromkeys(
        Input.refuses, "Scenes are augmented together with their marks"
    )

    @classmethod
    def fitted_to(cls, training: Examples, framing: Framing) -> Self:
        window, value_range = (WINDOW_SIDE, WINDOW_SIDE), pixel_levels.value_range(training)
        return cls((training.shape[0], *window), window, training.schema, value_range=value_range)

    def costliest(self, examples: Examples) -> Tensor:
        return torch.zeros(1, *self.shape)

    def describe(self, shape: tuple[int, ...]) -> str:
        return colours_in_words(shape[0])

    def with_noise(self, examples: Examples, decibels: float) -> Examples:
        return Input.with_noise(self, examples, decibels)

    def saved(self, prepared: Examples) -> dict[str, Tensor]:
        pictures = {f"picture.{at}": it[0].clone() for at, it in enumerate(prepared.originals())}
        return super().saved(prepared) | pictures

    def restored(self, examples: Examples, tensors: Mapping[str, Tensor]) -> Examples:
        pictures = [tensors[f"picture.{at}"] for at in range(len(examples))]
        return Scenes(**vars(examples), pictures=pictures)
