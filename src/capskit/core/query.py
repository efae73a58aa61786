"""What the user asks of a search for objects."""

from typing import NamedTuple

Scales = tuple[float | None, float | None]  # the least and the greatest


class Query(NamedTuple):
    """None leaves a choice to the model."""

    threshold: float | None = None
    parts: bool = False
    scales: Scales = (None, None)
