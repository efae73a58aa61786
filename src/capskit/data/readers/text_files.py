"""Files of text: their bytes, their encoding, and documents that are a file each."""

import bz2
import codecs
import contextlib
import dataclasses
import gzip
import logging
import lzma
import posixpath
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import torch

from capskit.core.errors import CapskitError, option
from capskit.data import limits, text
from capskit.data.examples import Examples
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import DAMAGE, Tree

log = logging.getLogger(__name__)

_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_PIECE, _COPIES_WHILE_PARSING = 2**16, 6
_WITHOUT_NUMBERS = bytes.maketrans(b"0123456789.", b" " * 11)


def format_of(name: str) -> str:
    """The suffix in lower case, apart from any for compression: ".csv" for "a.CSV.gz"."""
    stem, suffix = posixpath.splitext(name.lower())
    return posixpath.splitext(stem)[1] if suffix in _UNPACKERS else suffix


def is_text_name(name: str) -> bool:
    return format_of(name) == ".txt"


def read_bytes(tree: Tree, name: str) -> bytearray:
    """A piece at a time, so that a small archive cannot fill the memory."""
    unpack = _UNPACKERS.get(posixpath.splitext(name.lower())[1], lambda file: file)
    content, line, shown = bytearray(), 0, tree.shown(name)
    try:
        with tree.open(name) as packed, unpack(packed) as file:
            while piece := file.read(_PIECE):
                content += piece
                line = 0 if b"\n" in piece or b"\r" in piece else line + len(piece)
                if line > limits.LINE_BYTES:
                    raise ValueError(f"it has a line of over {limits.LINE_BYTES >> 20} MB")
                if len(content) % limits.LINE_BYTES == 0:
                    needed = _COPIES_WHILE_PARSING * len(content)
                    limits.require_memory("it", needed, "Split it, or save arrays as .npz")
    except DAMAGE as error:
        raise CapskitError(f"Cannot read {shown}: {error}.") from error
    return content


def encoding_of(content: bytearray, reading: Reading) -> tuple[str, bool]:
    """The encoding, and whether it is a guess."""
    import chardet

    if reading.asked.encoding:
        return reading.asked.encoding, False
    # The start of plain ASCII says all there is to know. Numbers would drown the few words.
    letters = (content[:1000] if content.isascii() else content).translate(_WITHOUT_NUMBERS)
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(letters, max_bytes=len(letters) + 1, encoding_era=era)["encoding"]
    if (name := codecs.lookup(found or "utf-8").name).startswith(("ascii", "utf")):
        return name, False
    if reading.schema and reading.schema.encoding:
        return reading.schema.encoding, False
    return name, True


def decode(content: bytearray, encoding: str, shown: str) -> str:
    """With every line ending as "\\n"."""
    problem = f"{shown} is not {encoding} text. Give its {option('encoding')}, or save it as UTF-8."
    try:
        decoded = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise CapskitError(problem) from error
    if "\0" in decoded:
        raise CapskitError(problem)
    return decoded.replace("\r\n", "\n").replace("\r", "\n") if "\r" in decoded else decoded


def warn_of_guess(shown: object, encoding: str, candidates: Iterable[str]) -> None:
    """Shows the first of `candidates` that depends on the guess."""
    example = next((each for each in candidates if not each.isascii()), "")
    start = next((at for at, letter in enumerate(example) if not letter.isascii()), 0)
    log.warning(
        "%s is not Unicode, and its encoding was guessed as %s, which gives %r. If that is wrong, "
        "give %s.",
        *(shown, encoding, example[max(0, start - 30) : start + 30], option("encoding")),
    )


def read_text(tree: Tree, name: str, reading: Reading) -> str:
    content = read_bytes(tree, name)
    encoding, guessed = encoding_of(content, reading)
    decoded = decode(content, encoding, tree.shown(name))
    if guessed:
        warn_of_guess(tree.shown(name), encoding, [decoded])
    return decoded


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Examples:
    """An unlabelled example for each file. Its `rows` are the indices of the readable ones."""
    documents, foreign = dict[int, str](), dict[int, bytearray]()
    for index, name in enumerate(names):
        with _noting_faults(reading):
            content = read_bytes(tree, name)
            encoding, guessed = encoding_of(content, reading)
            if guessed and reading.schema is None:
                foreign[index] = content
                continue
            documents[index] = decode(content, encoding, tree.shown(name)).strip()
            if guessed:
                warn_of_guess(tree.shown(name), encoding, [documents[index]])
    # The training files that are not Unicode share one guess, as a short file says little.
    encoding = encoding_of(bytearray(b"\n").join(foreign.values()), reading)[0] if foreign else ""
    for index, content in foreign.items():
        with _noting_faults(reading):
            documents[index] = decode(content, encoding, tree.shown(names[index])).strip()
    if foreign:
        shown = tree.shown(names[min(foreign)])
        shown += f", like {len(foreign) - 1:,} more," * (len(foreign) > 1)
        warn_of_guess(shown, encoding, (documents.get(index, "") for index in foreign))
    reading.faults.extend(
        f"{tree.shown(names[index])} is empty." for index, each in documents.items() if not each
    )
    texts = [documents.get(index, "") for index in range(len(names))]
    readable = [index for index, each in enumerate(texts) if each]
    examples = text.as_examples(texts, reading.most_words, reading.text_schema)
    schema = reading.decided(
        tokens=examples.schema.tokens, encoding=reading.asked.encoding or encoding
    )
    return dataclasses.replace(examples, schema=schema).take(torch.tensor(readable).long())


@contextlib.contextmanager
def _noting_faults(reading: Reading) -> Iterator[None]:
    try:
        yield
    except CapskitError as error:
        reading.faults.append(str(error))
