"""How long a run may take."""

import math
from dataclasses import dataclass
from typing import Self

from capskit.core.settings import Count, Positive, convert_option


@dataclass(frozen=True)
class Budget:
    """A number of epochs, of minutes, or both: then the first to end wins."""

    epochs: int | None = None
    minutes: float | None = None

    @classmethod
    def of(cls, epochs: object, minutes: object) -> Self:
        """From any kind of number, as plain ones that JSON can hold."""
        return cls(
            convert_option("epochs", epochs, Count | None),
            convert_option("minutes", minutes, Positive | None),
        )

    @property
    def seconds(self) -> float:
        return math.inf if self.minutes is None else 60 * self.minutes

    def spent(self, epochs: float, seconds: float, reserved: float) -> float:
        """The share used, where `reserved` seconds are kept for what follows the last step."""
        by_time = seconds / max(self.seconds - reserved, self.seconds / 2)
        return min(1.0, max(epochs / (self.epochs or math.inf), by_time))

    def __str__(self) -> str:
        limits = [(self.epochs, "epoch"), (self.minutes, "minute")]
        parts = [f"{n:g} {unit}{'' if n == 1 else 's'}" for n, unit in limits if n is not None]
        return " or ".join(parts) + (", whichever ends first" if len(parts) > 1 else "")
