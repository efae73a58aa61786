"""What `segment` is given, as one image or volume at a time."""

import logging
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from capskit.core.errors import CapskitError
from capskit.data import streams
from capskit.data.readers.arrays import as_array
from capskit.data.readers.masks import grids, pairs
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree, is_tree, open_tree

log = logging.getLogger(__name__)


def grids_in(inputs: Iterable[object], reading: Reading) -> Iterator[grids.Grid]:
    given = [each for group in inputs for each in streams.members(group)]
    if not given:
        raise CapskitError(
            "There is nothing to segment. Give images or volumes, or folders of them."
        )
    for each in given:
        if isinstance(each, str) and not os.path.exists(each):
            raise CapskitError(f"There is no file or folder {each!r}.")
    for number, each in enumerate(given):
        if not isinstance(each, str):
            yield grids.Grid(str(number), np.squeeze(as_array(each)), may_be_stack=True)
        elif not is_tree(Path(each)):
            yield from _files(streams.AsGiven(Path()), [each], reading)
        else:
            with open_tree(Path(each)) as tree:
                yield from _files(tree, _images_in(tree), reading)


def _images_in(tree: Tree) -> list[str]:
    """Masks that belong to those images are no inputs, and nor are those that `segment` wrote."""
    masks = {name for name in tree.names if grids.stem_of(name).endswith("-segmented")}
    for images, others in pairs.in_sister_folders(tree.names), pairs.side_by_side(tree.names):
        masks |= {each.mask for each in pairs.paired(images, others)[0] if each.mask}
    if masks:
        log.info("Left out %d masks in %s, such as %s.", len(masks), tree.root, min(masks))
    if not (names := [it for it in tree.names if grids.is_grid_name(it) and it not in masks]):
        raise CapskitError(f"There are no images or volumes in {tree.root}.")
    return names


def _files(tree: Tree, names: list[str], reading: Reading) -> Iterator[grids.Grid]:
    for name in names:
        try:
            yield grids.read(tree, name, reading)
        except CapskitError as error:
            reading.faults.append(str(error))
            reading.settle()
