"""Images of any size, with the objects that are marked in them."""

import dataclasses
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from capskit.data.examples import UNKNOWN, Examples, Labelling

# What stands in the place of a class index, in the rows that pad a scene's marks.
NO_MARK = -2


@dataclass(frozen=True, eq=False)
class Scenes(Examples):
    """Examples of the kind "scene". `store` holds small copies of one size, as for any images.

    `labels` are floats `(count, most marks, 5)`. A mark is a class index, and then the centre's x
    and y, the width and the height, in pixels from the top left corner. A point has no width and no
    height.
    """

    objective: Labelling = "scenes"
    pictures: Sequence[Tensor] = ()  # `(channels, H, W)` for each row of the store, at full size
    # For each of those rows, regions of unmarked objects: a class's name, and then as in a mark.
    crowds: Sequence[Sequence[tuple[str, float, float, float, float]]] = ()

    # Scenes that were made from a model's inputs need no preprocessing, and have all classes at
    # one size. These are their objects' angles, `(rows of the store, marks)`.
    made_angles: Tensor | None = None

    @property
    def made(self) -> bool:
        return self.made_angles is not None

    def angles(self, index: int) -> Tensor:
        """`(marks,)` in radians. What people have marked counts as upright."""
        if self.made_angles is None:
            return torch.zeros(len(self.marks(index)))
        return self.made_angles[index if self.rows is None else self.rows[index]]

    def picture(self, index: int) -> Tensor:
        return self.pictures[index if self.rows is None else int(self.rows[index])]

    def crowds_in(self, index: int) -> Sequence[tuple[str, float, float, float, float]]:
        row = index if self.rows is None else int(self.rows[index])
        return self.crowds[row] if self.crowds else ()

    def originals(self) -> Iterator[Tensor]:
        return (self.picture(index)[None] for index in range(len(self)))

    def marks(self, index: int) -> Tensor:
        """`(marks, 5)`, without the padding."""
        return self.labels[index][self.labels[index, :, 0] != NO_MARK]

    def all_marks(self) -> Tensor:
        return self.labels[self.labels[..., 0] != NO_MARK]

    def unlabelled(self) -> Self:
        return dataclasses.replace(self, labels=self.labels[:, :0], classes=())

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        """Only the small copies change."""
        pictures = [self.picture(index) for index in range(len(self))]
        crowds = [self.crowds_in(index) for index in range(len(self))]
        return dataclasses.replace(super().mapped(change), pictures=pictures, crowds=crowds)

    def relabelled(self, classes: Sequence[str], multi_label: bool = False) -> Self:
        index = {name: position for position, name in enumerate(classes)}
        places = [index.get(name, UNKNOWN) for name in self.classes]
        table = torch.tensor([*places, NO_MARK, UNKNOWN])
        labels = self.labels.clone()
        labels[..., 0] = table[self.labels[..., 0].long()]
        return dataclasses.replace(self, labels=labels, classes=tuple(classes))

    def strata(self) -> Tensor:
        """`(count,)`: the rarest class in each scene."""
        if not self.classes:
            return torch.full((len(self),), UNKNOWN)
        present = (self.labels[..., :1] == torch.arange(len(self.classes))).any(1)
        return Examples(self.store, present, self.classes, objective="multi_label").strata()
