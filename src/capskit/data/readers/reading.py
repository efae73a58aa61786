"""What the user and the run tell a reader, and what it could not read."""

import contextlib
import logging
import math
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import PurePosixPath
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from capskit.core.errors import CapskitError, first_few, option
from capskit.core.settings import convert, convert_option
from capskit.core.task import InputKind
from capskit.data import limits
from capskit.data.examples import Examples
from capskit.data.readers.account import Account
from capskit.data.readers.names import endings
from capskit.data.readers.tree import Tree
from capskit.data.schema import RecordingLayout, Schema, TableLayout
from capskit.data.text import DEFAULT_STEPS

log = logging.getLogger(__name__)

Kind = Literal["image", "volume", "signal", "text", "table"]
# Labels are "unneeded" in training without them: they are read for the final score, if they can be.
LabelUse = Literal["needed", "optional", "unneeded", "ignored"]
# Marks in images are read "always" for a model that finds objects, and "never" for another. With no
# model chosen yet, they are read "if unambiguous": unless the data is as likely meant to classify.
# A model that segments reads "masks" in their place.
MarkUse = Literal["never", "if unambiguous", "always", "masks"]
TaskName = Literal["classification", "regression", "segmentation"]
Span = int | str  # of time: steps, or seconds as in "0.5s"
Size = int | str | tuple[int, ...]
Names = str | Sequence[str]  # of columns, arrays or files: names and patterns, or lists of them

_MOST_LISTED, _MOST_CHANNELS = 100, 256


@dataclass(frozen=True)
class ReadOptions:
    """The user's options. None leaves the choice to the reader."""

    kind: Kind | None = None
    size: tuple[int, ...] | None = None
    label_column: Names | None = None
    input_column: Names | None = None
    ignore: Sequence[str] = ()
    keep_column: Sequence[str] = ()
    label_separator: str | None = None
    encoding: str | None = None
    header: bool | None = None
    skip_bad: bool = False
    task: TaskName | None = None
    group_column: str | None = None
    group_pattern: str | None = None
    window: str | None = None  # a number of steps, or of seconds as in "0.5s"
    hop: str | None = None
    masks: str | None = None
    unlabelled: str | None = None  # a number, or a colour as in "#ffffff"

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", _parse_size(self.size))
        convert("kind", self.kind, Kind | None)
        convert_option("task", self.task, TaskName | None)
        if self.group_column is not None and self.group_pattern is not None:
            raise CapskitError(
                f"Give {option('group_column')} or {option('group_pattern')}, and not both."
            )
        for name in ("label_column", "input_column", "group_column"):
            if (given := getattr(self, name)) is not None:
                object.__setattr__(self, name, _listed(given) if np.ndim(given) else str(given))
        for name in ("window", "hop"):
            object.__setattr__(self, name, _parse_span(name, getattr(self, name)))
        if self.masks is not None:
            object.__setattr__(self, "masks", os.path.abspath(os.path.expanduser(self.masks)))
        if self.unlabelled is not None:
            object.__setattr__(self, "unlabelled", _parse_mask_value(self.unlabelled))
        for name in ("ignore", "keep_column"):
            object.__setattr__(self, name, _listed(getattr(self, name)))
        try:
            "a".encode(self.encoding or "utf-8")
        except LookupError as error:
            raise CapskitError(f"There is no text encoding {self.encoding!r}.") from error

    @classmethod
    def among(cls, arguments: Mapping[str, Any]) -> Self:
        """From all the arguments of a command."""
        return cls(**{it.name: arguments[it.name] for it in fields(cls) if it.name in arguments})

    @property
    def names_columns(self) -> bool:
        return bool(self.label_column or self.input_column)

    def given(self) -> dict[str, Any]:
        options = asdict(self) | {"skip_bad": self.skip_bad or None}
        return {name: value for name, value in options.items() if value not in (None, ())}

    def choices(self) -> dict[str, Any]:
        """As `given`, under names that no model's setting has."""
        return {"a window of" if it == "window" else it: each for it, each in self.given().items()}


