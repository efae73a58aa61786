"""Labels that are numbers to be predicted."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError
from capskit.data.examples import Examples

_MOST_ROUNDING = 0.05  # as a share of a target's spread


def with_values(
    examples: Examples, values: NDArray[Any], source: object, names: Sequence[str] = ()
) -> Examples:
    """`values` is `(count,)` or `(count, targets)`. If all are missing, there are no labels."""
    if values.ndim not in (1, 2) or len(values) != len(examples) or not values.size:
        raise CapskitError(
            f"{source} should hold a number, or a row of numbers, for each of {len(examples):,} "
            f"examples; it has the shape {values.shape}."
        )
    try:
        exact = values.astype(np.float64, order="C").reshape(len(values), -1)
    except (TypeError, ValueError) as error:
        raise CapskitError(f"Regression needs numbers as labels ({source}: {error}).") from None
    numbers = torch.from_numpy(exact).float().numpy()
    if np.isnan(numbers).all():
        return examples.unlabelled()
    if len(bad := np.flatnonzero(~np.isfinite(numbers).all(1))):
        raise CapskitError(
            f"{source} has {len(bad):,} examples whose targets are missing or infinite; the first "
            f"is number {bad[0]}. Leave those out."
        )
    if ((numbers - exact).std(0) > _MOST_ROUNDING * exact.std(0) + 1e-12 * abs(exact[0])).any():
        raise CapskitError(
            f"The targets in {source} differ too little for their size, as they are kept to seven "
            "digits. Subtract a constant from them."
        )
    count = numbers.shape[1]
    names = names or (["target"] if count == 1 else [f"target{at}" for at in range(count)])
    return examples.labelled(torch.from_numpy(numbers), names, "regression")


def for_regression(examples: Examples) -> Examples:
    """Classes, such as those of folders, become the numbers that they are named by."""
    if examples.classes and not examples.numeric:
        if examples.labels.ndim > 1:
            raise CapskitError("Regression needs numbers as labels, and this data has none.")
        names = np.array(examples.classes)[examples.labels.numpy()]
        examples = with_values(examples, names, "the names of the classes")
    schema = dataclasses.replace(examples.schema, regression=True)
    return dataclasses.replace(examples, schema=schema)
