"""What `predict` is given, as unlabelled examples a few at a time."""

import dataclasses
import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from capskit.core.errors import CapskitError, option
from capskit.data import text
from capskit.data.examples import Examples
from capskit.data.readers import data_files, in_memory
from capskit.data.readers.file_kinds import DOCUMENTS, commonest_kind
from capskit.data.readers.reading import Reading
from capskit.data.readers.text_files import format_of
from capskit.data.readers.tree import Tree, is_tree, open_tree
from capskit.data.sources import read_data

Piece = tuple[list[str], Examples]  # with what to call each example


class AsGiven(Tree):
    def shown(self, name: str) -> str:
        return name


def unlabelled_pieces(
    inputs: Iterable[object], text: str | Iterable[str], reading: Reading, size: int
) -> Iterator[Piece]:
    """The readable examples. Any labels that come with them are ignored."""
    reading = dataclasses.replace(reading, labels="ignored")
    sentences = [text] if isinstance(text, str) else list(text)
    for names, examples in pieces(inputs, sentences, reading, size):
        reading.settle()
        if names and reading.asked.keep_column and not examples.kept_cells:
            raise CapskitError(
                f"{names[0]} is not from a table; leave out {option('keep_column')}."
            )
        if names:
            yield names, examples


def pieces(
    inputs: Iterable[object], sentences: Sequence[str], reading: Reading, size: int
) -> Iterator[Piece]:
    """In order. An input is a path, a list of paths, or an array or Dataset of examples."""
    given = [each for group in inputs for each in members(group)]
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
    # Loose files share batches.
    for loose, group in itertools.groupby(given, is_one_example):
        if loose:
            yield from _files(AsGiven(Path()), list(map(str, group)), reading, size)
        else:
            for each in group:
                yield from _pieces_of(each, reading, size)
    yield from _sentences(sentences, reading, size)


def members(group: object) -> list[object]:
    if isinstance(group, str | os.PathLike):
        return [os.fspath(group)]
    listed = list(group) if isinstance(group, list | tuple | set | Iterator) else None
    if listed is not None and all(isinstance(each, str | os.PathLike) for each in listed):
        return list(map(os.fspath, listed))
    return [group if listed is None else listed]


def is_one_example(given: object) -> bool:
    """A file of no known format is tried as an image."""
    if not isinstance(given, str) or is_tree(Path(given)):
        return False
    return format_of(given) not in data_files.READERS


def _pieces_of(given: object, reading: Reading, size: int) -> Iterator[Piece]:
    if isinstance(given, str) and is_tree(Path(given)):
        with open_tree(Path(given)) as tree:
            kind = commonest_kind(reading.files_in(tree).names, reading)
            describes = kind is DOCUMENTS and (
                reading.expected_kind != "text"
                or (reading.table.width and data_files.among(tree.names))
            )
            describes = describes or bool(reading.asked.keep_column)
            if not describes and (names := list(filter(kind.has, tree.names))):
                yield from _files(tree, names, reading, size)
                reading.account.settle_files(tree)
                return
    splits = read_data(given, reading)
    for split, examples in splits.items():
        parts = [given] if isinstance(given, str) else []
        parts += [split] if len(splits) > 1 else []
        for start in range(0, len(examples), size):
            some = examples.take(slice(start, start + size))
            assert some.rows is not None
            numbered = [":".join([*parts, str(row)]) for row in some.rows.tolist()]
            from_frame = in_memory.is_frame(given) and some.kind != "text"
            from_frame = from_frame and not reading.cuts_windows
            yield numbered if some.names is None or from_frame else some.names.tolist(), some


def _files(tree: Tree, names: list[str], reading: Reading, size: int) -> Iterator[Piece]:
    for start in range(0, len(names), size):
        some = names[start : start + size]
        examples = commonest_kind(some, reading).read(tree, some, reading)
        assert examples.rows is not None
        yield [tree.shown(some[row]) for row in examples.rows.tolist()], examples


def _sentences(sentences: Sequence[str], reading: Reading, size: int) -> Iterator[Piece]:
    if sentences and reading.expected_kind != "text":
        raise CapskitError(
            f"This model takes {reading.expected_kind} data; leave out {option('text')}."
        )
    for start in range(0, len(sentences), size):
        some = list(sentences[start : start + size])
        if not all(each.strip() for each in some):
            raise CapskitError(f"A sentence in {option('text')} is empty.")
        yield some, text.as_examples(some, reading.most_words, reading.text_schema)
