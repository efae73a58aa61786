"""Whether data has marks, and in which format."""

import glob
import posixpath

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Splits
from capskit.data.readers import folders, split_lists
from capskit.data.readers.annotations import assembly, coco, table, voc, yolo
from capskit.data.readers.annotations.marks import Annotations
from capskit.data.readers.names import is_image_name
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    """Where the marks are there in several formats, the first is read."""
    readers = [voc.read_tree, coco.read_tree, yolo.read_tree]
    readers.insert(0 if reading.asked.names_columns else len(readers), table.read_tree)
    for reader in readers:
        tree.used.clear()
        if found := reader(tree, reading):
            if not any(image.split for image in found.images):
                _split_by_lists(tree, found, reading)
            return assembly.as_splits(tree, found, str(tree.root), reading)
    return None


def read_file(tree: Tree, name: str, reading: Reading) -> Splits | None:
    """A COCO file, a YOLO data.yaml or a table. `tree` gets the names of the images near it."""
    if yolo.is_config(tree, name):
        found = yolo.read_file(tree, name, reading)
    else:
        reader = coco.read_files if name.lower().endswith(".json") else table.read_files
        found = reader(tree, [name], reading)
    if found is None:
        return None
    places = {posixpath.dirname(image.name) for image in found.images}
    beside = [(at, it) for at in places for it in glob.glob("*", root_dir=tree.root / at)]
    tree.names = sorted(posixpath.join(at, file) for at, file in beside if is_image_name(file))
    return assembly.as_splits(tree, found, tree.shown(name), reading)


def _split_by_lists(tree: Tree, found: Annotations, reading: Reading) -> None:
    """Without lists, the folders above the images may as well be classes to learn."""
    names = [image.name for image in found.images]
    listed = split_lists.splits_of(tree, names, reading)
    tree.used.update(name for name in tree.names if "imagesets/" in name.lower())  # of other tasks
    for image in found.images:
        image.split = listed.get(image.name)
    classes = [] if listed else folders.classes_of(names, tree.root)
    if classes and reading.marks != "always" and not reading.asked.names_columns:
        raise CapskitError(
            f"{tree.root} has class folders ({first_few(classes, 3)}), and marks as "
            f"{found.format}. Give {option('task', 'classification')} to learn the folders, or "
            f"{option('model', 'geometric')} to find the marked objects."
        )
