"""What the user and the run tell a reader, and what it could not read."""

import logging
import math
import re
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Self, cast

from capskit.core.errors import CapskitError, first_few, option
from capskit.core.settings import convert, convert_option
from capskit.data import limits
from capskit.data.examples import Examples
from capskit.data.preprocessing import Preprocessing
from capskit.data.schema import Schema, TableLayout
from capskit.data.text import DEFAULT_STEPS

log = logging.getLogger(__name__)

Kind = Literal["image", "volume", "signal", "text"]
# Labels are "unneeded" in training without them: they are read for the final score, if they can be.
LabelUse = Literal["needed", "optional", "unneeded", "ignored"]
# Marks in images are read "always" for a model that finds objects, and "never" for another. With no
# model chosen yet, they are read "if unambiguous": unless the data is as likely meant to classify.
MarkUse = Literal["never", "if unambiguous", "always"]
TaskName = Literal["classification", "regression"]
Size = int | str | tuple[int, ...]

_MOST_LISTED = 100
_OPTIONS = "kind size label_column input_column label_separator encoding header skip_bad"
_OPTIONS += " task group_column group_pattern"


@dataclass(frozen=True)
class Reading:
    """The user's options, up to `group_pattern`, and then what the run knows."""

    kind: Kind | None = None
    size: tuple[int, ...] | None = None
    label_column: str | None = None
    input_column: str | None = None
    label_separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_bad: bool = False
    task: TaskName | None = None
    group_column: str | None = None
    group_pattern: str | None = None
    labels: LabelUse = "optional"
    tokeniser: str = ""  # for training texts, if a backbone brings one
    marks: MarkUse = "never"
    largest_side: int = 64  # pictures are shrunk to it, if nothing else sets their size
    like: Preprocessing | None = None  # that of the run which gets the data
    classes: tuple[str, ...] = ()  # and its classes
    schema: Schema | None = None  # how its training data was read; None while that is read
    faults: list[str] = field(default_factory=list)  # one message per unreadable example

    def __post_init__(self) -> None:
        convert("kind", self.kind, Kind | None)
        convert_option("task", self.task, TaskName | None)
        if self.group_column is not None and self.group_pattern is not None:
            raise CapskitError(
                f"Give {option('group_column')} or {option('group_pattern')}, and not both."
            )
        for name in ("label_column", "input_column", "group_column"):
            if (column := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(column))
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise CapskitError(f"There is no text encoding {self.encoding!r}.") from error

    @classmethod
    def for_scoring(cls, label_column: Any, input_column: Any, *options: Any) -> Self:
        """The further `options` are `encoding`, `header` and `skip_bad`. The run knows the rest."""
        return cls(None, None, label_column, input_column, None, *options)

    @property
    def expected_kind(self) -> str | None:
        """That of the inputs. A scene's is "image"."""
        kind = self.kind or (self.like.kind if self.like else None)
        return "image" if kind == "scene" else kind

    @property
    def reads_marks(self) -> bool:
        """Not if the user gave a `kind`. That of later data is the training data's."""
        asked = self.kind is not None and self.schema is None
        return (
            self.marks != "never"
            and not (asked or self.regression)
            and self.expected_kind in (None, "image")
        )

    @property
    def regression(self) -> bool:
        return self.task == "regression" or (self.schema is not None and self.schema.regression)

    @property
    def text_schema(self) -> Schema | None:
        """None, if the training texts are to decide their tokens."""
        given = Schema(tokens="subwords", tokeniser=self.tokeniser) if self.tokeniser else None
        return self.schema or given

    @property
    def table(self) -> TableLayout:
        return self.schema.table if self.schema else TableLayout()

    @property
    def legacy(self) -> bool:
        return self.schema is not None and self.schema.legacy

    def decided(self, **decisions: Any) -> Schema:
        """The schema of what was just read. Later data keeps that of the training data."""
        return self.schema or Schema(**decisions)

    @property
    def most_words(self) -> int:
        steps = self.like.shape[0] if self.like else (self.sides(1) or [DEFAULT_STEPS])[0]
        limits.require_few_steps(option("size"), steps)
        return steps

    def sides(self, axes: int) -> tuple[int, ...] | None:
        """`size`, for inputs with so many axes."""
        if self.size is None:
            return None
        if len(self.size) not in (1, axes):
            raise CapskitError(
                f"{option('size')} has {len(self.size)} numbers, but this data takes {axes}."
            )
        sides = self.size * (axes // len(self.size))
        if math.prod(sides) > limits.WORKING_VALUES:
            raise CapskitError(
                f"{option('size')} gives over {limits.WORKING_VALUES:,} values per example."
            )
        return sides

    def options(self) -> dict[str, Any]:
        """The user's, as far as they were given."""
        given = {name: getattr(self, name) for name in _OPTIONS.split()}
        given["skip_bad"] = self.skip_bad or None
        return {name: value for name, value in given.items() if value is not None}

    def for_model(self, like: Preprocessing, classes: tuple[str, ...] = ()) -> Self:
        return replace(self._later(like.schema, classes), like=like)

    def after(self, training: Examples) -> Self:
        """For the other splits of the same data. A column's number may mean another there."""
        later = self._later(training.schema, training.classes or self.classes)
        kind = {"scene": "image", "points": self.kind}.get(training.kind, training.kind)
        marks: MarkUse = (
            "always" if training.kind == "scene" or later.marks == "always" else "never"
        )
        return replace(later, kind=cast(Kind | None, kind), label_column=None, marks=marks)

    def _later(self, schema: Schema, classes: tuple[str, ...]) -> Self:
        labels: LabelUse = "ignored" if self.labels == "ignored" else "optional"
        marks: MarkUse = self.marks if self.reads_marks else "never"
        return replace(self, labels=labels, marks=marks, schema=schema, classes=classes)

    def settle(self) -> None:
        """Lists what was unreadable, and stops unless that may be skipped."""
        faults, self.faults[:] = list(self.faults), []
        for fault in faults[: _MOST_LISTED * (self.skip_bad or len(faults) > 1)]:
            log.warning("%s", fault)
        count = f"{len(faults):,} unreadable example{'s' * (len(faults) != 1)}"
        if faults and not self.skip_bad:
            raise CapskitError(
                f"The data has {count}: {first_few([each.rstrip('.') for each in faults], 3)}. "
                f"Put that right, or add {option('skip_bad', True)}."
            )
        if faults:
            log.warning("Skipped %s.", count)


def parse_size(size: Size | None) -> tuple[int, ...] | None:
    """From 64, "48x64" or (48, 64)."""
    if size is None:
        return None
    sides = re.split(r"\s*[xX,]\s*", str(size).strip("()[], "))
    if not all(re.fullmatch("[0-9]{1,9}", side) and int(side) for side in sides):
        raise CapskitError(
            f"{option('size')} takes whole numbers, such as 64 or 48x64, but got {size!r}."
        )
    return tuple(map(int, sides))
