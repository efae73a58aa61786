"""What the user and the run tell a reader, and what it could not read."""

import logging
import math
import re
from dataclasses import dataclass, field, fields, replace
from typing import Any, Literal, Self

from capskit.core.errors import CapskitError, some
from capskit.core.settings import convert
from capskit.data import limits
from capskit.data.preprocessing import Preprocessing
from capskit.data.text import DEFAULT_STEPS

log = logging.getLogger(__name__)

Kind = Literal["image", "volume", "signal", "text"]
# Labels are "unneeded" in training without them: they are read for the final score, if they can be.
LabelUse = Literal["needed", "optional", "unneeded", "ignored"]
Size = int | str | tuple[int, ...]

_MOST_LISTED = 100


@dataclass(frozen=True)
class Reading:
    """All but the last four are the user's options. What is None is worked out from the data."""

    kind: Kind | None = None
    size: tuple[int, ...] | None = None
    label_column: str | None = None
    input_column: str | None = None
    label_separator: str | None = None
    encoding: str | None = None
    skip_bad: bool = False
    labels: LabelUse = "optional"
    largest_side: int = 64  # pictures are shrunk to it, if nothing else sets their size
    like: Preprocessing | None = None  # that of the run which gets the data
    faults: list[str] = field(default_factory=list)  # one message per unreadable example

    def __post_init__(self) -> None:
        convert("kind", self.kind, Kind | None)
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise CapskitError(f"There is no text encoding {self.encoding!r}.") from error

    @property
    def expected_kind(self) -> str | None:
        return self.kind or (self.like.kind if self.like else None)

    @property
    def most_words(self) -> int:
        steps = self.like.shape[0] if self.like else (self.sides(1) or [DEFAULT_STEPS])[0]
        limits.require_few_steps("--size", steps)
        return steps

    def sides(self, axes: int) -> tuple[int, ...] | None:
        """`size`, for inputs with so many axes."""
        if self.size is None:
            return None
        if len(self.size) not in (1, axes):
            raise CapskitError(f"--size has {len(self.size)} numbers, but this data takes {axes}.")
        sides = self.size * (axes // len(self.size))
        if math.prod(sides) > limits.WORKING_VALUES:
            raise CapskitError(f"--size gives over {limits.WORKING_VALUES:,} values per example.")
        return sides

    def options(self) -> dict[str, Any]:
        """The user's, as far as they were given."""
        given = {each.name: getattr(self, each.name) for each in fields(self)[:-4]}
        return {name: value for name, value in given.items() if value not in (None, False)}

    def for_held_out(self) -> Self:
        return replace(self, labels="optional") if self.labels == "needed" else self

    def settle(self) -> None:
        """Lists what was unreadable, and stops unless that may be skipped."""
        faults, self.faults[:] = list(self.faults), []
        for fault in faults[: _MOST_LISTED * (self.skip_bad or len(faults) > 1)]:
            log.warning("%s", fault)
        count = f"{len(faults):,} unreadable example{'s' * (len(faults) != 1)}"
        if faults and not self.skip_bad:
            raise CapskitError(
                f"The data has {count}: {some([each.rstrip('.') for each in faults], 3)}. "
                "Put that right, or add --skip-bad."
            )
        if faults:
            log.warning("Skipped %s.", count)


def parse_size(size: Size | None) -> tuple[int, ...] | None:
    """From 64, "48x64" or (48, 64)."""
    if size is None:
        return None
    sides = re.split(r"\s*[xX,]\s*", str(size).strip("()[], "))
    if not all(re.fullmatch("[0-9]{1,9}", side) and int(side) for side in sides):
        raise CapskitError(f"--size takes whole numbers, such as 64 or 48x64, but got {size!r}.")
    return tuple(map(int, sides))
