"""Signals that are kept whole, each at its own length."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from capskit.data import limits, store
from capskit.data.examples import UNKNOWN, Examples
from capskit.data.schema import Schema


@dataclass(frozen=True, eq=False)
class Recordings(Examples):
    """What readers give, before it is cut into windows or padded. The `store` has no steps."""

    signals: Sequence[Tensor] = ()  # `(steps, channels)` for each row of the store
    adjoined: Sequence[bool] = ()  # for each of those rows, whether another label lies next to it

    @classmethod
    def of(cls, readable: Mapping[int, Tensor], names: Sequence[str], schema: Schema) -> Self:
        """Unlabelled. Its `rows` are the places among the `names` of those that are `readable`."""
        empty = torch.empty(0, next((each.shape[1] for each in readable.values()), 1))
        signals = [readable.get(at, empty) for at in range(len(names))]
        labels = torch.full((len(names),), UNKNOWN)
        everything = cls(empty.expand(len(names), -1, -1), labels, (), "signal", signals=signals)
        everything = dataclasses.replace(everything.named(names), schema=schema)
        return everything.take(torch.tensor([*readable]).long())

    def starting_at(self, recordings: Sequence[int], starts: Sequence[int]) -> Self:
        """As pieces of the longer `recordings` of those numbers."""
        first = torch.tensor(starts).long()
        end = first + torch.tensor([each.shape[1] for each in self.originals()]).long()
        spans = torch.stack([torch.tensor(recordings).long(), first, end, end], 1)
        return dataclasses.replace(self, spans=spans)

    def originals(self) -> Iterator[Tensor]:
        rows = range(len(self)) if self.rows is None else self.rows.tolist()
        return (self.signals[row][None] for row in rows)

    def holding(self, steps: int) -> Self:
        """Without those in which a window of so many steps would span two labels."""
        rows = range(len(self)) if self.rows is None else self.rows.tolist()
        fits = [
            not (self.adjoined and self.adjoined[it]) or len(self.signals[it]) >= steps
            for it in rows
        ]
        return self.take(torch.tensor(fits).nonzero()[:, 0])

    def padded(self) -> Examples:
        """As signals of one length, with NaN after their ends."""
        longest = max([1, *map(len, self.signals)])
        limits.require_few_steps("The data", longest)
        padded = store.allocate((len(self.store), longest, self.shape[1]), torch.float32)
        for row, signal in zip(padded.fill_(torch.nan), self.signals, strict=True):
            row[: len(signal)] = signal
        return as_plain(self, store=padded)


def as_plain(examples: Examples, **changes: object) -> Examples:
    """Without what its subclass adds."""
    fields = {each.name: getattr(examples, each.name) for each in dataclasses.fields(Examples)}
    return Examples(**{**fields, **changes})
