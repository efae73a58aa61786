"""Data that a program hands over: arrays, tensors, lists and PyTorch's data sets."""

import contextlib
import dataclasses
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any

from PIL import Image
from torch.utils.data import Dataset, IterableDataset

from capskit.core.errors import CapskitError, first_few
from capskit.data.examples import Examples, Splits, unlabelled
from capskit.data.readers import image_files, named_arrays
from capskit.data.readers.arrays import as_array
from capskit.data.readers.file_kinds import commonest_kind
from capskit.data.readers.names import SPLIT_WORDS, is_media_name, split_of
from capskit.data.readers.pictures import Picture
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import formats
from capskit.data.readers.tables.tables import Table
from capskit.data.readers.tree import Tree

_SOURCE = "the data"


def read_object(data: object, reading: Reading) -> Splits | None:
    """Inputs, a pair of inputs and labels, or a Dataset; those by split; or arrays by name."""
    if is_frame(data):
        return _read_frame(data, reading)
    if not isinstance(data, Mapping):
        examples = _read_one(data, reading)
        return None if examples is None else {"train": examples}
    keys = list(map(str, data))
    if not (keys and all(any(key in words for words in SPLIT_WORDS.values()) for key in keys)):
        by_name = dict(zip(keys, data.values(), strict=True))
        return named_arrays.read(
            {key: as_array(each) for key, each in by_name.items()}, _SOURCE, reading
        )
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
    if reading.labels == "ignored" and not reading.table.width:  # the model knows no columns
        reading, has_labels = reading.told(input_column=reading.asked.input_column or "*"), False
    return Table(sheet, reading, Tree(Path()), "", has_labels).read()


def _read_one(data: object, reading: Reading) -> Examples | None:
    if isinstance(data, Examples):
        return data
    if is_frame(data):
        return next(iter(_read_frame(data, reading).values()), None)
    if isinstance(data, Dataset):
        return _named_classes(_read_dataset(data, reading), getattr(data, "classes", None))
    if isinstance(data, list) and data and all(isinstance(item, tuple) for item in data):
        return _read_dataset(data, reading)
    if isinstance(data, tuple) and len(data) == 2:
        return _read_pair(data[0], lambda: data[1], reading)
    return _read_pair(data, lambda: None, reading) if _is_listing(data) else None


def _is_listing(data: object) -> bool:
    return isinstance(data, list) or hasattr(data, "__array__")


class _Inputs(Sequence[Any]):
    """A data set's inputs, fetched one at a time. It notes their labels on the way."""

    def __init__(self, items: Any) -> None:
        self.items, self.labels = items, dict[int, object]()

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: Any) -> Any:
        item = self.items[index]
        if isinstance(item, Mapping):
            raise CapskitError("A Dataset should give inputs, or pairs of an input and a label.")
        if isinstance(item, tuple) and len(item) > 1:
            self.labels[index] = item[1]
        return item[0] if isinstance(item, tuple) else item


def _read_dataset(data: Dataset[Any] | list[Any], reading: Reading) -> Examples:
    if not isinstance(data, Sized | IterableDataset):
        raise CapskitError("A Dataset needs a length, or must be an IterableDataset.")
    inputs = _Inputs(list(data) if isinstance(data, IterableDataset) else data)
    return _read_pair(
        inputs, lambda: [each for _, each in sorted(inputs.labels.items())] or None, reading
    )


def _read_pair(inputs: Any, get_labels: Callable[[], Any], reading: Reading) -> Examples:
    listed = isinstance(inputs, list | _Inputs)
    if not (listed or _is_listing(inputs)) or (listed and not len(inputs)):
        raise CapskitError("The inputs should be an array or a list, with an entry per example.")
    first = inputs[0] if listed else None
    if is_frame(inputs):
        faults: list[str] = []
        found = _read_frame(inputs, dataclasses.replace(reading, faults=faults), has_labels=False)
        if faults:
            problem = first_few(faults, 3)
            raise CapskitError(f"{problem} Mend that, or put the labels in the frame itself.")
        examples = found["train"].take(slice(None))
    elif isinstance(first, str | os.PathLike) and is_media_name(os.fspath(first)):
        names = [os.fspath(inputs[index]) for index in range(len(inputs))]
        examples = commonest_kind(names, reading).read(Tree(Path()), names, reading)
    elif isinstance(first, Image.Image):
        examples = _decode(inputs, reading)
    else:
        arrays = {"x": as_array(inputs)}
        if (given := get_labels()) is not None:
            arrays["y"] = as_array(given)
        return named_arrays.read(
            arrays, _SOURCE, reading.told(input_column=None, label_column=None)
        )["train"]
    if (given := get_labels()) is None or reading.labels == "ignored":
        return examples
    assert examples.rows is not None
    everything = named_arrays.with_labels(
        unlabelled(examples.store), as_array(given), "x", "y", reading
    )
    return examples.labelled(
        everything.labels[examples.rows], everything.classes, everything.objective
    )


def _decode(inputs: Sequence[Image.Image], reading: Reading) -> Examples:
    lock = threading.Lock()  # a Dataset need not be safe for threads

    @contextlib.contextmanager
    def opener(index: int) -> Iterator[Picture]:
        with lock:
            image = inputs[index].copy()
        yield Picture(image)

    return image_files.decode_all(opener, len(inputs), reading)


def _named_classes(examples: Examples, names: object) -> Examples:
    """As torchvision's data sets name theirs."""
    if isinstance(names, list | tuple) and set(examples.classes) <= {*map(str, range(len(names)))}:
        classes = tuple(str(names[int(index)]) for index in examples.classes)
        return (
            dataclasses.replace(examples, classes=classes)
            if len({*classes}) == len(classes)
            else examples
        )
    return examples
