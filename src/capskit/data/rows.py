"""Rows that mix numbers, categories and texts, each as one vector.

A row has its numbers, then an index into `words` for each category, and then those of its texts:
the first word of each text, the second of each, and so on. The index 0 is for what is missing.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.data import store, text
from capskit.data.examples import Examples, unlabelled
from capskit.data.readers.labels import likeness
from capskit.data.readers.reading import Reading
from capskit.data.schema import Schema


def as_examples(
    numbers: NDArray[Any], cells: Sequence[NDArray[Any]], roles: Sequence[str], reading: Reading
) -> Examples:
    """Unlabelled, as `(count, 1, width)`. `cells` has the columns whose `roles` are not numbers."""
    worded = list(zip((role for role in roles if role != "number"), cells, strict=True))
    categories = [column for role, column in worded if role == "category"]
    texts = [column.tolist() for role, column in worded if role == "text"]
    tokens = reading.schema.column_tokens if reading.schema else None
    tokens = tokens or tuple(text.tokens_for(list(filter(None, each))) for each in texts)
    read = [
        text.as_examples(column, reading.most_words, Schema(tokens=unit))
        for column, unit in zip(texts, tokens, strict=True)
    ]
    first_word = numbers.shape[1] + len(categories)
    width = first_word + len(texts) * max((each.shape[0] for each in read), default=0)
    rows = store.allocate((len(numbers), width), torch.float32).zero_().numpy()
    rows[:, : numbers.shape[1]] = numbers
    index = {word: position for position, word in enumerate(text.RESERVED)}
    for at, column in enumerate(categories):
        # No word of a text has an equals sign beside other letters.
        words = {
            cell: f"{at}={likeness(cell)}".removesuffix(".0")
            for cell in dict.fromkeys(column)
            if cell
        }
        codes = {cell: index.setdefault(word, len(index)) for cell, word in words.items()}
        rows[:, numbers.shape[1] + at] = [codes.get(cell, 0) for cell in column]
    for at, each in enumerate(read):
        table = np.array([index.setdefault(word, len(index)) for word in each.words])
        rows[:, first_word + at :: len(texts)][:, : each.shape[0]] = table[each.store.numpy()]
    schema = reading.decided(features=True, column_tokens=tokens)
    examples = unlabelled(torch.from_numpy(rows)[:, None], "table")
    return dataclasses.replace(examples, words=tuple(index), schema=schema)
