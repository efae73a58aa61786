"""What lies around YOLO's label files: the names of the classes, and the images of each split."""

import logging
import os
import posixpath
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from capskit.core.errors import CapskitError, first_few
from capskit.data.readers import text_files
from capskit.data.readers.names import SPLIT_WORDS, endings, is_image_name, kinship
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.formats import explained
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_NAMES_FILE = re.compile(r"(.*/)?(classes\.txt|[^/]*\.names|_darknet\.labels)", re.IGNORECASE)
_KEY = re.compile(rb"(?m)(^|[\s{,\xbf\xfe\xff])[\"']?(names|nc)[\"']? *:")
_SPLITS = {word: split for split, words in SPLIT_WORDS.items() for word in words}
_NOTHING = ("", "null", "~", "None")


class Config(NamedTuple):
    """A data.yaml, or what stands in for one."""

    name: str  # in the tree
    classes: dict[str, str]  # by number
    entries: list[tuple[str, str]]  # a split, and a folder of its images or a list of them
    path: str = ""  # where the entries start
    keypoints: bool = False  # whether those follow each box


def is_config(tree: Tree, name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml")) and bool(_KEY.search(tree.peek(name, 2**16)))


def is_names_file(name: str) -> bool:
    return bool(_NAMES_FILE.fullmatch(name))


def read_config(tree: Tree, name: str, reading: Reading) -> Config:
    import yaml

    with explained(shown := tree.shown(name), "YAML"):
        # This loader keeps every value as text, so a class may be called "no" or "007".
        content = dict(yaml.load(text_files.read_text(tree, name, reading), yaml.BaseLoader))
    names = content.get("names", [])
    classes = {str(at): each for at, each in enumerate(names)} if isinstance(names, list) else names
    if not isinstance(classes, dict) or not all(isinstance(e, str) for e in classes.values()):
        raise CapskitError(f"In {shown}, `names` should list the names of the classes.")
    entries = [
        (split, entry) for word, split in _SPLITS.items() for entry in _paths(content.get(word))
    ]
    path = next(iter(_paths(content.get("path"))), "")
    return Config(name, classes, sorted(entries), path, "kpt_shape" in content)


def _paths(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    paths = [each for each in values if isinstance(each, str) and each not in _NOTHING]
    return [posixpath.normpath(each.replace("\\", "/")) for each in paths]


def read_names_file(tree: Tree, name: str, reading: Reading) -> Config:
    return Config(name, {str(at): line for at, line in enumerate(_lines(tree, name, reading))}, [])


def _lines(tree: Tree, name: str, reading: Reading) -> list[str]:
    lines = map(str.strip, text_files.read_text(tree, name, reading).split("\n"))
    return list(filter(None, lines))


def config_for(tree: Tree, folder: str, configs: list[Config]) -> Config:
    """That nearest to a folder of labels, since each may have a classes.txt of its own."""

    def closeness(config: Config) -> tuple[int, ...]:
        return *kinship(config.name, f"{folder}/"), -config.name.count("/")

    best = max(configs, key=closeness, default=Config("", {}, []))
    for other in configs:
        if closeness(other) == closeness(best) and other.classes != best.classes:
            raise CapskitError(
                f"In {tree.root}, {best.name} and {other.name} name different classes. Keep one, "
                "or give the right data.yaml as the data."
            )
    return best


def files_of(tree: Tree, config: Config, reading: Reading) -> list[str]:
    """All that lie where a data.yaml leads, which may be outside its folder."""
    folders, files = set(), set()

    def exists(name: str) -> bool:
        return (tree.root / name).exists()

    for _, entry in config.entries:
        if (name := _resolved(tree, entry, _starts(config), exists)) and tree.has(name):
            listed = _listed(tree, name, config, reading).values()
            folders |= {posixpath.dirname(image) for image in listed if image}
            files.add(name)
        elif name:
            folders.add(name)
    folders |= {re.sub(r"(?i)^(.*/|)images(/|$)", r"\1labels\2", each) for each in folders}
    for folder in filter(exists, folders):
        files |= {
            posixpath.normpath(f"{folder or '.'}/{n}") for n in Tree(tree.root / folder).names
        }
    return sorted(files)


def images_by_split(tree: Tree, config: Config, reading: Reading) -> list[tuple[str, str]]:
    """Pairs of a split and an image; none, if no entry of `config` leads anywhere."""
    images, found, lost = list(filter(is_image_name, tree.names)), [], {}
    folders = {str(above) for name in images for above in _folders_above(name)}
    for split, entry in config.entries:
        name = _resolved(tree, entry, _starts(config), lambda at: at in folders or tree.has(at))
        if name is None:
            lost[entry] = split
        elif name in folders:
            found += [(split, image) for image in images if name in _folders_above(image)]
        else:
            for line, image in _listed(tree, name, config, reading).items():
                if image:
                    found.append((split, image))
                else:
                    reading.faults.append(f"{tree.shown(name)}: there is no image {line[:200]!r}.")
    if found and "train" in lost.values():
        entries = first_few(entry for entry in lost if lost[entry] == "train")
        raise CapskitError(f"{tree.shown(config.name)} names {entries}, which has no images.")
    if found and lost:
        log.warning("%s names %s, which has no images.", tree.shown(config.name), first_few(lost))
    return found


def _folders_above(name: str) -> Iterator[str]:
    while name not in (".", "/"):
        yield (name := posixpath.dirname(name) or ".")


def _starts(config: Config) -> list[str]:
    folder = posixpath.dirname(config.name)
    return [posixpath.join(folder, os.path.expanduser(config.path)), folder]


def _listed(tree: Tree, name: str, config: Config, reading: Reading) -> dict[str, str | None]:
    """By line of the list `name`, its image."""
    starts = [posixpath.dirname(name), *_starts(config)]
    return {line: _resolved(tree, line, starts, tree.has) for line in _lines(tree, name, reading)}


def _resolved(
    tree: Tree, path: str, starts: list[str], exists: Callable[[str], bool]
) -> str | None:
    """Paths are often those of another computer, or start with a needless "..", but end rightly."""
    names = (
        Path(os.path.relpath(tree.root / start / ending, tree.root)).as_posix()
        for ending in endings(path)
        for start in starts
    )
    return next(filter(exists, names), None)