class Expected(NamedTuple):
    """The inputs of a trained model."""

    kind: InputKind
    shape: tuple[int, ...]
    frame: tuple[int, ...]  # the size of pictures
    background: float | None = None  # the grey that their transparent parts get

    @property
    def channels(self) -> int:
        return self.shape[0 if self.frame else -1]


@dataclass(frozen=True)
class Reading:
    asked: ReadOptions = field(default_factory=ReadOptions)
    # What the model wants:
    labels: LabelUse = "optional"
    marks: MarkUse = "never"
    tokeniser: str = ""  # for training texts, if a backbone brings one
    largest_side: int = 64  # pictures are shrunk to it, if nothing else sets their size
    # What a table wants of the files that it lists:
    segmented: bool = False  # it will cut segments from them
    channels: Names | None = None  # their columns or arrays
    # What the training data has settled, when later data is read:
    schema: Schema | None = None
    classes: tuple[str, ...] = ()
    like: Expected | None = None
    faults: list[str] = field(default_factory=list)  # one message per unreadable example
    account: Account = field(default_factory=Account)

    def ignores(self, *names: str) -> bool:
        """Later data leaves out what the training data did."""
        patterns = (*self.asked.ignore, *(self.schema.ignored if self.schema else ()))
        return self.account.ignores(patterns, names)

    def files_in(self, tree: Tree) -> Tree:
        """Without those that are ignored."""
        if self.asked.ignore or (self.schema and self.schema.ignored):
            ignored = {name for name in tree.names if self.ignores(*_ways_to_name(name))}
            self.account.enter_files(sorted(ignored), "ignored")
            tree.names = [name for name in tree.names if name not in ignored]
        return tree

    @contextlib.contextmanager
    def noting_faults(self, place: str) -> Iterator[None]:
        """A CapskitError ends the block, and counts as one unreadable example at `place`."""
        try:
            yield
        except CapskitError as error:
            cause = str(error).rstrip(".")
            self.faults.append(f"{cause}." if place in cause else f"{place}: {cause}.")

    def told(self, **options: Any) -> Self:
        """As if the user had given these."""
        return replace(self, asked=replace(self.asked, **options))

    @property
    def expected_kind(self) -> str | None:
        """That of the inputs. A scene's is "image"."""
        kind = self.asked.kind or (self.like.kind if self.like else None)
        kind = kind or ("signal" if self.asked.window else None)
        return "image" if kind == "scene" else kind

    @property
    def reads_marks(self) -> bool:
        """Not if the user gave a `kind` or a `task`. That of later data is the training data's."""
        if self.marks in ("never", "masks") or self.needs_masks:
            return False
        if self.regression or self.expected_kind not in (None, "image"):
            return False
        chose_kind = self.asked.kind is not None and self.schema is None
        chose_task = self.asked.task is not None and self.marks != "always"
        return not (chose_kind or chose_task)

    @property
    def needs_masks(self) -> bool:
        return self.marks == "masks" or self.asked.task == "segmentation" or bool(self.asked.masks)

    @property
    def reads_masks(self) -> bool:
        """If the data has any, unless the user has chosen another model or task."""
        return self.needs_masks or (self.marks == "if unambiguous" and self.asked.task is None)

    @property
    def regression(self) -> bool:
        return self.asked.task == "regression" or bool(self.schema and self.schema.regression)

    @property
    def recording(self) -> RecordingLayout:
        return self.schema.recording if self.schema else RecordingLayout()

    @property
    def cuts_windows(self) -> bool:
        return bool(self.asked.window or self.recording.window_steps)

    @property
    def keeps_whole(self) -> bool:
        """Whether files of signals are to be read as `Recordings`, which will be cut."""
        return self.cuts_windows or self.segmented

    def is_one_step(self, rows: int, numbers: int) -> bool:
        """Whether each of so many rows of `numbers` is a step of one long recording."""
        window = self.asked.window or str(self.recording.window_steps)
        return window.endswith("s") or numbers < int(window) or numbers <= min(rows, _MOST_CHANNELS)

    @property
    def text_schema(self) -> Schema | None:
        """None, if the training texts are to decide their tokens."""
        given = Schema(tokens="subwords", tokeniser=self.tokeniser) if self.tokeniser else None
        return self.schema or given

    @property
    def background(self) -> float | None:
        return self.like.background if self.like else None

    @property
    def table(self) -> TableLayout:
        return self.schema.table if self.schema else TableLayout()

    def decided(self, **decisions: Any) -> Schema:
        """The schema of what was just read. Later data keeps that of the training data."""
        return self.schema or Schema(**decisions)

    @property
    def most_words(self) -> int:
        if self.like and self.like.kind == "text":
            return self.like.shape[0]
        [steps] = self.sides(1) or [DEFAULT_STEPS]
        limits.require_few_steps(option("size"), steps)
        return steps

    def sides(self, axes: int) -> tuple[int, ...] | None:
        return sides_of(self.asked.size, axes)

    def after(self, training: Examples) -> Self:
        """For the other splits of the same data. A column's number may mean another there."""
        searched = training.kind == "scene" or (self.marks == "always" and self.reads_marks)
        kind = {"scene": "image", "points": self.asked.kind}.get(training.kind, training.kind)
        marks: MarkUse = "always" if searched else "never"
        if training.kind == "raster":
            kind, marks = "volume" if len(training.shape) == 4 else "image", "masks"
        return replace(
            self.told(kind=kind, label_column=None, masks=None),
            labels="ignored" if self.labels == "ignored" else "optional",
            marks=marks,
            schema=training.schema,
            classes=training.classes or self.classes,
        )

    def settle(self) -> None:
        """Lists what was unreadable, and stops unless that may be skipped."""
        if not (faults := list(self.faults)):
            return
        self.faults.clear()
        if self.asked.skip_bad or len(faults) > 1:
            for fault in faults[:_MOST_LISTED]:
                log.warning("%s", fault)
        count = f"{len(faults):,} unreadable example{'s' * (len(faults) != 1)}"
        if not self.asked.skip_bad:
            raise CapskitError(
                f"The data has {count}: {first_few([each.rstrip('.') for each in faults], 3)}. "
                f"Put that right, or add {option('skip_bad', True)}."
            )
        log.warning("Skipped %s.", count)


