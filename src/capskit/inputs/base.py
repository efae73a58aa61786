"""What a run needs to know of a kind of input. A fitted one travels in the checkpoint."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from capskit.core import settings
from capskit.core.errors import CapskitError, option
from capskit.core.task import Augmentation, Batch, InputKind
from capskit.data import copies, streams
from capskit.data.copies import Sketches
from capskit.data.examples import Examples
from capskit.data.readers.reading import Expected, Reading
from capskit.data.schema import Schema
from capskit.inputs import distortions
from capskit.inputs.tiles import Tile, grid_tile

if TYPE_CHECKING:  # Matplotlib is slow to import
    from matplotlib.figure import Figure

_IMAGE_SETTINGS = (*settings.flatten(Augmentation()), "crop", "standardise", "overlay")
_WINDOWS = {1: 40, 2: 13, 3: 6}  # the most that are hidden along an axis, by the number of axes
_WINDOW_STEPS = 3  # a window spans so many steps from one window to the next
_MOST_SINGLE_PIECES = 128


class Origin(NamedTuple):
    name: str
    cells: Mapping[str, str] = {}  # those of its row that the user keeps, by column
    start: float | None = None  # of a window, within its recording
    continues: bool = False  # whether it is a further window of the recording before


class Framing(NamedTuple):
    """How the user and the recipe want the inputs of a new run."""

    size: tuple[int, ...] | None = None
    crop: float = 1
    standardise: bool = False


@dataclass(frozen=True)
class Input:
    """Turns examples as they were read into a model's. The defaults leave them as they are."""

    shape: tuple[int, ...]  # the model's input: (channels, *size), or (steps, ...) at its longest
    frame: tuple[int, ...] = ()  # the size to which inputs are stretched; () for any length
    schema: Schema = field(default_factory=Schema)

    kind: ClassVar[InputKind]
    noun: ClassVar[str]  # in the plural
    # The settings that mean nothing for this input, each with the reason.
    refuses: ClassVar[Mapping[str, str]] = dict.fromkeys(_IMAGE_SETTINGS, "These are no images")
    report_sections: ClassVar[tuple[str, ...]] = ()

    @classmethod
    def fitted_to(cls, training: Examples, framing: Framing) -> Self:
        return cls(training.shape, schema=training.schema)

    def handed_down(self, new: "Input") -> "Input":
        """For a run that starts from this one's model, and whose own data would give `new`."""
        if self.kind != new.kind:
            raise CapskitError(
                f"The {option('init')} run takes {self.kind} data, but this is {new.kind} data."
            )
        return dataclasses.replace(self, schema=new.schema)

    @property
    def words(self) -> int:
        """The size of the vocabulary, if there is one."""
        return 0

    @property
    def columns(self) -> tuple[int, ...]:
        """How many numbers, categories and texts there are, in a row that mixes them."""
        return ()

    @property
    def expected(self) -> Expected:
        """What readers need to know, to read later data for this model."""
        return Expected(self.kind, self.shape, self.frame)

    def require_kind(self, examples: Examples, split: str) -> None:
        if examples.kind != self.kind:
            raise CapskitError(
                f"The model was trained on {self.kind} data, but the data to score ({split}) is "
                f"{examples.kind} data."
            )

    def prepare(self, examples: Examples, crop: bool = True, quiet: bool = False) -> Examples:
        """Training examples are left uncropped, so that augmentation can bring their edges in."""
        return examples

    def crop(self, x: Tensor) -> Tensor:
        return x

    def draws_for(self, limits: Augmentation) -> int:
        """How many random numbers `augmented` needs for each example."""
        return 0

    def augmented(self, batch: Batch, draws: Tensor, limits: Augmentation) -> Batch:
        """A prepared, uncropped batch with random changes, as the model takes it."""
        return batch

    def costliest(self, examples: Examples) -> Tensor:
        """A batch of one that is as large as any of these, for the model."""
        return self.prepare(examples.take(slice(1)), quiet=True).batch(slice(1)).x

    def batches(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading, size: int
    ) -> Iterator[tuple[list[Origin], Tensor]]:
        """What `predict` is given: where each example is from, and inputs for the model."""
        for names, examples in streams.unlabelled_pieces(inputs, text, reading, size):
            kept = examples.kept_cells
            cells = ({column: kept[column][at] for column in kept} for at in range(len(names)))
            origins = list(map(Origin, names, cells))
            yield origins, self.prepare(examples, quiet=True).batch(slice(None)).x

    def as_one_batch(
        self, inputs: Iterable[object], text: str | Iterable[str], reading: Reading
    ) -> Tensor:
        """Sequences are padded to the longest."""
        rows = [row for _, x in self.batches(inputs, text, reading, 128) for row in x]
        padding = torch.nan if rows[0].is_floating_point() else 0
        return pad_sequence(rows, batch_first=True, padding_value=padding)

    def sketches(self, examples: Examples, like: Sketches | None = None) -> Sketches:
        """What their copies are known by, in a form that can be compared with `like`."""
        return Sketches.of_keys(examples.fingerprints())

    def originals(self, examples: Examples, known: Sketches) -> Tensor:
        """`(count,)`: for each example, the index of a copy among the `known`, or -1."""
        return copies.originals(self.sketches(examples, known), known)

    def copies_within(self, examples: Examples) -> list[list[int]]:
        """Pairs of indices that link each example to its copies."""
        return copies.copies_within(self.sketches(examples))

    def describe(self, shape: tuple[int, ...]) -> str:
        """The shape of an example as it was read, in words."""
        raise NotImplementedError

    def summary(self) -> str | None:
        """What was decided from the training data, where that is not the usual."""
        axis = self.schema.channel_axis
        return f"The arrays are read with their channels {axis}." if axis else None

    def doubt_about(self, x: Tensor) -> str | None:
        """Why the scores of one input may mean little, if the reason is plain."""
        return None

    def random_batch(self, batch: int, steps: int, words: int) -> Tensor:
        """`steps` is for inputs of any length, and `words` for texts."""
        return torch.rand(batch, *(self.shape if self.frame else (steps, *self.shape[1:])))

    def graph_front(self, preprocess: bool) -> "GraphFront":
        """What an exported graph does before the model."""
        if preprocess:
            raise CapskitError(
                f"{option('preprocess', True)} is for models of 8-bit images. For other inputs, "
                "follow the `preprocessing` in the file's metadata."
            )
        return GraphFront(self)

    def completed(self, x: Tensor) -> Tensor:
        """A batch with its missing values filled in, by operations that ONNX has."""
        return x

    def without_padding(self, x: Tensor) -> Tensor:
        """One row of a batch."""
        return x

    def pieces_of(self, x: Tensor) -> list[list[slice]]:
        """For each axis of one input's evidence, the spans that are hidden in turn."""
        return [overlapping_spans(side, x.ndim - 1) for side in x.shape[1:]]

    def hidden(self, x: Tensor, masks: Tensor) -> Tensor:
        """A copy of `x` for each of the bool `masks`, with something neutral in those places."""
        level = x.flatten(1).median(1).values.view(-1, *[1] * (x.ndim - 1))
        return x.where(~masks[:, None], level)

    def draw_evidence(self, figure: "Figure", x: Tensor, evidence: Tensor) -> None:
        raise NotImplementedError

    def tile(self, x: Tensor, name: str) -> Tile:
        """One input without padding, as a small picture."""
        return grid_tile(x)

    def distorted(self, prepared: Examples) -> dict[str, Examples]:
        """Changed copies by the name of the change, on which `compare` tests its models."""
        return {"shuffled": distortions.scrambled(prepared, 0)}

    def with_noise(self, examples: Examples, decibels: float) -> Examples:
        """Examples as they were read, prepared, with white noise at that signal-to-noise ratio."""
        raise CapskitError(f"{option('noise')} is for signals and images, and not {self.noun}.")

    def saved(self, prepared: Examples) -> dict[str, Tensor]:
        """The tensors from which `restored` makes these inputs again."""
        return {"examples": prepared.inputs}

    def restored(self, examples: Examples, tensors: Mapping[str, Tensor]) -> Examples:
        """`examples` already have the tensor "examples" as their store."""
        return examples


class GraphFront(nn.Module):
    """The first part of an exported graph. This one takes what the model takes."""

    tolerance = 1e-4  # of scores; and of poses, relative to their range

    def __init__(self, fitted: Input) -> None:
        super().__init__()
        self.input = fitted
        self.free_axes = {0: "batch"} if fitted.frame else {0: "batch", 1: "steps"}

    def example_inputs(self, batch: int, steps: int) -> dict[str, Tensor] | None:
        """Random arguments by name, or None if they are the model's."""
        return None

    def forward(self, x: Tensor) -> Tensor:
        return self.input.completed(x)


def overlapping_spans(side: int, axes: int) -> list[slice]:
    step = math.ceil(side / (_WINDOWS[axes] + 1))
    length = min(_WINDOW_STEPS * step, math.ceil(side / 3))
    starts = range(step - length, side, step) if length > step else range(0, side, length)
    return [slice(max(0, start), min(start + length, side)) for start in starts]


def single_spans(count: int) -> list[slice]:
    """Words and features are hidden one at a time, unless they are very many."""
    length = math.ceil(count / _MOST_SINGLE_PIECES)
    return [slice(start, min(start + length, count)) for start in range(0, count, length)]
