"""From sentences to words, and from words to numbers."""

import dataclasses
import logging
import re
import unicodedata
from collections.abc import Iterable

import numpy as np
import torch

from capskit.core.errors import option
from capskit.data import store
from capskit.data.examples import Examples, unlabelled

log = logging.getLogger(__name__)

RESERVED = ("<padding>", "<unknown>")  # no word has a bracket in it
DEFAULT_STEPS = 512
_MOST_WORDS = 50_000
_KEPT_LETTERS = 400

# Each of these is a word: Thai, Lao, Myanmar, Khmer, kana and Chinese characters, which are
# written without spaces; then punctuation, symbols and emoji. `\w` would cut at combining marks.
_ALONE = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
    "!-/:-@\\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2010-\u2bff\U0001f000-\U0001faff"
)
_WORD = re.compile(f"[^\\s{_ALONE}]+|\\S")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def tokenise(sentence: str) -> list[str]:
    return _WORD.findall(unicodedata.normalize("NFKC", sentence).translate(_QUOTES).lower())


def as_examples(sentences: Iterable[str], most_steps: int) -> Examples:
    """Unlabelled, with every word that occurs."""
    index = {word: position for position, word in enumerate(RESERVED)}
    rows, beginnings, cut = [], [], 0
    for sentence in sentences:
        words = tokenise(sentence)
        beginnings.append(sentence[:_KEPT_LETTERS] + "…" * (len(sentence) > _KEPT_LETTERS))
        cut += len(words) > most_steps
        numbers = [index.setdefault(word, len(index)) for word in words[:most_steps]]
        rows.append(np.array(numbers, np.int32))
    if cut:
        log.warning(
            f"Read only the first %d words of %d texts; see {option('size')}.", most_steps, cut
        )
    tokens = store.allocate((len(rows), max([1, *map(len, rows)])), torch.int32)
    for padded, row in zip(tokens.numpy(), rows, strict=True):
        padded[: len(row)] = row
    return dataclasses.replace(unlabelled(tokens, "text"), words=tuple(index)).named(beginnings)


def vocabulary_of(texts: Examples) -> tuple[str, ...]:
    """The reserved words, and then the commonest."""
    counts = torch.zeros(len(texts.words), dtype=torch.long)
    for piece in texts.pieces():
        counts += piece.flatten().bincount(minlength=len(counts))
    found = list(zip((-counts).tolist(), texts.words, strict=True))[len(RESERVED) :]
    return *RESERVED, *(word for count, word in sorted(found)[:_MOST_WORDS] if count)
