"""Files of text: their bytes, their encoding, and documents that are a file each."""

import codecs
import dataclasses
import logging
import posixpath
import re
from collections.abc import Sequence

import torch

from capskit.core.errors import CapskitError, option
from capskit.data import limits, text
from capskit.data.examples import Examples
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import DAMAGE, Tree, unpacked

log = logging.getLogger(__name__)

_PIECE, _COPIES_WHILE_PARSING = 2**16, 6


def format_of(name: str) -> str:
    """The suffix in lower case, apart from any for compression: ".csv" for "a.CSV.gz"."""
    stem, suffix = posixpath.splitext(name.lower())
    return posixpath.splitext(stem)[1] if suffix in (".gz", ".bz2", ".xz") else suffix


def is_text_name(name: str) -> bool:
    return format_of(name) == ".txt"


def read_bytes(tree: Tree, name: str) -> bytearray:
    """A piece at a time, so that a small archive cannot fill the memory."""
    content, line = bytearray(), 0
    try:
        with tree.open(name) as packed, unpacked(packed) as file:
            while piece := file.read(_PIECE):
                content += piece
                line = 0 if b"\n" in piece or b"\r" in piece else line + len(piece)
                if line > limits.LINE_BYTES:
                    raise ValueError(f"it has a line of over {limits.LINE_BYTES >> 20} MB")
                if len(content) % limits.LINE_BYTES == 0:
                    needed = _COPIES_WHILE_PARSING * len(content)
                    limits.require_memory("it", needed, "Split it, or save arrays as .npz")
    except DAMAGE as error:
        raise CapskitError(f"Cannot read {tree.shown(name)}: {error}.") from error
    return content


def _guess(content: bytearray) -> str:
    import chardet

    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(content, max_bytes=len(content) + 1, encoding_era=era)["encoding"]
    return codecs.lookup(found or "utf-8").name


def _is_unicode(encoding: str) -> bool:
    return encoding.lower().startswith(("ascii", "utf"))


def decode(content: bytearray, shown: str, reading: Reading) -> tuple[str, str]:
    """The text, with every line ending as "\\n"; and its encoding, unless that is Unicode."""
    encoding = reading.asked.encoding or _guess(content)
    is_guess = not (reading.asked.encoding or _is_unicode(encoding))
    if is_guess and reading.schema and reading.schema.encoding:
        encoding, is_guess = reading.schema.encoding, False
    problem = f"{shown} is not {encoding} text. Give its {option('encoding')}, or save it as UTF-8."
    try:
        decoded = content.decode(encoding).removeprefix("\ufeff")
    except UnicodeError as error:
        raise CapskitError(problem) from error
    if "\0" in decoded:
        raise CapskitError(problem)
    if is_guess and (word := re.search(r"\w{0,20}[^\0-\x7f]\w{0,20}", decoded)):
        guess = f"its encoding was guessed as {encoding}, which gives {word[0]!r}"
        log.warning("%s is not Unicode: %s. If wrong, give %s.", shown, guess, option("encoding"))
    decoded = decoded.replace("\r\n", "\n").replace("\r", "\n") if "\r" in decoded else decoded
    return decoded, "" if _is_unicode(encoding) else encoding


def read_text(tree: Tree, name: str, reading: Reading) -> str:
    return decode(read_bytes(tree, name), tree.shown(name), reading)[0]


def read_lines(tree: Tree, name: str, reading: Reading) -> list[str]:
    """Those that are not blank, without surrounding spaces."""
    return list(filter(None, map(str.strip, read_text(tree, name, reading).split("\n"))))


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Examples:
    """An unlabelled example for each file. Its `rows` are the indices of the readable ones."""
    contents, texts, encoding = {}, [""] * len(names), reading.asked.encoding or ""
    for index, name in enumerate(names):
        with reading.noting_faults(tree.shown(name)):
            contents[index] = read_bytes(tree, name)
    if not (reading.schema or encoding):  # the files share one guess, as a short one says little
        foreign = (each for each in contents.values() if not _is_unicode(_guess(each)))
        encoding = decode(bytearray(b"\n").join(foreign), f"Text in {tree.root}", reading)[1]
    settled = dataclasses.replace(reading, schema=reading.decided(encoding=encoding))
    for index, content in contents.items():
        with reading.noting_faults(shown := tree.shown(names[index])):
            texts[index] = decode(content, shown, settled)[0].strip()
            if not texts[index]:
                raise CapskitError(f"{shown} is empty.")
    examples = text.as_examples(texts, reading.most_words, reading.text_schema)
    schema = reading.decided(tokens=examples.schema.tokens, encoding=encoding)
    readable = torch.tensor([index for index, each in enumerate(texts) if each]).long()
    return dataclasses.replace(examples, schema=schema).take(readable)
