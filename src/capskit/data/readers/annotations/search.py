"""Whether data has marks, and in which format."""

from capskit.data.examples import Splits
from capskit.data.readers.annotations import assembly, voc
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    if reading.reads_marks and (found := voc.read_tree(tree, reading)) is not None:
        return assembly.as_splits(tree, found, str(tree.root), reading)
    return None
