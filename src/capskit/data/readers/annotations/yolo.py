"""YOLO: a text file for each image, whose coordinates are shares of its width and height."""

import itertools
import logging
import os
import posixpath
import re
from pathlib import Path
from typing import Any, NamedTuple

from capskit.core.errors import CapskitError, first_few
from capskit.data.readers import text_files
from capskit.data.readers.account import foreign_format
from capskit.data.readers.annotations.marks import MAX_SHARE, Annotations, Mark, MarkedImage, number
from capskit.data.readers.file_index import FileIndex, nearest, only
from capskit.data.readers.file_kinds import Finder
from capskit.data.readers.names import SPLIT_WORDS, endings, is_among_images, is_image_name, stem_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.formats import explained
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_LINE = re.compile(rb"(?m)^[\s\xef\xbb\xbf\xfe\xff]{0,9}\d[\d.e+]*([ \t]+[-+]?[\d.][-+\d.,eE]*){4}")
_NAMES_FILE = re.compile(r"(.*/)?(classes\.txt|[^/]*\.names|_darknet\.labels)", re.IGNORECASE)
_KEY = re.compile(rb"(?m)(^|[\s{,\xbf\xfe\xff])[\"']?(names|nc)[\"']? *:")
_SPLITS = {word: split for split, words in SPLIT_WORDS.items() for word in sorted(words)}

Listed = list[tuple[str | None, str]]  # pairs of a split and a path


class Config(NamedTuple):
    """A data.yaml, or what stands in for one."""

    name: str  # in the tree
    classes: dict[str, str]  # by number
    entries: Listed  # folders of images, or lists of them
    path: str = ""  # where the entries start
    keypoints: bool = False  # whether those follow each box


def is_config(tree: Tree, name: str) -> bool:
    return name.lower().endswith((".yaml", ".yml")) and bool(_KEY.search(tree.peek(name, 2**16)))


def read_tree(tree: Tree, reading: Reading) -> Annotations | None:
    stems = set(map(stem_of, filter(is_image_name, tree.names)))
    starts = (tree.peek(name) for name in tree.ending_in(".txt") if stem_of(name) in stems)
    if not any(_LINE.search(start) and not foreign_format(start) for start in starts):
        return None
    configs = [_read_config(tree, name, reading) for name in tree.names if is_config(tree, name)]
    for name in filter(_NAMES_FILE.fullmatch, tree.names):
        configs.append(Config(name, _numbered(text_files.read_lines(tree, name, reading)), []))
    listed = [pair for each in configs for pair in _listed_images(tree, each, reading)]
    return _read(tree, configs, listed, reading)


def read_file(tree: Tree, name: str, reading: Reading) -> Annotations | None:
    """From a data.yaml by itself. `tree` gets the names of the files that it leads to."""
    config = _read_config(tree, name, reading)
    if listed := _listed_images(tree, config, reading):
        folders = {posixpath.dirname(image) for _, image in listed}
        folders |= {re.sub(r"(?i)^(.*/|)images(/|$)", r"\1labels\2", each) for each in folders}
        tree.names = sorted({file for folder in folders for file in tree.below(folder)})
    return _read(tree, [config], listed, reading)


def _read_config(tree: Tree, name: str, reading: Reading) -> Config:
    import yaml

    with explained(shown := tree.shown(name), "YAML"):
        # This loader keeps every value as text, so a class may be called "no" or "007".
        content = dict(yaml.load(text_files.read_text(tree, name, reading), yaml.BaseLoader))
    names = content.get("names", [])
    classes = _numbered(names) if isinstance(names, list) else names
    if not isinstance(classes, dict) or not all(isinstance(e, str) for e in classes.values()):
        raise CapskitError(f"In {shown}, `names` should list the names of the classes.")
    entries: Listed = [(_SPLITS[key], path) for key in _SPLITS for path in _paths(content.get(key))]
    start = next(iter(_paths(content.get("path"))), "")
    return Config(name, classes, entries, os.path.expanduser(start), "kpt_shape" in content)


def _numbered(names: list[str]) -> dict[str, str]:
    return {str(at): name for at, name in enumerate(names)}


def _paths(value: Any) -> list[str]:
    values = value if isinstance(value, list) else [value]
    paths = [it for it in values if isinstance(it, str) and it not in ("", "null", "~", "None")]
    return [posixpath.normpath(each.replace("\\", "/")) for each in paths]


def _listed_images(tree: Tree, config: Config, reading: Reading) -> Listed:
    """In a folder that was given, a data.yaml that leads nowhere still names the classes."""
    found = {pair: _images_at(tree, config, pair[1], reading) for pair in config.entries}
    if tree.is_given and not any(found.values()):
        return []
    for split, entry in (pair for pair, images in found.items() if not images):
        problem = f"{tree.shown(config.name)} names {entry}, which has no images."
        if split == "train" or not any(found.values()):
            raise CapskitError(problem)
        log.warning("%s", problem)
    return [(split, image) for (split, _), images in found.items() for image in images]


