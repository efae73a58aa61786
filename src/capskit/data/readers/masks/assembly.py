"""From images and their masks, in files or in arrays, to splits."""

import collections
import contextlib
import dataclasses
import json
import logging
import posixpath
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.examples import Examples, Splits
from capskit.data.masked import UNLABELLED, Case, Masked, whole
from capskit.data.readers.masks import grids, pairs, values
from capskit.data.readers.masks.grids import Grid
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree, is_tree, open_tree
from capskit.data.schema import MaskLayout
from capskit.data.store import Shelf

log = logging.getLogger(__name__)

Found = tuple[str, str, Grid, Grid]  # a split, a name, an image and its mask
_DESCRIPTION = "dataset.json"  # of the Medical Segmentation Decathlon


def read_tree(tree: Tree, reading: Reading) -> Splits | None:
    """Images beside masks, in sister folders or, if masks are asked for, in the same folder."""
    images, masks = pairs.in_sister_folders(tree.names)
    if not (images and masks) and reading.needs_masks:
        images, masks = pairs.side_by_side(tree.names)
    if not (images and masks):
        return None
    _require_no_other_masks(tree, images, masks)
    return _as_splits(_opened(tree, tree, images, masks, reading), reading, _class_names(tree))


def _require_no_other_masks(tree: Tree, images: Collection[str], masks: Collection[str]) -> None:
    """A folder that is called mask may only mark the field of view, as in DRIVE."""
    sizes = collections.Counter(map(posixpath.dirname, images))
    others = [
        it for it in tree.names if grids.is_grid_name(it) and it not in images and it not in masks
    ]
    for folder, count in collections.Counter(map(posixpath.dirname, others)).items():
        sisters = [it for it in sizes if posixpath.dirname(it) == posixpath.dirname(folder)]
        if any(sizes[each] == count for each in sisters):
            raise CapskitError(
                f"{tree.shown(folder)} has a file for each image, but would not be read. If those "
                f"are the masks, give them as {option('masks')}, with the folder of images as the "
                f"data. Otherwise give {option('ignore', folder)}."
            )


def read_apart(images: Path, masks: Path, reading: Reading) -> Splits:
    """Two folders or archives, or one image and its mask."""
    if not masks.exists():
        raise CapskitError(f"There are no masks at {masks}.")
    if is_tree(images) != is_tree(masks):
        raise CapskitError(f"The data and {option('masks')} must be two folders, or two files.")
    if not is_tree(images):
        image = grids.read(Tree(images.parent), images.name, reading)
        mask = grids.read(Tree(masks.parent), masks.name, reading, is_mask=True)
        return _as_splits(_unstacked(images.name, image, mask, reading), reading, {})
    with open_tree(images) as first, open_tree(masks) as second:
        own = {(masks / name).resolve() for name in reading.files_in(second).names}
        names = [it for it in reading.files_in(first).names if (images / it).resolve() not in own]
        keys = pairs.by_path(names), pairs.by_path(second.names)
        if len({key[:-1] for each in keys for key in each.values()}) <= 2:  # a folder of each
            keys = (
                {it: key[-1:] for it, key in keys[0].items()},
                {it: key[-1:] for it, key in keys[1].items()},
            )
        return _as_splits(_opened(first, second, *keys, reading), reading, {})


def are_masks(inputs: NDArray[Any], labels: NDArray[Any], reading: Reading) -> bool:
    """Whether an array of labels has one for each pixel of the inputs."""
    shape, size = inputs.squeeze().shape, labels.squeeze().shape
    if reading.needs_masks or not reading.reads_masks:
        return reading.needs_masks
    return len(size) > 2 and size in (shape, shape[:-1], shape[:1] + shape[2:])


def read_arrays(
    inputs: NDArray[Any], labels: NDArray[Any], name: str, reading: Reading
) -> Examples:
    image = Grid(name, inputs.squeeze(), may_be_stack=True)
    mask = Grid(f"The mask of {name}", labels.squeeze(), may_be_stack=True)
    return _as_splits(_unstacked("", image, mask, reading), reading, {})["train"]


def _unstacked(name: str, image: Grid, mask: Grid, reading: Reading) -> Iterator[Found]:
    """The first axis of an array counts examples, unless it is one map, or one volume."""
    axes = len(reading.like.shape) - 1 if reading.like else 2 + (reading.asked.kind == "volume")
    if not (mask.may_be_stack and mask.values.ndim > axes):
        yield "train", name or "0", image, mask
        return
    if len(image.values) != len(mask.values):
        raise CapskitError(
            f"{image.name} has {len(image.values):,} images, and {len(mask.values):,} masks."
        )
    for at, pair in enumerate(zip(image.values, mask.values, strict=True)):
        own = f"{name}:{at}".lstrip(":")
        yield "train", own, Grid(f"{image.name}:{at}", pair[0]), Grid(f"{mask.name}:{at}", pair[1])


