"""How the training data was read. It is saved with the model, and later data must match it."""

from dataclasses import dataclass, field
from typing import Literal

Tokens = Literal["words", "characters", "subwords"]


@dataclass(frozen=True)
class TableLayout:
    width: int = 0  # the number of columns; 0 if the data was no table
    columns: tuple[str, ...] = ()  # the names of the inputs, if there was a header
    roles: tuple[str, ...] = ()  # of the inputs: "number", "category", "text" or "file"
    label_column: str = ""
    group_column: str = ""
    has_folds: bool = False
    flag_columns: tuple[str, ...] = ()  # in place of that, a column of 0 and 1 for each class
    input_positions: tuple[int, ...] = ()  # for tables without a header
    label_positions: tuple[int, ...] = ()
    ragged: bool = False  # whether some signals ended before the last column
    label_separator: str = ""
    delimiter: str = ""
    decimal_mark: str = ""  # empty if no number showed one

    @property
    def content(self) -> str:
        """The one role of all inputs, or "mixed"; empty, if they are not known."""
        roles = set(self.roles)
        return "mixed" if len(roles) > 1 or "category" in roles else "".join(roles)


@dataclass(frozen=True)
class RecordingLayout:
    window_steps: int = 0  # 0 if recordings are not cut into windows
    hop_steps: int = 0
    step_unit: float = 1.0  # one step, in the unit in which the user gave the window
    steps_per_second: float = 0.0  # by a table's clock; 0 if it has none
    # In a file that holds one recording, the names or patterns of the arrays or columns:
    channel_names: tuple[str, ...] = ()
    step_labels: str = ""
    step_groups: str = ""


@dataclass(frozen=True)
class MaskLayout:
    form: Literal["numbers", "palette", "colours"] = "numbers"
    mask_values: tuple[int, ...] = ()  # by class: a number, a palette's index, or 0xRRGGBB
    mask_names: tuple[str, ...] = ()  # by class
    palette: tuple[int, ...] = ()  # by class, as 0xRRGGBB
    unlabelled: int | None = None  # the value of pixels that are neither learned nor scored
    block_side: int = 0  # if the training data was one image, that of its blocks


@dataclass(frozen=True)
class Schema:
    table: TableLayout = field(default_factory=TableLayout)
    recording: RecordingLayout = field(default_factory=RecordingLayout)
    masks: MaskLayout = field(default_factory=MaskLayout)
    ignored: tuple[str, ...] = ()  # the user's patterns of columns, arrays and files
    arrays: tuple[str, ...] = ()  # the names of the inputs and the labels, if the user gave them
    examples_last: bool = False  # whether the last axis of an array counts the examples
    encoding: str = ""  # for later files that are not Unicode
    tokens: Tokens = "words"
    column_tokens: tuple[Tokens, ...] = ()  # for each text in a row that has other columns too
    tokeniser: str = ""  # for subwords: that of a text backbone, as JSON
    regression: bool = False  # the labels are numbers to be predicted
    value_type: str = ""  # of the pixels: "uint8", "uint16", "int" or "float"
    white: float = 0.0  # the full scale of pixels of that type
    pages: int = 0  # of each TIFF file, where they are channels
    channel_axis: Literal["first", "last"] | None = None  # of signals and of flattened images
    features: bool = False  # a row's numbers are separate measurements, and not steps in time
    sample_rate: int = 0  # of audio, which becomes log-mel frames
    mixes_powers: bool = False  # of the channels of audio; mixed as waves, they may cancel

    def __post_init__(self) -> None:
        # As loading makes it, so that a checkpoint is the same file after a resume.
        object.__setattr__(self, "white", float(self.white))
