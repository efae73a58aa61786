"""Rows of a table, each as one step: its numbers, and then any categories and words."""

import dataclasses
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capskit.core.errors import CapskitError
from capskit.data.copies import Sketches
from capskit.data.examples import Examples
from capskit.data.readers.reading import Reading
from capskit.data.text import UNKNOWN_WORD, common_words
from capskit.inputs import coarse_rows, evidence_drawing
from capskit.inputs.base import Framing, GraphFront, Input, single_spans
from capskit.inputs.signals import Signal, channel_means
from capskit.inputs.tiles import MOST_WORDS, Tile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_FEWEST_ROWS = 3  # a rarer word or category would only let the model learn single rows by heart


@dataclass(frozen=True)
class Features(Signal):
    """A row of separate numbers, which models of signals take too."""

    noun = "rows"
    report_sections = ()

    def describe(self, shape: tuple[int, ...]) -> str:
        return f"{len(self.schema.table.roles) or shape[1]:,} features"

    def originals(self, examples: Examples, known: Sketches) -> Tensor:
        """Equal rows of a few coarse features are different examples, unless too many are equal."""
        found = super().originals(examples, known)
        if (found < 0).all() or not coarse_rows.are_coarse(examples, len(known.keys)):
            return found
        by_chance = coarse_rows.match_by_chance(self.sketches(examples).keys, known.keys)
        return torch.full_like(found, -1) if by_chance else found

    def copies_within(self, examples: Examples) -> list[list[int]]:
        is_coarse = coarse_rows.are_coarse(examples, len(examples) // 2)
        return [] if is_coarse else super().copies_within(examples)

    def random_batch(self, batch: int, steps: int, words: int) -> Tensor:
        return torch.rand(batch, *self.shape)

    def graph_front(self, preprocess: bool) -> GraphFront:
        front = super().graph_front(preprocess)
        front.free_axes = {0: "batch", 2: "width"} if self.schema.column_tokens else {0: "batch"}
        return front

    def completed(self, x: Tensor) -> Tensor:
        return x.where(~x.isnan(), self._neutral(x))

    def distorted(self, prepared: Examples) -> dict[str, Examples]:
        return {}

    def with_noise(self, examples: Examples, decibels: float) -> Examples:
        return Input.with_noise(self, examples, decibels)

    def pieces_of(self, x: Tensor) -> list[list[slice]]:
        return [single_spans(x.shape[1])]

    def hidden(self, x: Tensor, masks: Tensor) -> Tensor:
        return x.where(~masks[:, None], self._neutral(x))

    def draw_evidence(self, figure: "Figure", x: Tensor, evidence: Tensor) -> None:
        evidence_drawing.as_bars(figure, self.entries_of(x), evidence)

    def tile(self, x: Tensor, name: str) -> Tile:
        entries = self.entries_of(x)
        shown = tuple(entries[:MOST_WORDS])
        return Tile("words", torch.empty(0), words=shown, more=len(entries) - len(shown))

    def entries_of(self, x: Tensor) -> list[str]:
        """Each place of one row, in words."""
        names = self._names("number")
        return [f"{name}: {value:.6g}" for name, value in zip(names, x[0].tolist(), strict=False)]

    def _names(self, role: str) -> list[str]:
        table = self.schema.table
        roles = table.roles or ("number",) * self.shape[1]
        names = table.columns or [f"feature {at + 1}" for at in range(len(roles))]
        return [name for name, each in zip(names, roles, strict=False) if each == role]

    def _neutral(self, x: Tensor) -> Tensor:
        """`(width,)`: what stands for a missing value in each place."""
        return x.new_tensor(self.fill_values)


@dataclass(frozen=True)
class Row(Features):
    """A row with categories or texts, as `capskit.data.rows` lays it out."""

    vocabulary: tuple[str, ...] = ()

    kind = "table"

    @classmethod
    def fitted_to(cls, training: Examples, framing: Framing) -> Self:
        numbers = training.schema.table.roles.count("number")
        words = common_words(
            (each[:, 0, numbers:].long() for each in training.pieces()),
            training.words,
            _FEWEST_ROWS,
        )
        means = channel_means(training)[:numbers]
        return cls(training.shape, (), training.schema, means, words)

    @property
    def words(self) -> int:
        return len(self.vocabulary)

    @property
    def columns(self) -> tuple[int, ...]:
        return tuple(map(self.schema.table.roles.count, ("number", "category", "text")))

    def handed_down(self, new: Input) -> Input:
        if new.columns != self.columns:
            raise CapskitError("The run to start from was trained on other columns.")
        return super().handed_down(new)

    def prepare(self, examples: Examples, crop: bool = True, quiet: bool = False) -> Examples:
        """An unknown category counts as missing."""
        index = {word: position for position, word in enumerate(self.vocabulary)}
        table = torch.tensor([index.get(word, UNKNOWN_WORD) for word in examples.words]).float()
        numbers, categories, _ = self.columns

        def numbered(rows: Tensor) -> Tensor:
            words = table[rows[..., numbers:].long()]
            words[..., :categories] *= words[..., :categories] != UNKNOWN_WORD
            return self.completed(torch.cat([rows[..., :numbers], words], 2))

        return dataclasses.replace(examples.mapped(numbered), words=self.vocabulary)

    def as_one_batch(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading
    ) -> Tensor:
        rows = [row[0] for _, x in self.batches(inputs, text, reading, 128) for row in x]
        return pad_sequence(rows, batch_first=True)[:, None]

    def sketches(self, examples: Examples, like: Sketches | None = None) -> Sketches:
        return Sketches.of_keys(examples.fingerprints())

    def completed(self, x: Tensor) -> Tensor:
        numbers, words = x[..., : self.columns[0]], x[..., self.columns[0] :]
        return torch.cat(
            [numbers.where(~numbers.isnan(), x.new_tensor(self.fill_values)), words], 2
        )

    def without_padding(self, x: Tensor) -> Tensor:
        return x[:, : max([sum(self.columns), *(x[0].nonzero()[-1:, 0] + 1)])]

    def entries_of(self, x: Tensor) -> list[str]:
        (numbers, categories, _), texts = self.columns, self._names("text")
        words = [self.vocabulary[int(each)] if each else "" for each in x[0, numbers:].tolist()]
        named = zip(self._names("category"), words, strict=False)
        entries = [f"{name}: {word.partition('=')[2] or '(missing)'}" for name, word in named]
        for at, word in enumerate(words[categories:]):
            entries.append(word and f"{texts[at % len(texts)]}: {word}")
        return super().entries_of(x) + entries

    def restored(self, examples: Examples, tensors: Mapping[str, Tensor]) -> Examples:
        return dataclasses.replace(examples, words=self.vocabulary, schema=self.schema)

    def _neutral(self, x: Tensor) -> Tensor:
        numbers, categories, _ = self.columns
        words = x[0, numbers + categories :].clamp(max=UNKNOWN_WORD)
        return torch.cat([x.new_tensor(self.fill_values), x.new_zeros(categories), words])
