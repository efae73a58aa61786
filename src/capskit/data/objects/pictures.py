"""What `detect` is given, as one picture at a time at its full size."""

import dataclasses
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from capskit.core.errors import CapskitError
from capskit.data import streams
from capskit.data.readers import image_files
from capskit.data.readers.file_kinds import IMAGES
from capskit.data.readers.names import is_unread_photo
from capskit.data.readers.pictures import Picture
from capskit.data.readers.reading import Reading
from capskit.data.readers.text_files import format_of
from capskit.data.readers.tree import Tree, is_tree, open_tree

_ARRAY_FORMATS = (".npy", ".npz")
_CHANNELS = (1, 3, 4)


def whole_pictures(inputs: Iterable[object], reading: Reading) -> Iterator[tuple[str, Tensor]]:
    """Names, and `(channels, H, W)` as `read_whole` gives it, in order."""
    given = [each for group in inputs for each in streams.members(group)]
    if not given:
        raise CapskitError("There is nothing to search. Give images, or folders of them.")
    for each in given:
        if isinstance(each, str) and not os.path.exists(each):
            raise CapskitError(f"There is no file or folder {each!r}.")
    reading = dataclasses.replace(reading, labels="ignored")
    for each in given:
        if not isinstance(each, str) or format_of(each) in _ARRAY_FORMATS:
            yield from _arrays(each, reading)
        elif not is_tree(Path(each)):
            yield from _files(streams.AsGiven(Path()), [each], reading)
        else:
            with open_tree(Path(each)) as tree:
                if not (names := list(filter(IMAGES.has, tree.names))):
                    raise CapskitError(f"There are no images in {each}.")
                yield from _files(tree, names, reading)
                if any(map(is_unread_photo, tree.names)):
                    reading.account.settle_files(tree)


def _files(tree: Tree, names: list[str], reading: Reading) -> Iterator[tuple[str, Tensor]]:
    for name in names:
        try:
            yield tree.shown(name), image_files.read_whole(tree, name, reading)
        except CapskitError as error:
            reading.faults.append(str(error))
            reading.settle()


def _arrays(given: object, reading: Reading) -> Iterator[tuple[str, Tensor]]:
    """The members of a list are single images, and may differ in size."""
    listed = isinstance(given, list)
    for number, each in enumerate(given if isinstance(given, list) else [given]):
        if isinstance(each, Image.Image):  # a reader would resize it
            yield str(number), image_files.whole_of(Picture(each), reading)
            continue
        if hasattr(each, "shape") and (listed or _is_one_image(each, reading)):
            each = _as_batch(each)
        for [name], example in streams.pieces([each], [], reading, 1):
            if example.kind != "image" or example.file_sizes is not None:
                raise CapskitError("To find objects, give image files, or arrays of images.")
            yield str(number) if listed else name, example.inputs[0]


def _as_batch(image: Any) -> Any:
    return image[None] if image.ndim < 4 else image


def _is_one_image(array: Any, reading: Reading) -> bool:
    """As opposed to a batch of them."""
    shape = tuple(array.shape)
    if len(shape) != 3 or shape[2] in _CHANNELS:
        return len(shape) <= 3
    if shape[0] == 3 and reading.like and reading.like.channels != 3:
        raise CapskitError(
            f"An array of {shape} may be one colour image or three grey ones. Give a list of them."
        )
    return shape[0] == 3
