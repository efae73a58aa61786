"""How long a run may take."""

import math
from dataclasses import dataclass
from typing import Self

from capskit.core.settings import Count, Positive, convert_option


@dataclass(frozen=True)
class Budget:
    """Of several limits, the first to end wins. Only default budgets are given in steps."""

    epochs: int | None = None
    minutes: float | None = None
    steps: int | None = None

    @classmethod
    def of(cls, epochs: object, minutes: object) -> Self:
        """From any kind of number, as plain ones that JSON can hold."""
        whole_epochs = convert_option("epochs", epochs, Count | None)
        return cls(whole_epochs, convert_option("minutes", minutes, Positive | None))

    @property
    def seconds(self) -> float:
        return math.inf if self.minutes is None else 60 * self.minutes

    def most_steps(self, steps_per_epoch: int) -> float:
        return min((self.epochs or math.inf) * steps_per_epoch, self.steps or math.inf)

    def share_of_time(self, seconds: float, reserved: float) -> float:
        """`reserved` seconds are kept for what follows the last step."""
        return seconds / max(self.seconds - reserved, self.seconds / 2)

    def __str__(self) -> str:
        limits = [(self.epochs, "epoch"), (self.steps, "step"), (self.minutes, "minute")]
        parts = [f"{n:,g} {unit}{'' if n == 1 else 's'}" for n, unit in limits if n is not None]
        return " or ".join(parts) + (", whichever ends first" if len(parts) > 1 else "")
