"""Data that a program hands over: arrays, tensors, lists and PyTorch's data sets."""

import contextlib
import dataclasses
import os
import sys
import threading
from collections.abc import Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import Image
from torch import Tensor
from torch.utils.data import Dataset, IterableDataset

from capskit.core.errors import CapskitError, first_few
from capskit.data.examples import Examples, Splits
from capskit.data.readers import image_files, labels, named_arrays, steps
from capskit.data.readers.arrays import as_array, as_examples
from capskit.data.readers.file_kinds import commonest_kind
from capskit.data.readers.masks import assembly as masks
from capskit.data.readers.names import SPLIT_WORDS, is_media_name, split_of
from capskit.data.readers.pictures import Picture
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import formats, time_steps
from capskit.data.readers.tables.roles import pairs_with
from capskit.data.readers.tables.sheets import Sheet
from capskit.data.readers.tables.tables import Table
from capskit.data.readers.tree import Tree

_INPUTS = "'x' in the data"


def read_object(data: object, reading: Reading) -> Splits | None:
    """Inputs, a pair of inputs and labels, or a Dataset; those by split; or arrays by name."""
    if is_frame(data):
        return _read_frame(data, reading)
    if not isinstance(data, Mapping):
        examples = _read_one(data, reading)
        return None if examples is None else {"train": examples}
    if not data or not set().union(*SPLIT_WORDS.values()).issuperset(data):
        by_name = {str(key): as_array(each) for key, each in data.items()}
        return named_arrays.read(by_name, "the data", reading)
    splits = {}
    for key in sorted(data, key=lambda key: split_of(key) != "train"):
        if (examples := _read_one(data[key], reading)) is None:
            return None
        splits[split_of(key)] = examples
        reading = reading.after(examples) if len(splits) == 1 else reading
    return splits


def is_frame(data: object) -> bool:
    pandas = sys.modules.get("pandas")  # there are no frames before it is imported
    return pandas is not None and isinstance(data, pandas.DataFrame)


def _read_frame(frame: Any, reading: Reading, has_labels: bool = True) -> Splits:
    sheet = formats.of_frame(frame, "the frame")
    if time_steps.has_steps_in_rows(sheet, reading):
        return steps.as_splits(
            time_steps.read(sheet, "0", reading, has_labels), "the frame", reading
        )
    if reading.labels == "ignored" and not reading.table.width:  # the model knows no columns
        reading, has_labels = reading.told(input_column=reading.asked.input_column or "*"), False
    return Table(sheet, reading, Tree(Path()), "", has_labels).read()


def _read_one(data: object, reading: Reading) -> Examples | None:
    if isinstance(data, Examples):
        return data
    if is_frame(data):
        return next(iter(_read_frame(data, reading).values()), None)
    is_pairs = isinstance(data, list) and data and all(isinstance(it, tuple) for it in data)
    if is_pairs or isinstance(data, Dataset):
        return _read_dataset(data, reading)
    is_pair = isinstance(data, tuple) and len(data) == 2
    inputs, given = cast(tuple[Any, Any], data) if is_pair else (data, None)
    is_array = reading.cuts_windows and hasattr(inputs, "__array__")
    if is_array and steps.is_one_recording(array := as_array(inputs), reading):
        whole = steps.of_array(array, None if given is None else as_array(given), "0", reading)
        return steps.as_splits([whole], "the data", reading)["train"]
    are_arrays = isinstance(given, np.ndarray | Tensor) and isinstance(inputs, np.ndarray | Tensor)
    if are_arrays and masks.are_masks(as_array(inputs), as_array(given), reading):
        return masks.read_arrays(as_array(inputs), as_array(given), _INPUTS, reading)
    if is_pair:
        reading = _without_copies(inputs, given, reading) if is_frame(inputs) else reading
        return _with_labels(_read_inputs(inputs, reading), given, reading)
    return _read_inputs(data, reading) if _is_listing(data) else None


def _without_copies(frame: Any, given: Any, reading: Reading) -> Reading:
    """The labels are often still a column of the frame that they were taken from."""
    if reading.schema or reading.asked.input_column or np.shape(given) != (len(frame),):
        return reading
    width = frame.shape[1]
    sheet = Sheet(
        "the frame", frame.set_axis(range(width), axis=1).assign(y=np.asarray(given)), None
    )
    copies = [str(frame.columns[at]) for at in range(width) if pairs_with(sheet, at, width)]
    return reading.told(ignore=(*reading.asked.ignore, *copies))


def _is_listing(data: object) -> bool:
    return isinstance(data, list | _Inputs) or hasattr(data, "__array__")


def _with_labels(examples: Examples, given: object, reading: Reading) -> Examples:
    return named_arrays.with_labels(examples, given, _INPUTS, "'y' in the data", reading)


class _Inputs(Sequence[Any]):
    """A data set's inputs, fetched one at a time. It notes their labels on the way."""

    def __init__(self, items: Any) -> None:
        self.items = items
        self.labels: dict[int, object] = {}

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        item = self.items[index]
        if isinstance(item, Mapping):
            raise CapskitError("A Dataset should give inputs, or pairs of an input and a label.")
        if isinstance(item, tuple) and len(item) > 1:
            self.labels[index] = item[1]
        return item[0] if isinstance(item, tuple) else item


def _read_dataset(data: object, reading: Reading) -> Examples:
    if not isinstance(data, Sized | IterableDataset):
        raise CapskitError("A Dataset needs a length, or must be an IterableDataset.")
    inputs = _Inputs(list(data) if isinstance(data, IterableDataset) else data)
    examples = _read_inputs(inputs, reading)
    given = [label for _, label in sorted(inputs.labels.items())]
    examples = _with_labels(examples, given or None, reading)
    names = getattr(data, "classes", None)  # as torchvision's data sets have them
    if isinstance(names, list | tuple) and set(examples.classes) <= {*map(str, range(len(names)))}:
        return labels.renamed(examples, [str(names[int(index)]) for index in examples.classes])
    return examples


def _read_inputs(inputs: Any, reading: Reading) -> Examples:
    listed = isinstance(inputs, list | _Inputs)
    if not _is_listing(inputs) or (listed and not inputs):
        raise CapskitError("The inputs should be an array or a list, with an entry per example.")
    if is_frame(inputs):
        apart = dataclasses.replace(reading, faults=[])
        found = _read_frame(inputs, apart, has_labels=False)
        if apart.faults:
            problem = first_few(apart.faults, 3)
            raise CapskitError(f"{problem} Mend that, or put the labels in the frame itself.")
        return found["train"]
    first = inputs[0] if listed else None
    if isinstance(first, str | os.PathLike) and is_media_name(os.fspath(first)):
        names = [os.fspath(inputs[index]) for index in range(len(inputs))]
        return commonest_kind(names, reading).read(Tree(Path()), names, reading)
    if isinstance(first, Image.Image):
        return _decode(inputs, reading)
    return as_examples(as_array(inputs), _INPUTS, reading)


def _decode(inputs: Sequence[Image.Image], reading: Reading) -> Examples:
    lock = threading.Lock()  # a Dataset need not be safe for threads

    @contextlib.contextmanager
    def opener(index: int) -> Iterator[Picture]:
        with lock:
            image = inputs[index].copy()
        yield Picture(image)

    return image_files.decode_all(opener, len(inputs), reading)