def _ways_to_name(file: str) -> list[str]:
    """By its path, its name, or a folder above it."""
    return [*endings(file), *file.split("/"), *map(str, PurePosixPath(file).parents[:-1])]


def _listed(names: object) -> tuple[str, ...]:
    return () if names is None else tuple(map(str, np.ravel(np.array(names, object))))


def sides_of(size: tuple[int, ...] | None, axes: int) -> tuple[int, ...] | None:
    """The user's `size`, for inputs with so many axes."""
    if size is None:
        return None
    if len(size) not in (1, axes):
        raise CapskitError(f"{option('size')} has {len(size)} numbers, but this data takes {axes}.")
    sides = size * (axes // len(size))
    if math.prod(sides) > limits.WORKING_VALUES:
        raise CapskitError(
            f"{option('size')} gives over {limits.WORKING_VALUES:,} values per example."
        )
    return sides


def _parse_size(size: Size | None) -> tuple[int, ...] | None:
    """From 64, "48x64" or (48, 64)."""
    if size is None:
        return None
    sides = re.split(r"\s*[xX,]\s*", str(size).strip("()[], "))
    if not all(re.fullmatch("[0-9]{1,9}", side) and int(side) for side in sides):
        raise CapskitError(
            f"{option('size')} takes whole numbers, such as 64 or 48x64, but got {size!r}."
        )
    return tuple(map(int, sides))


def _parse_span(name: str, span: Span | None) -> str | None:
    if span is None:
        return None
    text = str(span).replace(" ", "").lower()
    if not re.fullmatch(r"\d{1,9}|\d{0,9}\.?\d{1,9}s", text) or not float(text.rstrip("s")):
        raise CapskitError(
            f"{option(name)} takes a number of steps such as 1024, or of seconds such as 0.5s, "
            f"but got {span!r}."
        )
    return text


def _parse_mask_value(value: object) -> str:
    if not re.fullmatch(r"-?(0|[1-9]\d{0,8})|#[0-9a-f]{6}", text := str(value).strip().lower()):
        raise CapskitError(
            f"{option('unlabelled')} takes a value in the masks, such as 255 or #ffffff, but got "
            f"{value!r}."
        )
    return text
