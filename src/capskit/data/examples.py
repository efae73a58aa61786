"""Examples, and the splits that a reader finds."""

import dataclasses
import hashlib
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from capskit.core.task import Batch, InputKind, real_steps
from capskit.data.schema import Schema
from capskit.data.store import allocate

UNKNOWN = -1  # the label of an example that has none, or one that a model lacks
Labelling = Literal["classes", "multi_label", "regression", "scenes", "masks"]

_PIECE, _QUANTILES = 256, 10


@dataclass(frozen=True, eq=False)
class Examples:
    """By `kind`, one input is:

    - an image or a volume, `(channels, *size)`, as uint8 or as float32 with a full scale of 1;
    - a signal, `(steps, channels)`, padded with NaN;
    - a text, `(steps,)` indices into `words`, padded with 0;
    - a row of a table, `(1, width)`, as `capskit.data.rows` lays it out;
    - points, `(point, 3)`.
    """

    store: Tensor  # inputs, perhaps on disk; taking some examples copies none of them
    # Indices into classes, (count,) or one per point; bool (count, classes) for several labels; or
    # floats (count, targets) for regression.
    labels: Tensor
    classes: tuple[str, ...]  # or the names of the targets; none, if there are no labels
    kind: InputKind = "image"
    rows: Tensor | None = None  # (count,) of the store; None for all
    words: tuple[str, ...] = ()
    names: NDArray[np.object_] | None = None  # (count,): each one's file, or how its text begins
    file_sizes: Tensor | None = None  # (rows of the store, 2): each picture file's width and height
    schema: Schema = field(default_factory=Schema)
    views: Mapping[str, Tensor] = field(default_factory=dict)  # (count,) degrees, by axis
    settings: Mapping[str, object] = field(default_factory=dict)  # defaults that suit this data
    groups: NDArray[np.object_] | None = None  # (count,): a group is never split, such as a patient
    folds: NDArray[np.object_] | None = None  # (count,): the data's own, for cross-validation
    # (count, 4), for pieces of longer recordings: the number of the recording, the piece's start
    # and end in steps, and the latest end that training may give it.
    spans: Tensor | None = None
    kept_cells: Mapping[str, NDArray[np.object_]] = field(default_factory=dict)  # by column
    objective: Labelling = "classes"  # what the labels are for, as the reader found them

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def shape(self) -> tuple[int, ...]:
        """That of one input."""
        return tuple(self.store.shape[1:])

    @property
    def inputs(self) -> Tensor:
        return self._read(slice(None))

    @property
    def multi_label(self) -> bool:
        """Whether an example may have several labels."""
        return self.objective == "multi_label"

    @property
    def numeric(self) -> bool:
        """Whether the labels are numbers to be predicted."""
        return self.objective == "regression"

    def unlabelled(self) -> Self:
        return self.labelled(torch.full((len(self),), UNKNOWN), ())

    def labelled(
        self, labels: Tensor, classes: Sequence[str], objective: Labelling = "classes"
    ) -> Self:
        return dataclasses.replace(self, labels=labels, classes=tuple(classes), objective=objective)

    def take(self, indices: Tensor | slice) -> Self:
        views = {axis: degrees[indices] for axis, degrees in self.views.items()}
        rows = (torch.arange(len(self)) if self.rows is None else self.rows)[indices]
        places = indices if isinstance(indices, slice) else indices.numpy()
        listed = {name: getattr(self, name) for name in ("names", "groups", "folds")}
        listed = {name: each[places] for name, each in listed.items() if each is not None}
        listed["spans"] = None if self.spans is None else self.spans[indices]
        cells = {column: each[places] for column, each in self.kept_cells.items()}
        return dataclasses.replace(
            self, rows=rows, labels=self.labels[indices], views=views, kept_cells=cells, **listed
        )

    def places_of(self, some: "Examples") -> Tensor:
        """The indices with which `take` gave `some`."""
        own, theirs = (each.take(slice(None)).rows for each in (self, some))
        places = torch.empty(len(self.store), dtype=torch.long)
        places[own] = torch.arange(len(self))
        return places[theirs]

    def to(self, device: torch.device) -> Self:
        """For `batch` alone, with indices on that device."""
        rows = None if self.rows is None else self.rows.to(device)
        store, labels = self.store.to(device), self.labels.to(device)
        return dataclasses.replace(self, store=store, rows=rows, labels=labels)

    def named(self, names: Sequence[str]) -> Self:
        return dataclasses.replace(self, names=np.array(names, object))

    def shown_names(self, split: str) -> list[str]:
        """Each one's file or text, or else its split and its number from 0 among the rows read."""
        if self.names is not None:
            return self.names.tolist()
        rows = range(len(self)) if self.rows is None else self.rows.tolist()
        return [f"{split}:{row}" for row in rows]

    def places_in_time(self) -> list[tuple[str, float]]:
        """Of windows, each one's recording and start. Other examples have none."""
        return []

    def pieces(self) -> Iterator[Tensor]:
        """The inputs as they are stored, a few at a time."""
        return (self._read(slice(start, start + _PIECE)) for start in range(0, len(self), _PIECE))

    def originals(self) -> Iterator[Tensor]:
        """As `pieces`, at the size that they had in the data if that is kept."""
        return self.pieces()

    def mapped(self, change: Callable[[Tensor], Tensor]) -> Self:
        """With other inputs, made from `pieces` in order."""
        changed, start = torch.empty(0), 0
        for piece in map(change, self.pieces()):
            if not start:
                changed = allocate((len(self), *piece.shape[1:]), piece.dtype)
            changed[start : start + len(piece)], start = piece, start + len(piece)
        sizes = self.file_sizes
        sizes = sizes if sizes is None or self.rows is None else sizes[self.rows]
        return dataclasses.replace(self, store=changed, rows=None, file_sizes=sizes)

    def converted(self, change: Callable[[Tensor], Tensor]) -> Self:
        """As `mapped`, for a `change` that may as well be made whenever an input is read."""
        return self.mapped(change)

    def for_epoch(self, seed: int, epoch: int) -> Self:
        """As training shows them in that epoch."""
        return self

    def batch(self, indices: Tensor | slice) -> Batch:
        """Sequences are cut to the batch's longest."""
        x = self._read(indices)
        if self.kind in ("signal", "text"):
            x = x[:, : max([1, *real_steps(x).sum(1).tolist()])]
        if self.kind == "table":
            x = x[..., : max([len(self.schema.table.roles), *(x.any(0)[0].nonzero()[-1:, 0] + 1)])]
        return Batch(x.long() if self.kind == "text" else as_floats(x), self.labels[indices])

    def batches(self, size: int, device: torch.device) -> Iterator[Batch]:
        for start in range(0, len(self), size):
            x, target = self.batch(slice(start, start + size))
            yield Batch(x.to(device), target.to(device))

    def relabelled(self, classes: Sequence[str], multi_label: bool = False) -> Self:
        """The same examples with labels that index `classes`, matched by name."""
        index = {name: position for position, name in enumerate(classes)}
        table = torch.tensor([index.get(name, UNKNOWN) for name in self.classes] + [UNKNOWN])
        if self.multi_label:
            labels, known = self.labels.new_zeros(len(self), len(classes)), table[:-1] != UNKNOWN
            labels[:, table[:-1][known]] = self.labels[:, known]
        else:
            labels = table[self.labels]
            labels = labels[:, None] == torch.arange(len(classes)) if multi_label else labels
        return self.labelled(labels, classes, "multi_label" if multi_label else self.objective)

    def strata(self) -> Tensor:
        """`(count,)`: the label; of several, the rarest; of numbers, the first one's quantile."""
        if self.numeric:
            ranks = self.labels[:, 0].argsort(stable=True).argsort()
            return ranks * min(_QUANTILES, len(self) // _QUANTILES) // len(self)
        if not self.multi_label:
            return self.labels
        counts = self.labels.sum(0).expand_as(self.labels)
        return counts.where(self.labels, len(self) + 1).argmin(1).where(self.labels.any(1), UNKNOWN)

    def fingerprints(self) -> Tensor:
        """`(count,)` 64-bit hashes of the inputs, which recognise one in another file."""
        return _hashes(self._content(row) for piece in self.originals() for row in piece.numpy())

    def add_to(self, digest: Any) -> None:
        """Updates a hash with the inputs and the labels."""
        digest.update(repr((self.classes, (len(self), *self.shape))).encode())
        digest.update("\n".join(self.words).encode(errors="replace"))
        for piece in itertools.chain(self.pieces(), [self.labels]):
            digest.update(piece.contiguous().numpy().data)

    def _read(self, indices: Tensor | slice) -> Tensor:
        return self.store[indices if self.rows is None else self.rows[indices]]

    def _content(self, row: np.ndarray) -> bytes:
        """An input, whatever its padding or its vocabulary."""
        if self.kind == "text":
            return " ".join(self.words[index] for index in row[row > 0]).encode(errors="replace")
        if self.kind == "table":
            numbers, words = np.split(row[0], [self.schema.table.roles.count("number")])
            spelt = " ".join(self.words[int(index)] for index in np.trim_zeros(words, "b"))
            return numbers.tobytes() + spelt.encode(errors="replace")
        return (row[~np.isnan(row).all(1)] if self.kind == "signal" else row).tobytes()


# By name: "train", "validation" and "test", as far as the data has them.
Splits = dict[str, Examples]


def _hashes(contents: Iterable[bytes]) -> Tensor:
    digests = b"".join(hashlib.blake2b(each, digest_size=8).digest() for each in contents)
    return torch.from_numpy(np.frombuffer(digests, dtype="<i8").astype(np.int64))


def unlabelled(inputs: Tensor, kind: InputKind = "image") -> Examples:
    return Examples(inputs, torch.full((len(inputs),), UNKNOWN), (), kind)


def as_floats(images: Tensor) -> Tensor:
    return images / 255 if images.dtype == torch.uint8 else images


def split_to_score(splits: Splits) -> tuple[str, Examples]:
    """The most held-out split and its name; "all" for data that has no splits."""
    for name in ("test", "validation"):
        if name in splits:
            return name, splits[name]
    return "all", splits["train"]