def _images_at(tree: Tree, config: Config, entry: str, reading: Reading) -> list[str]:
    """Paths are often those of another computer, or start with a needless "..", but end rightly."""
    folder = tree.root / posixpath.dirname(config.name)
    for ending, start in itertools.product(endings(entry), [folder / config.path, folder]):
        place = Path(os.path.relpath(start / ending, tree.root)).as_posix()
        images = list(filter(is_image_name, tree.below(place)))
        if tree.has(place):
            finder = Finder(tree, place)
            for line in text_files.read_lines(tree, place, reading):
                with reading.noting_faults(tree.shown(place)):
                    images.append(finder.image(line))
        if images:
            return images
    return []


def _config_for(tree: Tree, folder: str, configs: list[Config]) -> Config:
    """That nearest to a folder of labels, since each may have a classes.txt of its own."""
    names = nearest([each.name for each in configs], f"{folder}/".lstrip("/"))
    near = [each for each in configs if each.name in names] or [Config("", {}, [])]
    if any(each.classes != near[0].classes for each in near):
        raise CapskitError(
            f"In {tree.root}, {first_few(names)} name different classes. Keep one, or give the "
            "right data.yaml as the data."
        )
    return near[0]


def _read(tree: Tree, configs: list[Config], listed: Listed, reading: Reading) -> Annotations:
    label_files = _label_files(tree, reading)
    folders = {posixpath.dirname(name) for names in label_files.values() for name in names}
    config_of = {folder: _config_for(tree, folder, configs) for folder in folders}
    images = []
    for split, image in listed or [(None, each) for each in _scenes(tree, label_files)]:
        if image not in label_files:
            images.append(MarkedImage(image, tree.shown(image), [], split))
        for name in label_files.get(image, ()):
            with reading.noting_faults(tree.shown(name)):
                marks = _marks(tree, name, config_of[posixpath.dirname(name)], reading)
                images.append(MarkedImage(image, tree.shown(name), marks, split))
    if bare := [each.name for each in images if each.name not in label_files]:
        log.info("Without label files, so with no objects (%d): %s.", len(bare), first_few(bare, 3))
    return Annotations("YOLO", images, relative=True)


def _label_files(tree: Tree, reading: Reading) -> dict[str, list[str]]:
    """By image. A text file that has no image is a label file if it looks like one."""
    index = FileIndex(filter(is_image_name, tree.names))
    found: dict[str, list[str]] = {}
    for name in tree.ending_in(".txt"):
        if index.has(stem := stem_of(name)) or _LINE.match(tree.peek(name)):
            images = index.closest(stem, name)
            for image in images:  # of a.jpg and a.png, neither may pass for an empty scene
                found.setdefault(image, [])
            with reading.noting_faults(tree.shown(name)):
                found[only(images, stem)].append(name)
    return found


def _scenes(tree: Tree, label_files: dict[str, list[str]]) -> list[str]:
    """An image without a label file is an empty scene, unless it lies apart, as a preview does."""
    folders = set(map(posixpath.dirname, label_files))
    images = filter(is_image_name, tree.names)
    return [it for it in images if posixpath.dirname(it) in folders or is_among_images(it)]


def _marks(tree: Tree, name: str, config: Config, reading: Reading) -> list[Mark]:
    """A repeated line counts once, as in Ultralytics."""
    text = re.sub("#.*", "", text_files.read_text(tree, name, reading))
    lines = map(str.split, text.split("\n"))
    marks = [_mark(words, line, config) for line, words in enumerate(lines, 1) if words]
    return list(dict.fromkeys(marks))


def _mark(words: list[str], line: int, config: Config) -> Mark:
    index, *values = (number(word, f"a value in line {line}") for word in words)
    if index % 1 or index < 0:
        raise CapskitError(f"line {line} starts with {words[0]}, which is no class number")
    label = str(int(index))
    if config.classes and label not in config.classes:
        raise CapskitError(f"line {line} has the class {label}, which {config.name} does not name")
    values = values[:4] if config.keypoints else values
    if len(values) % 2 and 0 <= values[-1] <= 1:  # a model's confidence
        values.pop()
    is_tracked = len(values) == 6 and words[-1].isdigit() and "." in words[-2]
    if len(values) < 4 or len(values) % 2 or is_tracked or max(values) > MAX_SHARE:
        raise CapskitError(
            f"line {line} is no box or polygon, whose coordinates are shares of the image, from 0 "
            f"to 1: {' '.join(words)[:80]!r}. Remove any angle or track's number; for keypoints, "
            "add kpt_shape to the data.yaml"
        )
    label = config.classes.get(label) or label
    return Mark(label, *values) if len(values) == 4 else Mark.around(label, values)
