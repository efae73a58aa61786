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
from capskit.data.readers.annotations.marks import LARGEST_SHARE, Annotations, Mark, MarkedImage
from capskit.data.readers.names import SPLIT_WORDS, splits_by_folder
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree
from capskit.data.scenes import NO_MARK, Scenes
from capskit.data.schema import TableLayout

log = logging.getLogger(__name__)


def as_splits(tree: Tree, found: Annotations, source: str, reading: Reading) -> Splits:
    """`source` is what the user gave, as messages show it."""
    images = _once_each(_in_splits(found.images), reading)
    if not images:
        return {}
    if not found.relative:
        _require_pixels(images)
    names = [image.name for image in images]
    small = image_files.read_files(tree, names, reading.told(kind="image", size=None))
    marks = _usable_marks(small, images, found, reading)
    assert small.rows is not None
    small = small.take(torch.tensor([row in marks for row in small.rows.tolist()]).bool())
    pictures = image_files.read_all_whole(tree, names, small, reading)
    layout = TableLayout(label_column=found.label_column)
    schema = reading.schema or dataclasses.replace(small.schema, table=layout)
    small = dataclasses.replace(small, kind="scene", schema=schema, objective="scenes")
    scenes = Scenes(**vars(small), pictures=pictures, crowds=[image.crowds for image in images])
    splits: Splits = {}
    for split in ("train", "validation", "test"):
        if rows := [row for row in marks if images[row].split == split]:
            members = torch.tensor([images[row].split == split for row in marks])
            splits[split] = _marked(scenes.take(members), [marks[row] for row in rows], source)
    for split in (split for split, each in splits.items() if not each.classes):
        log.warning("No %s scene has a mark, so those scenes count as unlabelled.", split)
    sizes = ", ".join(f"{len(each):,} {split}" for split, each in splits.items())
    log.info(
        "Read %s as %s. Scenes: %s%s. %s: %s.",
        *(source, found.format, f"{len(scenes):,}", f" ({sizes})" * (len(splits) > 1)),
        *("Points" if found.points else "Boxes", f"{sum(map(len, marks.values())):,}"),
    )
    return splits


def _in_splits(images: list[MarkedImage]) -> list[MarkedImage]:
    """Those that have a split. Data of one split is training data, whatever it is called."""
    if not any(image.split for image in images):
        for image, split in zip(
            images, splits_by_folder([each.name for each in images]), strict=True
        ):
            image.split = split
    named = {image.split for image in images}
    if len(named) == 1 or named == {"train", None}:
        return [dataclasses.replace(image, split="train") for image in images]
    if "train" not in named:
        return [dataclasses.replace(image, split=image.split or "train") for image in images]
    placed = {image.name for image in images if image.split}
    if outside := sorted({image.name for image in images} - placed):
        log.warning("Skipped images in no split (%d): %s", len(outside), first_few(outside, 3))
    return [image for image in images if image.split]


def _once_each(images: list[MarkedImage], reading: Reading) -> list[MarkedImage]:
    """An image that is trained on must not be scored as well."""
    kept, repeated, disputed = dict[str, MarkedImage](), [], set[str]()
    for image in sorted(images, key=lambda each: list(SPLIT_WORDS).index(str(each.split))):
        first = kept.setdefault(image.name, image)
        if first.split != image.split:
            repeated.append(image.name)
        elif sorted(first.marks) != sorted(image.marks) and image.name not in disputed:
            disputed.add(image.name)
            reading.faults.append(
                f"{image.name} has two different sets of marks, in {first.source} and "
                f"{image.source}."
            )
    if repeated:
        log.warning(
            "Images in several splits count only in the first of train, test and validation "
            "(%d): %s",
            *(len(repeated), first_few(repeated, 3)),
        )
    return [kept[name] for name in sorted(kept.keys() - disputed)]


def _usable_marks(
    small: Examples, images: Sequence[MarkedImage], found: Annotations, reading: Reading
) -> dict[int, list[Mark]]:
    """By row of the store, in pixels. A scene with a fault has no entry."""
    assert small.rows is not None
    assert small.file_sizes is not None
    usable, without_area = {}, []
    for row in small.rows.tolist():
        image, (width, height) = images[row], small.file_sizes[row].tolist()
        marks = [mark for mark in image.marks if found.points or min(mark[3:]) > 0]
        without_area += [image.source] * (len(image.marks) - len(marks))
        if found.relative:
            marks = [
                Mark(label, x * width, y * height, across * width, down * height)
                for label, x, y, across, down in marks
            ]
        if fault := _fault(image, marks, width, height):
            reading.faults.append(f"{image.source}: {fault}.")
        else:
            usable[row] = marks
    if without_area:
        log.warning(
            "Left out boxes without area (%d), in %s.",
            *(len(without_area), first_few(dict.fromkeys(without_area), 3)),
        )
    return usable


def _require_pixels(images: Sequence[MarkedImage]) -> None:
    """Whole numbers are pixels, however small."""
    largest = collections.defaultdict[str, list[float]](list)
    for image in images:
        largest[image.source] += [max(mark[1:]) for mark in image.marks if any(mark[1:])]
    for source, values in largest.items():
        if values and max(values) <= LARGEST_SHARE and any(value % 1 for value in values):
            raise CapskitError(
                f"The coordinates in {source} look like shares of the image, from 0 to 1, but "
                "should be pixels. Multiply them by each image's width and height."
            )


def _fault(image: MarkedImage, marks: Sequence[Mark], width: int, height: int) -> str | None:
    if (stated := image.stated_size) and stated != (width, height):
        cause = "turned, perhaps by its EXIF tag," if stated == (height, width) else "resized"
        return (
            f"it gives {image.name} a size of {stated[0]:g}x{stated[1]:g}, but the image is "
            f"{width}x{height}, and may have been {cause} since it was marked"
        )
    for mark in marks:
        if not (0 <= mark.x <= width and 0 <= mark.y <= height):
            return (
                f"the centre of a {mark.label!r}, at x={mark.x:g} and y={mark.y:g}, lies outside "
                f"{image.name}, which is {width}x{height}"
            )
    return None


def _marked(scenes: Scenes, marks: Sequence[Sequence[Mark]], source: str) -> Scenes:
    classes = labels.classes_of((mark.label for each in marks for mark in each), source)
    index, most = {name: position for position, name in enumerate(classes)}, max(map(len, marks))
    limits.require_memory(f"The marks of {source}", 20 * most * len(marks), "Cut up the fullest.")
    padded = torch.zeros(len(marks), most, 5)
    padded[..., 0] = NO_MARK
    for rows, each in zip(padded, marks, strict=True):
        rows[: len(each)] = torch.tensor([(index[m.label], *m[1:]) for m in each]).view(-1, 5)
    return dataclasses.replace(scenes, labels=padded, classes=classes)
