"""Scenes of unordered points `(point, 3)`: x, y and presence."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data.readers.reading import Reading
from capskit.inputs.base import Input, Origin


@dataclass(frozen=True)
class Points(Input):
    kind, noun = "points", "scenes"
    report_sections = ("points",)

    def batches(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading, size: int
    ) -> Iterator[tuple[list[Origin], Tensor]]:
        raise CapskitError("No file format holds points. Call the model from capskit.load.")

    def describe(self, shape: tuple[int, ...]) -> str:
        return f"up to {shape[0]:,} points"
