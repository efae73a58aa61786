"""Rows whose features are so few and so rough that different examples may well be equal."""

import collections
import math

import numpy as np
from torch import Tensor

from capskit.data.examples import Examples

_JUDGED_ROWS = 10_000
_CHANCE_PAIRS = 1e-4  # of equal rows. So few, since real features are not independent


def are_coarse(rows: Examples, others: int) -> bool:
    """Whether any may equal one of so many `others` by chance, if features are independent."""
    sample = rows.take(slice(None, None, len(rows) // _JUDGED_ROWS + 1)).inputs[:, 0].numpy()
    distinct = np.array(list({row.tobytes(): row for row in sample}.values()))
    pairs, equal_pairs = math.comb(len(distinct), 2), float(len(rows) * others)
    for column in distinct.T:
        counts = np.unique(column, return_counts=True)[1]
        equal_pairs *= (1 + (counts * (counts - 1) / 2).sum()) / (1 + pairs)
        if equal_pairs < _CHANCE_PAIRS:
            return False
    return True


def match_by_chance(keys: Tensor, known: Tensor) -> bool:
    """Whether the `keys` are among the `known` no more often than those are among each other."""
    given, seen = collections.Counter(keys.tolist()), collections.Counter(known.tolist())
    differences = (given - seen).total() + (seen - given).total()
    if differences <= math.sqrt(len(keys)) / 4:  # it is the same table
        return False
    chance = sum(count for count in seen.values() if count > 1) / len(known)
    matched = sum(count for key, count in given.items() if key in seen) / len(keys)
    return matched <= chance + 3 * math.sqrt(chance * (1 - chance) / len(keys))
