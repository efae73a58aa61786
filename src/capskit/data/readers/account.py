"""The account of the data: what each column, array and file is for, and what is left over."""

import collections
import fnmatch
import functools
import logging
import math
import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from capskit.core.errors import CapskitError, first_few, on_command_line, option
from capskit.data.readers.names import MASK, is_media_name, named_split, stem_of
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_HEADINGS = {
    "number": "Numbers",
    "channel": "Channels",
    "time": "Time, not an input",
    "category": "Categories",
    "group": "Identifier, whose groups are never split",
    "identifier": "Identifier, not used",
    "copy of the label": "Copy of the label, not used",
    "note": "Notes, not used",
}
_HARMLESS = re.compile(
    r"(?i)^(readme|licen[cs]e|copying|credits|(md5|sha\d*|check)sums?)|submission"
)
_BINARY_DATA = (".xlsx", ".xls", ".parquet", ".mat", ".npz")
_GLANCE, _MOST_GLANCES = 2**16, 20
_NAMING_SHARE = 0.5  # of the examples, or of the file's lines
_FOREIGN_FORMATS = {
    r"(?m)^([-\d.]+ ){8}[^\W\d]\S*( \d)?\s*$": "DOTA's oriented boxes",
    r"(?m)^[^\W\d]\S*( [-\d.]+){14}": "KITTI's labels",
    r'"shapes"\s*:': "LabelMe's JSON",
    r'"(rectangle|polygon)labels"': "Label Studio's JSON",
    r'"shape_attributes"': "the VGG Image Annotator's JSON",
    r'"coordinates"\s*:': "Create ML's JSON",
    r"<annotations>": "CVAT's XML",
}
HOW_TO_CONVERT = (
    "Export the annotations as COCO, Pascal VOC or YOLO, or convert them with a tool such as "
    "Datumaro or globox."
)


@dataclass
class Account:
    """Readers enter what they find here. Only the first data that is read names its columns."""

    columns: dict[str, str] = field(default_factory=dict)  # or arrays; the role of each
    files: dict[str, str] = field(default_factory=dict)  # the role of each kind of file
    matched: set[str] = field(default_factory=set)  # the user's patterns that have left out any

    def ignores(self, patterns: Sequence[str], names: Sequence[str]) -> bool:
        """Whether any pattern, or any in a list of them, matches one of the names."""
        exact, wild = _sorted_patterns(tuple(patterns))
        found = {exact[name.casefold()] for name in names if name.casefold() in exact}
        found |= {pattern for pattern in wild if matching(pattern, names)}
        self.matched |= found
        return bool(found)

    def require_matched(self, patterns: Sequence[str]) -> None:
        """A mistyped pattern would leave in what was meant to be left out."""
        parts = [part for each in patterns if each not in self.matched for part in _members(each)]
        if idle := next((part for part in parts if part not in self.matched), None):
            raise CapskitError(f"{option('ignore', idle)} matches no column, array or file.")

    def announce(self, are_features: bool) -> None:
        """In Python too, where messages of a lower level than warnings are not shown."""
        level = logging.INFO if on_command_line() else logging.WARNING
        for role in dict.fromkeys(self.columns.values()):
            names = [repr(name) for name, each in self.columns.items() if each == role]
            if role == "number" and not are_features:  # but steps or pixels
                names = [f"{names[0]} to {names[-1]} ({len(names):,})"]
            log.log(level, "%s: %s", _HEADINGS.get(role, role.capitalize()), ", ".join(names))

    def enter_files(self, names: Iterable[str], role: str) -> None:
        for suffix, found in _by_suffix(names).items():
            several = f"{len(found):,} {suffix} files ({found[0]}, ...)"
            self.files[several if len(found) > 1 else found[0]] = role

    def settle_files(self, tree: Tree) -> None:
        self.enter_files(sorted(tree.used), "read")
        self.enter_files(others := tree.unused(), "not read")
        if others:
            log.warning("Not read from %s (%d): %s.", tree.root, len(others), first_few(others, 6))

    def settle_arrays(
        self,
        unread: Mapping[str, tuple[int, ...]],
        inputs: tuple[int, ...],
        count: int,
        source: str,
    ) -> None:
        """`unread` has the shapes of the arrays that were not used, beside `count` `inputs`."""
        for name, shape in unread.items():
            is_alike = len(shape) > 1 and shape[1:] == inputs[1:]
            if math.prod(shape) < 2 or not (count in shape or is_alike or named_split(name)):
                continue
            raise CapskitError(
                f"The array {name!r} in {source} seems to hold or describe examples, and would not "
                f"be used. Give it as {option('group_column')} or {option('label_column')}, call "
                f"it x_test or the like, or leave it out with {option('ignore', name)}."
            )


