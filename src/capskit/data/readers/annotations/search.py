"""Whether data has marks, and in which format."""

import logging
import os
import posixpath
from collections.abc import Iterable
from pathlib import Path

from capskit.core.errors import first_few
from capskit.data.examples import Splits
from capskit.data.readers.annotations import assembly, coco, table, voc, yolo, yolo_layout
from capskit.data.readers.annotations.marks import Annotations
from capskit.data.readers.image_files import is_image_name, is_unread_photo
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_FOLDERS_BESIDE_IMAGES = ("annotation", "annotations", "labels")


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    """Where the marks are there in several formats, the first is read."""
    if not reading.reads_marks:
        return None
    readers = [voc.read_tree, coco.read_tree, yolo.read_tree]
    asked = reading.asked.label_column or reading.asked.input_column
    for reader in [table.read_tree, *readers] if asked else [*readers, table.read_tree]:
        if (found := reader(tree, reading)) is not None:
            _warn_of_unmarked(tree.names, found)
            return assembly.as_splits(tree, found, str(tree.root), reading)
    return None


def read_file(path: Path, reading: Reading) -> Splits | None:
    """A COCO file, a YOLO data.yaml or a table."""
    if not reading.reads_marks:
        return None
    tree, name = Tree(path.parent), path.name
    if yolo_layout.is_config(tree, name):
        found = yolo.read_config_file(tree, name, reading)
    else:
        if (folder := Path(os.path.abspath(path)).parent).name.lower() in _FOLDERS_BESIDE_IMAGES:
            tree, name = Tree(folder.parent), f"{folder.name}/{name}"
        reader = coco.read_files if name.lower().endswith(".json") else table.read_files
        found = reader(tree, [name], reading)
    if found is None:
        return None
    folders = {posixpath.dirname(image.name) for image in found.images}
    beside = (posixpath.join(at, file) for at in folders for file in os.listdir(tree.root / at))
    _warn_of_unmarked((each for each in beside if not Path(each).name.startswith(".")), found)
    return assembly.as_splits(tree, found, str(path), reading)


def _warn_of_unmarked(names: Iterable[str], found: Annotations) -> None:
    images = {name for name in names if is_image_name(name) or is_unread_photo(name)}
    if others := sorted(images - {image.name for image in found.images}):
        log.warning(
            "Skipped images for which no annotation was read (%d): %s",
            *(len(others), first_few(others, 3)),
        )
