"""Whether data has marks, and in which format."""

import logging
import os
import posixpath

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Splits
from capskit.data.readers import folders, split_lists
from capskit.data.readers.annotations import assembly, coco, table, voc, yolo, yolo_layout
from capskit.data.readers.annotations.marks import Annotations
from capskit.data.readers.names import is_image_name
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    """Where the marks are there in several formats, the first is read."""
    if not reading.reads_marks:
        return None
    readers = [voc.read_tree, coco.read_tree, yolo.read_tree]
    asked = reading.asked.label_column or reading.asked.input_column
    for reader in [table.read_tree, *readers] if asked else [*readers, table.read_tree]:
        tree.used.clear()
        if (found := reader(tree, reading)) is None:
            continue
        if not any(image.split for image in found.images) and not _split_by_lists(
            tree, found, reading
        ):
            classes = folders.classes_of((image.name for image in found.images), tree.root)
            if classes and reading.marks != "always" and not asked:
                raise CapskitError(
                    f"{tree.root} has class folders ({first_few(classes, 3)}), and marks as "
                    f"{found.format}. Give {option('task', 'classification')} to learn the "
                    f"folders, or {option('model', 'geometric')} to find the marked objects."
                )
        return assembly.as_splits(tree, found, str(tree.root), reading)
    return None


def read_file(tree: Tree, name: str, reading: Reading) -> Splits | None:
    """A COCO file, a YOLO data.yaml or a table."""
    if not reading.reads_marks:
        return None
    if yolo_layout.is_config(tree, name):
        found = yolo.read_config_file(tree, name, reading)
    else:
        reader = coco.read_files if name.lower().endswith(".json") else table.read_files
        found = reader(tree, [name], reading)
    if found is None:
        return None
    places = {posixpath.dirname(image.name) for image in found.images}
    beside = {
        posixpath.join(at, file)
        for at in places
        for file in os.listdir(tree.root / at)
        if file[0] != "."
    }
    if others := sorted(
        set(filter(is_image_name, beside)) - {image.name for image in found.images}
    ):
        log.warning(
            "Skipped images for which no annotation was read (%d): %s",
            len(others),
            first_few(others, 3),
        )
    return assembly.as_splits(tree, found, tree.shown(name), reading)


def _split_by_lists(tree: Tree, found: Annotations, reading: Reading) -> bool:
    listed = split_lists.splits_of(tree, (image.name for image in found.images), reading)
    for image in found.images:
        image.split = listed.get(image.name)
    tree.used.update(name for name in tree.names if "imagesets/" in name.lower())  # of other tasks
    return bool(listed)