def _opened(
    first: Tree,
    second: Tree,
    images: dict[str, pairs.Key],
    masks: dict[str, pairs.Key],
    reading: Reading,
) -> Iterator[Found]:
    found, strays = pairs.paired(images, masks)
    labelled = {each.split for each in found if each.mask} | {"train"}
    for split in sorted({each.split for each in found} - labelled):
        log.warning("Skipped the %s split: it has no masks.", split)
    for image, mask, split in found:
        first.used.add(image)
        if mask is None and split in labelled:
            reading.faults.append(f"The image {first.shown(image)} has no mask.")
        elif mask is not None:
            with reading.noting_faults(image):
                both = grids.read(first, image, reading), grids.read(second, mask, reading, True)
                yield split, image, *both
    second.used.update(strays)
    reading.faults.extend(f"The mask {second.shown(name)} has no image." for name in strays)


def _class_names(tree: Tree) -> dict[int, str]:
    """By value. The Decathlon has {"1": "liver"}, and nnU-Net the reverse."""
    for name in (name for name in tree.names if posixpath.basename(name) == _DESCRIPTION):
        with (
            contextlib.suppress(ValueError, LookupError, TypeError, AttributeError),
            tree.open(name) as file,
        ):
            labels = json.load(file)["labels"].items()
            names = {int(a if a.isdigit() else b): str(b if a.isdigit() else a) for a, b in labels}
            return names if len(set(names.values())) == len(names) else {}
    return {}


def _as_splits(found: Iterable[Found], reading: Reading, names: Mapping[int, str]) -> Splits:
    shelf, kept = Shelf(), []
    for split, name, image, grid in found:
        with reading.noting_faults(name):
            mask = values.mask_of(grid)
            is_thin = mask.pixels.ndim == 3 and grid.nifti is None and mask.pixels.shape[2] <= 4
            if is_thin and reading.expected_kind != "volume":
                raise CapskitError(
                    f"{grid.name} seems to have colours or a plane for each class. Save one number "
                    f"for each pixel, or give {option('kind', 'volume')}."
                )
            pixels = shelf.put(grids.beside_mask(image, grid, mask.pixels.shape))
            kept.append(
                (
                    split,
                    name,
                    pixels,
                    mask._replace(pixels=shelf.put(torch.from_numpy(mask.pixels)).numpy()),
                )
            )
    reading.settle()
    if not kept:
        raise CapskitError("None of the images has a mask that could be read.")
    _require_alike({name: image.shape for _, name, image, _ in kept})
    layout = reading.schema.masks if reading.schema else None
    if layout is None or reading.labels == "needed":
        training = [mask for split, *_, mask in kept if split == "train"] or [kept[0][3]]
        layout = values.layout_of(training, reading.asked.unlabelled, names)
        values.require_classes(training, layout, bool(names or reading.asked.task))
        role = f"masks of {first_few(layout.mask_names)}, for images of {tuple(kept[0][2].shape)}"
        reading.account.files[f"{training[0].name}, ..."] = role
    elif reading.asked.unlabelled is not None:
        palette = dict(zip(layout.mask_values, layout.palette, strict=False))
        unlabelled = values.value_of(reading.asked.unlabelled, layout.form, palette)
        layout = dataclasses.replace(layout, unlabelled=unlabelled)
    schema = dataclasses.replace(reading.decided(), masks=dataclasses.replace(layout, block_side=0))

    splits: Splits = {}
    for split in sorted({each[0] for each in kept}, key=lambda each: each != "train"):
        own = [each[1:] for each in kept if each[0] == split]
        examples = dataclasses.replace(_as_examples(own, layout), schema=schema)
        examples = examples.take((examples.labels.sum(1) > 0).nonzero()[:, 0])
        is_training = split == "train" and reading.labels == "needed"
        if len(examples) == 1 and (is_training or layout.block_side):
            examples = examples.in_blocks(0 if is_training else layout.block_side)
        splits[split] = examples
    return splits


def _as_examples(found: list[tuple[str, Any, values.Mask]], layout: MaskLayout) -> Masked:
    """The masks' own indices become those of the classes, in place."""
    by_mask = [values.values_in(mask, layout) for *_, mask in found]
    others = {value for each in by_mask for value in each} - set(layout.mask_values)
    others = {value for value in others if value != layout.unlabelled}
    index = {value: at for at, value in enumerate([*layout.mask_values, *sorted(others)])}
    if len(others) > max(10, len(layout.mask_values)) or len(index) >= UNLABELLED:
        raise CapskitError(
            f"Masks such as {found[0][2].name} have {len(others):,} values that the training masks "
            "lack. JPEG or smoothing does that, and so does numbering single objects."
        )
    cases = []
    for (_, image, mask), own in zip(found, by_mask, strict=True):
        table = [UNLABELLED if value == layout.unlabelled else index[value] for value in own]
        mask.pixels[:] = np.array(table, np.uint8)[mask.pixels]
        cases.append(Case(image, torch.from_numpy(mask.pixels), whole(mask.pixels.shape)))
    classes = [values.name_of(value, layout) for value in index]
    return Masked.of(cases, classes, [name for name, *_ in found])


def _require_alike(shapes: Mapping[str, tuple[int, ...]]) -> None:
    """Grey images may stand among coloured ones."""
    kinds = {
        (len(it), 1 if it[0] == 3 and len(it) == 3 else it[0]): name for name, it in shapes.items()
    }
    if len(kinds) > 1:
        first, second = (
            f"{name} has {shapes[name][0]} channels and the size {tuple(shapes[name][1:])}"
            for name in list(kinds.values())[:2]
        )
        raise CapskitError(f"The images differ in their channels or axes: {first}, and {second}.")
