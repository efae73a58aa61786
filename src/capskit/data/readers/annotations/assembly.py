"""From images by name, with their marks, to the splits of `Scenes`."""

import collections
import dataclasses
import logging
from collections.abc import Sequence

import torch

from capskit.core.errors import CapskitError, first_few
from capskit.data import limits
from capskit.data.examples import Examples, Splits
from capskit.data.readers import image_files, labels
from capskit.data.readers.annotations.marks import MAX_SHARE, Annotations, Mark, MarkedImage
from capskit.data.readers.names import SPLIT_WORDS, splits_by_folder
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree
from capskit.data.scenes import NO_MARK, Scenes
from capskit.data.schema import TableLayout

log = logging.getLogger(__name__)


def as_splits(tree: Tree, found: Annotations, source: str, reading: Reading) -> Splits:
    """`source` is what the user gave, as messages show it."""
    if not (images := _once_each(_in_splits(found.images), reading)):
        return {}
    if not found.relative:
        _require_pixels(images)
    if not found.points:
        _drop_flat_boxes(images)
    names = [image.name for image in images]
    small = image_files.read_files(tree, names, reading.told(kind="image", size=None))
    marks = _usable_marks(small, images, found.relative, reading)
    pictures = image_files.read_all_whole(tree, names, small, reading)
    layout = TableLayout(label_column=found.label_column)
    schema = reading.schema or dataclasses.replace(small.schema, table=layout)
    small = dataclasses.replace(small, kind="scene", schema=schema, objective="scenes")
    scenes = Scenes(**vars(small), pictures=pictures, crowds=[image.crowds for image in images])
    assert scenes.rows is not None
    splits: Splits = {}
    for split in ("train", "validation", "test"):
        if rows := [row for row in marks if images[row].split == split]:
            members = scenes.take(torch.isin(scenes.rows, torch.tensor(rows)))
            splits[split] = _marked(members, [marks[row] for row in rows], source)
            if not splits[split].classes:
                log.warning("No %s scene has a mark, so those scenes count as unlabelled.", split)
    sizes = ", ".join(f"{len(each):,} {split}" for split, each in splits.items())
    counts = f"Scenes: {len(marks):,}" + (f" ({sizes})" if len(splits) > 1 else "")
    counts += f". {'Points' if found.points else 'Boxes'}: {sum(map(len, marks.values())):,}"
    log.info("Read %s as %s. %s.", source, found.format, counts)
    return splits


def _in_splits(images: list[MarkedImage]) -> list[MarkedImage]:
    """Those that have a split. Data of one split is training data, whatever it is called."""
    splits = [image.split for image in images]
    if not any(splits):
        splits = splits_by_folder([image.name for image in images])
    if len(set(splits)) == 1 or set(splits) == {"train", None}:
        splits = ["train"] * len(images)
    rest = None if "train" in splits else "train"
    for image, split in zip(images, splits, strict=True):
        image.split = split or rest
    return [image for image in images if image.split]


def _once_each(images: list[MarkedImage], reading: Reading) -> list[MarkedImage]:
    """An image that is trained on must not be scored as well."""
    by_name = collections.defaultdict(list)
    for image in sorted(images, key=lambda each: list(SPLIT_WORDS).index(str(each.split))):
        by_name[image.name].append(image)
    kept = []
    for name, (first, *others) in sorted(by_name.items()):
        rivals = (each for each in others if each.split == first.split)
        if rival := next((it for it in rivals if sorted(it.marks) != sorted(first.marks)), None):
            reading.faults.append(
                f"{name} has other marks in {first.source} than in {rival.source}."
            )
        else:
            kept.append(first)
    return kept


def _require_pixels(images: Sequence[MarkedImage]) -> None:
    """Whole numbers are pixels, however small."""
    largest = collections.defaultdict[str, list[float]](list)
    for image in images:
        largest[image.source] += [max(mark[1:]) for mark in image.marks]
    for source, values in largest.items():
        if any(value % 1 for value in values) and max(values) <= MAX_SHARE:
            raise CapskitError(
                f"The coordinates in {source} look like shares of the image, from 0 to 1, but "
                "should be pixels. Multiply them by each image's width and height."
            )


def _drop_flat_boxes(images: Sequence[MarkedImage]) -> None:
    if sources := [image.source for image in images for mark in image.marks if mark.is_flat]:
        listed = first_few(dict.fromkeys(sources), 3)
        log.warning("Left out boxes without area (%d), in %s.", len(sources), listed)
    for image in images:
        image.marks = [mark for mark in image.marks if not mark.is_flat]


def _usable_marks(
    small: Examples, images: Sequence[MarkedImage], relative: bool, reading: Reading
) -> dict[int, list[Mark]]:
    """By row of the store, in pixels. A scene with a fault has no entry."""
    assert small.rows is not None
    assert small.file_sizes is not None
    usable = {}
    for row in small.rows.tolist():
        with reading.noting_faults(images[row].source):
            width, height = small.file_sizes[row].tolist()
            usable[row] = images[row].marks_within(width, height, relative)
    return usable


def _marked(scenes: Scenes, marks: Sequence[Sequence[Mark]], source: str) -> Scenes:
    classes = labels.classes_of((mark.label for each in marks for mark in each), source)
    index, most = {name: position for position, name in enumerate(classes)}, max(map(len, marks))
    limits.require_memory(f"The marks of {source}", 20 * most * len(marks), "Cut up the fullest.")
    padded = torch.zeros(len(marks), most, 5)
    padded[..., 0] = NO_MARK
    for rows, each in zip(padded, marks, strict=True):
        rows[: len(each)] = torch.tensor([(index[m.label], *m[1:]) for m in each]).view(-1, 5)
    return dataclasses.replace(scenes, labels=padded, classes=classes)
