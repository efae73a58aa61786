"""Texts, as the numbers of their words in the model's vocabulary."""

import dataclasses
import logging
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

import torch
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data import streams
from capskit.data.copies import Sketches
from capskit.data.examples import Examples
from capskit.data.readers.reading import Reading, sides_of
from capskit.data.text import DEFAULT_STEPS, RESERVED, UNKNOWN_WORD, tokenise, vocabulary_of
from capskit.inputs import evidence_drawing
from capskit.inputs.base import Framing, Input, single_spans
from capskit.inputs.tiles import MOST_WORDS, Tile

if TYPE_CHECKING:
    from matplotlib.figure import Figure

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Text(Input):
    vocabulary: tuple[str, ...] = ()

    kind, noun = "text", "texts"

    @classmethod
    def fitted_to(cls, training: Examples, framing: Framing) -> Self:
        steps = sides_of(framing.size, 1) or (DEFAULT_STEPS,)
        return cls(steps, (), training.schema, vocabulary_of(training))

    @property
    def words(self) -> int:
        return len(self.vocabulary)

    def prepare(self, examples: Examples, crop: bool = True, quiet: bool = False) -> Examples:
        if not self.vocabulary:
            raise CapskitError(
                "This model has no vocabulary, as it was made for words that you number "
                "yourself. Call it on those numbers, or train it with capskit.train."
            )
        index = {word: position for position, word in enumerate(self.vocabulary)}
        table = torch.tensor([index.get(word, UNKNOWN_WORD) for word in examples.words]).int()
        numbered = examples.mapped(lambda piece: table[piece[:, : self.shape[0]]])
        unknown = sum(int((each == UNKNOWN_WORD).sum()) for each in numbered.pieces())
        words = sum(int(each.count_nonzero()) for each in numbered.pieces())
        if 2 * unknown > words and not quiet:
            share = 100 * unknown / words
            log.warning("%.0f%% of these words are not in the model's vocabulary.", share)
        return dataclasses.replace(numbered, words=self.vocabulary)

    def costliest(self, examples: Examples) -> Tensor:
        return torch.full((1, *examples.shape), UNKNOWN_WORD)

    def as_one_batch(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading
    ) -> Tensor:
        """An input may also be a sentence."""
        given = [each for group in inputs for each in streams.members(group)]
        if not text and all(map(is_sentence, given)):
            given, text = [], list(map(str, given))
        return super().as_one_batch(given, text, reading)

    def sketches(self, examples: Examples, like: Sketches | None = None) -> Sketches:
        """Texts are copies if they differ only in case, spaces and punctuation."""
        if examples.schema.tokens == "characters":
            return super().sketches(examples)
        marks = torch.tensor(list(map(_is_punctuation, examples.words)))

        def without_marks(texts: Tensor) -> Tensor:
            has_words = (~marks[texts] & (texts > 0)).any(1, keepdim=True)
            return texts * ~(marks[texts] & has_words)

        return super().sketches(examples.mapped(without_marks))

    def describe(self, shape: tuple[int, ...]) -> str:
        return f"up to {shape[0]:,} words"

    def summary(self) -> str | None:
        if self.schema.tokens == "characters":
            return "The texts have no spaces, and are read character by character."
        return None

    def random_batch(self, batch: int, steps: int, words: int) -> Tensor:
        return torch.randint(1, words, (batch, steps))

    def without_padding(self, x: Tensor) -> Tensor:
        return x[: max(1, int(x.count_nonzero()))]

    def pieces_of(self, x: Tensor) -> list[list[slice]]:
        return [single_spans(len(x))]

    def hidden(self, x: Tensor, masks: Tensor) -> Tensor:
        return x.where(~masks, UNKNOWN_WORD)

    def draw_evidence(self, figure: "Figure", x: Tensor, evidence: Tensor) -> None:
        words = [self.vocabulary[each] for each in x[:MOST_WORDS]]
        evidence_drawing.on_words(figure, words, evidence)

    def tile(self, x: Tensor, name: str) -> Tile:
        """A word that the model does not know is shown as it was written."""
        written, numbers = dict(enumerate(tokenise(name))), x[:MOST_WORDS].tolist()
        known = (self.vocabulary[each] for each in numbers)
        words = [written.get(at, it) if it in RESERVED else it for at, it in enumerate(known)]
        return Tile("words", torch.empty(0), words=tuple(words), more=len(x) - len(words))

    def restored(self, examples: Examples, tensors: Mapping[str, Tensor]) -> Examples:
        return dataclasses.replace(examples, words=self.vocabulary)


def _is_punctuation(word: str) -> bool:
    return all(unicodedata.category(letter)[0] == "P" for letter in word)


def is_sentence(given: object) -> bool:
    """Unless it names a file or a folder, or looks like the mistyped name of one."""
    if not isinstance(given, str) or os.path.exists(given):
        return False
    return not re.fullmatch(r"\S*[\w/]\.[a-z]{2,7}", given)
