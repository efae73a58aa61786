"""What `predict` is given, as unlabelled examples a few at a time."""

import dataclasses
import itertools
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from capskit.core.errors import CapskitError, option
from capskit.data import text
from capskit.data.examples import Examples
from capskit.data.readers import folders, image_files
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables import sheets
from capskit.data.readers.tables.tables import Table
from capskit.data.readers.tree import Tree, is_tree, open_tree
from capskit.data.sources import read_data

Piece = tuple[list[str], Examples]  # with what to call each example


class _AsGiven(Tree):
    def shown(self, name: str) -> str:
        return name


def batches(
    inputs: Iterable[object], text: str | Iterable[str], reading: Reading, size: int
) -> Iterator[tuple[list[str], Tensor]]:
    """Names, and inputs for the model whose preprocessing is `reading.like`."""
    assert reading.like is not None
    if reading.like.kind == "points":
        raise CapskitError("No file format holds points. Call the model from capskit.load.")
    reading = dataclasses.replace(reading, labels="ignored").for_model(like := reading.like)
    for names, examples in pieces(
        inputs, [text] if isinstance(text, str) else [*text], reading, size
    ):
        reading.settle()
        if names:
            yield names, like.conform(examples, quiet=True).batch(slice(None)).x


def as_one_batch(inputs: Iterable[object], text: str | Iterable[str], reading: Reading) -> Tensor:
    """Sequences are padded to the longest. For a text model, an input may be a sentence."""
    given = [each for group in inputs for each in _members(group)]
    if reading.expected_kind == "text" and not text and all(map(_is_sentence, given)):
        given, text = [], list(map(str, given))
    rows = [row for _, x in batches(given, text, reading, 128) for row in x]
    padding = torch.nan if rows[0].is_floating_point() else 0
    return pad_sequence(rows, batch_first=True, padding_value=padding)


def _is_sentence(given: object) -> bool:
    """Unless it names a file or a folder, or looks like the mistyped name of one."""
    if (
        not isinstance(given, str)
        or os.path.isfile(given)
        or re.fullmatch(r"\S*[\w/]\.[a-z]{2,7}", given)
    ):
        return False
    return not os.path.isdir(given)


def pieces(
    inputs: Iterable[object], sentences: Sequence[str], reading: Reading, size: int
) -> Iterator[Piece]:
    """In order. An input is a path, a list of paths, or an array or Dataset of examples."""
    given = [each for group in inputs for each in _members(group)]
    if not given and not sentences:
        raise CapskitError(
            f"There is nothing to label. Give files or folders, or {option('text')}."
        )
    for each in given:
        if isinstance(each, str) and not os.path.exists(each):
            hint = (
                f" For a sentence, use {option('text')}." if reading.expected_kind == "text" else ""
            )
            raise CapskitError(f"There is no file or folder {each!r}.{hint}")
    # Loose pictures share batches.
    for loose, group in itertools.groupby(given, _is_loose_picture):
        if loose:
            yield from _pictures(_AsGiven(Path()), list(map(str, group)), reading, size)
        else:
            for each in group:
                yield from _pieces_of(each, reading, size)
    yield from _sentences(sentences, reading, size)


def _members(group: object) -> list[object]:
    if isinstance(group, str | os.PathLike):
        return [os.fspath(group)]
    listed = list(group) if isinstance(group, list | tuple | set | Iterator) else None
    if listed is not None and all(isinstance(each, str | os.PathLike) for each in listed):
        return list(map(os.fspath, listed))
    return [group if listed is None else listed]


def _is_loose_picture(given: object) -> bool:
    if not isinstance(given, str) or is_tree(Path(given)):
        return False
    return not (sheets.is_table_name(given) or given.lower().endswith((".npz", ".txt")))


def _pieces_of(given: object, reading: Reading, size: int) -> Iterator[Piece]:
    if isinstance(given, str) and is_tree(Path(given)):
        with open_tree(Path(given)) as tree:
            if not (names := list(filter(image_files.is_image_name, tree.names))):
                raise CapskitError(
                    f"{given} holds no image files ({', '.join(image_files.FORMATS)}). "
                    "Name tables one by one."
                )
            folders.warn_of_others(tree)
            yield from _pictures(tree, names, reading, size)
    elif isinstance(given, str) and not given.lower().endswith(".npz"):
        yield from Table(Tree(Path(given).parent), Path(given).name, reading).pieces(size)
    else:
        splits = read_data(given, reading)
        for split, examples in splits.items():
            prefix = f"{given}:" * isinstance(given, str) + f"{split}:" * (len(splits) > 1)
            for start in range(0, len(examples), size):
                some = examples.take(slice(start, start + size))
                assert some.rows is not None
                yield [f"{prefix}{row}" for row in some.rows.tolist()], some


def _pictures(tree: Tree, names: list[str], reading: Reading, size: int) -> Iterator[Piece]:
    for start in range(0, len(names), size):
        examples = image_files.read_files(tree, names[start : start + size], reading)
        assert examples.rows is not None
        yield [tree.shown(names[start + row]) for row in examples.rows.tolist()], examples


def _sentences(sentences: Sequence[str], reading: Reading, size: int) -> Iterator[Piece]:
    if sentences and reading.expected_kind != "text":
        raise CapskitError(
            f"This model takes {reading.expected_kind} data; leave out {option('text')}."
        )
    for start in range(0, len(sentences), size):
        some = list(sentences[start : start + size])
        if not all(each.strip() for each in some):
            raise CapskitError(f"A sentence in {option('text')} is empty.")
        yield some, text.as_examples(some, reading.most_words)