def require_harmless_leftovers(tree: Tree, excused: Sequence[str], account: Account) -> None:
    """No file that was not read may describe the examples, unless its suffix is `excused`."""
    examples = list(filter(is_media_name, tree.used))
    stems = {_stems(name)[0] for name in examples}
    plain = set(map(stem_of, examples))  # a word or a small number turns up in any prose
    words = {it for it in plain if len(it) > 2 and not it.isalpha()}
    words |= set(map(posixpath.basename, examples))
    keys = {name for name, role in account.columns.items() if role in ("identifier", "group")}
    others = [name for name in tree.unused() if not _HARMLESS.search(posixpath.basename(name))]
    for suffix, names in _by_suffix(others).items():
        if suffix in excused:
            continue
        if examples and suffix in _BINARY_DATA:
            raise _unread(tree, names[:1], "may describe the examples")
        sharing = [name for name in names if stems.intersection(_stems(name))]
        if 2 * len(sharing) > len(names):
            raise _unread(tree, sharing, "shares its name with an example")
        for name in names[:: len(names) // _MOST_GLANCES + 1]:
            start = "" if is_media_name(name) else tree.peek(name, _GLANCE).decode(errors="replace")
            is_table = suffix in (".csv", ".tsv")
            shares_a_key = is_table and keys & set(re.split(r'[,;\t"\r]', start.split("\n")[0]))
            if shares_a_key or _lists(start, words | (plain if is_table else set()), len(examples)):
                raise _unread(tree, [name], "names the examples")


def foreign_format(start: bytes) -> str:
    """The name of a format of annotations that is not read, if a file starts like one."""
    text = start.decode(errors="replace")
    return next((name for sign, name in _FOREIGN_FORMATS.items() if re.search(sign, text)), "")


def matching(pattern: str, names: Sequence[str]) -> list[int]:
    """The places of the names that a pattern with `*` matches, in any case."""
    pattern = pattern.casefold().replace("[", "[[]")
    return [at for at, name in enumerate(names) if fnmatch.fnmatchcase(name.casefold(), pattern)]


@functools.lru_cache(maxsize=4)
def _sorted_patterns(patterns: tuple[str, ...]) -> tuple[dict[str, str], list[str]]:
    """All of them by their lower case, and those that have wildcards."""
    parts = [part for each in patterns for part in (each, *_members(each))]
    return {part.casefold(): part for part in parts}, [it for it in parts if set(it) & set("*?")]


def _members(listed: str) -> Iterable[str]:
    return filter(None, (part.strip().rstrip("/") for part in listed.split(",")))


def _by_suffix(names: Iterable[str]) -> dict[str, list[str]]:
    found = collections.defaultdict(list)
    for name in names:
        found[posixpath.splitext(name)[1].lower()].append(name)
    return found


def _stems(name: str) -> list[tuple[str, str | None]]:
    """With the split, as each may number its files anew. The second is for a.jpg.json."""
    split = named_split(posixpath.dirname(name))
    mask = MASK.fullmatch(posixpath.basename(name))
    return [(stem_of(name), split), (mask[1] if mask else stem_of(stem_of(name)), split)]


def _lists(text: str, words: set[str], examples: int) -> bool:
    pieces = {*re.split(r"[\s,;|\"'<>/\\]+", text), *re.split(r"[\r\n\t,;|\"<>/\\]+", text)}
    enough = _NAMING_SHARE * min(examples, max(text.count("\n"), len(text) // 1000))
    return len(words & pieces) >= max(3, enough)


def _unread(tree: Tree, names: list[str], reason: str) -> CapskitError:
    suffix = posixpath.splitext(names[0])[1]
    folders = {posixpath.dirname(name) for name in names}
    pattern = f"{folders.pop()}/*{suffix}".lstrip("/") if len(folders) == 1 else f"*{suffix}"
    if mask := MASK.fullmatch(names[0]):
        pattern = f"*{mask[2]}*"
    advice = f"If it is a table of their labels, name that column with {option('label_column')}."
    if known := foreign_format(tree.peek(names[0], _GLANCE)):
        advice = f"It looks like {known}, which capskit does not read. {HOW_TO_CONVERT}"
    elif mask:
        advice = f"To learn these masks, give {option('task', 'segmentation')}."
    elif len(names) > 1:
        advice = f"So do {first_few(names[1:], 3)}."
    return CapskitError(
        f"{tree.shown(names[0])} {reason}, but would not be read. {advice} To go on without, give "
        f"{option('ignore', pattern if len(names) > 1 else names[0])}."
    )
