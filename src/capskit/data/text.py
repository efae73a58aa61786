"""From sentences to words, and from words to numbers."""

import dataclasses
import functools
import logging
import re
import unicodedata
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from capskit.core.errors import option, require_extra
from capskit.data import store
from capskit.data.examples import Examples, unlabelled
from capskit.data.schema import Schema, Tokens

log = logging.getLogger(__name__)

RESERVED = ("<padding>", "<unknown>")  # no word has a bracket in it
UNKNOWN_WORD = 1
DEFAULT_STEPS = 512
_MOST_WORDS = 50_000
_KEPT_LETTERS = 400
_MOSTLY = 0.9

# Each of these is a word: Thai, Lao, Myanmar, Khmer, kana and Chinese characters, which are
# written without spaces; then punctuation, symbols and emoji. `\w` would cut at combining marks.
_ALONE = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2e80-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
    "!-/:-@\\[-`{-~\u00a1-\u00bf\u060c\u061f\u0964\u2010-\u2bff\U0001f000-\U0001faff"
)
_WORD = re.compile(f"[^\\s{_ALONE}]+|\\S")
_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d", "''\"\"")


def tokens_for(sentences: Sequence[str]) -> Tokens:
    """Strings without spaces, such as DNA or part numbers, are read by character."""
    joined = [each for each in sentences if len(each.split(maxsplit=1)) == 1]
    return "characters" if len(joined) >= _MOSTLY * len(sentences) else "words"


def tokenise(sentence: str, tokens: Tokens = "words") -> list[str]:
    if tokens == "characters":  # in codes, the case often matters
        return list(unicodedata.normalize("NFKC", sentence.strip()))
    return _WORD.findall(unicodedata.normalize("NFKC", sentence).translate(_QUOTES).lower())


@functools.lru_cache(maxsize=2)
def subword_tokeniser(description: str) -> Any:
    """From the JSON of Hugging Face's `tokenizers`."""
    require_extra("backbones", "A text backbone", "tokenizers")
    from tokenizers import Tokenizer

    tokeniser = Tokenizer.from_str(description)
    tokeniser.no_padding()
    tokeniser.no_truncation()
    return tokeniser


def _tokens_of(sentence: str, schema: Schema) -> list[str]:
    if schema.tokens != "subwords":
        return tokenise(sentence, schema.tokens)
    tokeniser = subword_tokeniser(schema.tokeniser)
    # Not the encoding's own tokens, which for an unknown piece may be the text itself.
    numbers = tokeniser.encode(sentence, add_special_tokens=False).ids
    return list(map(tokeniser.id_to_token, numbers))


def as_examples(sentences: Sequence[str], most_steps: int, schema: Schema | None) -> Examples:
    """Unlabelled, with every word that occurs. Without a `schema`, these sentences decide it."""
    schema = schema or Schema(tokens=tokens_for(sentences))
    index = {word: position for position, word in enumerate(RESERVED)}
    rows, beginnings, cut = [], [], 0
    for sentence in sentences:
        words = _tokens_of(sentence, schema)
        long = len(sentence) > _KEPT_LETTERS
        beginnings.append(f"{sentence[:_KEPT_LETTERS]}…" if long else sentence)
        cut += len(words) > most_steps
        numbers = [index.setdefault(word, len(index)) for word in words[:most_steps]]
        rows.append(np.array(numbers, np.int32))
    if cut:
        message = "Read only the first %d %s of %d texts; see %s."
        log.warning(message, most_steps, schema.tokens, cut, option("size"))
    tokens = store.allocate((len(rows), max([1, *map(len, rows)])), torch.int32)
    for padded, row in zip(tokens.numpy(), rows, strict=True):
        padded[: len(row)] = row
    examples = unlabelled(tokens, "text").named(beginnings)
    return dataclasses.replace(examples, words=tuple(index), schema=schema)


def vocabulary_of(texts: Examples) -> tuple[str, ...]:
    """The reserved words, and then the commonest; or all subwords, in the backbone's order."""
    if texts.schema.tokens == "subwords":
        tokeniser = subword_tokeniser(texts.schema.tokeniser)
        count = max(tokeniser.get_vocab().values()) + 1
        return *RESERVED, *(tokeniser.id_to_token(number) or "" for number in range(count))
    # The word of a single text may be private, and teaches more as an unknown one.
    return common_words(texts.pieces(), texts.words, 2)


def common_words(pieces: Iterable[Tensor], words: Sequence[str], fewest: int) -> tuple[str, ...]:
    """The reserved words, and then the commonest of those that are in at least `fewest` examples.

    Each piece is `(examples, steps)` indices into `words`.
    """
    counts = torch.zeros(len(words), dtype=torch.long)
    for piece in pieces:
        ordered = piece.sort(1).values
        firsts = ordered[ordered.diff(dim=1, prepend=ordered[:, :1] - 1) > 0]
        counts += firsts.bincount(minlength=len(words))
    found = sorted(list(zip((-counts).tolist(), words, strict=True))[len(RESERVED) :])
    return *RESERVED, *(word for count, word in found[:_MOST_WORDS] if -count >= fewest)
