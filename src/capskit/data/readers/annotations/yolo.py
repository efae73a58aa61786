"""YOLO: a text file for each image, whose coordinates are shares of its width and height."""

import itertools
import logging
import posixpath
import re
from collections.abc import Sequence

from capskit.core.errors import CapskitError, first_few
from capskit.data.readers import text_files
from capskit.data.readers.account import foreign_format
from capskit.data.readers.annotations import places, yolo_layout
from capskit.data.readers.annotations.marks import (
    LARGEST_SHARE,
    Annotations,
    Mark,
    MarkedImage,
    number,
    spread,
)
from capskit.data.readers.annotations.yolo_layout import Config
from capskit.data.readers.names import closest, is_image_name, stem_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_LINE = re.compile(rb"(?m)^[\s\xef\xbb\xbf\xfe\xff]{0,9}\d[\d.e+]*([ \t]+[-+]?[\d.][-+\d.,eE]*){4}")
_MOST_GLANCES = 20


def read_tree(tree: Tree, reading: Reading) -> Annotations | None:
    texts = [name for name in tree.names if name.lower().endswith(".txt")]
    by_stem = places.images_by_stem(tree.names) if texts else {}
    paired = [name for name in texts if stem_of(name) in by_stem]
    starts = filter(bytes.strip, (tree.peek(name) for name in (*spread(paired), *paired)))
    glances = itertools.islice(starts, _MOST_GLANCES)
    if not any(_LINE.search(each) and not foreign_format(each) for each in glances):
        return None
    configs = [
        yolo_layout.read_config(tree, name, reading)
        for name in tree.names
        if yolo_layout.is_config(tree, name)
    ]
    configs += [
        yolo_layout.read_names_file(tree, name, reading)
        for name in filter(yolo_layout.is_names_file, tree.names)
    ]
    layouts = [each for each in configs if each.entries]
    listed = {each.name: yolo_layout.images_by_split(tree, each, reading) for each in layouts}
    if any(listed.values()):  # then a data.yaml that leads nowhere is that of other data
        configs = [each for each in configs if listed.get(each.name, True)]
    return _read(tree, configs, [pair for pairs in listed.values() for pair in pairs], reading)


def read_config_file(tree: Tree, name: str, reading: Reading) -> Annotations | None:
    """`tree` is the folder of the data.yaml, and gets the names of the files that it leads to."""
    config = yolo_layout.read_config(tree, name, reading)
    tree.names = yolo_layout.files_of(tree, config, reading) if config.entries else tree.names
    listed = yolo_layout.images_by_split(tree, config, reading)
    if config.entries and not listed and not reading.faults:
        raise CapskitError(f"{tree.shown(name)} names {config.entries[0][1]}, which has no images.")
    return _read(tree, [config], listed, reading)


def _read(
    tree: Tree, configs: list[Config], listed: Sequence[tuple[str | None, str]], reading: Reading
) -> Annotations:
    label_files, images = _label_files(tree, reading), []
    folders = {posixpath.dirname(name) for names in label_files.values() for name in names}
    config_of = {folder: yolo_layout.config_for(tree, folder, configs) for folder in folders}
    for split, image in listed or [(None, each) for each in _scenes(tree, label_files)]:
        if image not in label_files:
            images.append(MarkedImage(image, tree.shown(image), [], split))
        for name in label_files.get(image, ()):
            with reading.noting_faults(tree.shown(name)):
                marks = _marks(tree, name, config_of[posixpath.dirname(name)], reading)
                images.append(MarkedImage(image, tree.shown(name), marks, split))
    if bare := [each.name for each in images if each.name not in label_files]:
        log.info(
            "Images without a label file are taken to have no objects (%d): %s.",
            *(len(bare), first_few(bare, 3)),
        )
    return Annotations("YOLO", images, relative=True)


def _label_files(tree: Tree, reading: Reading) -> dict[str, list[str]]:
    """By image. A text file that has no image is a label file if it looks like one."""
    by_stem, found = places.images_by_stem(tree.names), dict[str, list[str]]()
    for name in (name for name in tree.names if name.lower().endswith(".txt")):
        stem = stem_of(name)
        images = by_stem.get(stem, [])
        if not images and is_image_name(stem):  # as in a.jpg.txt
            images = by_stem.get(stem_of(stem), [])
        if images or _LINE.match(tree.peek(name)):
            nearby = closest(images, name, stem)
            for image in nearby:  # of a.jpg and a.png, neither may pass for an empty scene
                found.setdefault(image, [])
            with reading.noting_faults(tree.shown(name)):
                found[places.nearest(nearby, name, stem)].append(name)
    return found


def _scenes(tree: Tree, label_files: dict[str, list[str]]) -> list[str]:
    """An image without a label file is an empty scene, unless it lies apart, as a preview does."""
    folders = set(map(posixpath.dirname, label_files))
    return [
        name
        for name in filter(is_image_name, tree.names)
        if posixpath.dirname(name) in folders or "images" in name.lower().split("/")
    ]


def _marks(tree: Tree, name: str, config: Config, reading: Reading) -> list[Mark]:
    marks = []
    for line, text in enumerate(text_files.read_text(tree, name, reading).split("\n"), 1):
        if not (words := text.partition("#")[0].split()):
            continue
        index, *values = (number(word, f"a value in line {line}") for word in words)
        if index % 1 or index < 0:
            raise CapskitError(f"line {line} starts with {words[0]}, which is no class number")
        label = str(int(index))
        if config.classes and label not in config.classes:
            raise CapskitError(
                f"line {line} has the class {label}, which {config.name} does not name. It names "
                f"{len(config.classes)}, and the first is 0"
            )
        values = values[:4] if config.keypoints else values
        if len(values) % 2 and 0 <= values[-1] <= 1:  # a model's confidence
            values.pop()
        is_tracked = len(values) == 6 and words[-1].isdigit() and "." in words[-2]
        if len(values) < 4 or len(values) % 2 or is_tracked or max(values) > LARGEST_SHARE:
            raise CapskitError(
                f"line {line} is no box or polygon, whose coordinates are shares of the image, "
                f"from 0 to 1: {' '.join(words)[:80]!r}. Remove any angle or track's number; for "
                "keypoints, add kpt_shape to the data.yaml"
            )
        label = config.classes.get(label) or label
        marks.append(Mark(label, *values) if len(values) == 4 else Mark.around(label, values))
    return list(dict.fromkeys(marks))  # a repeated line counts once, as in Ultralytics
