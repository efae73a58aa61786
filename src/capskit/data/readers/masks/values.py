"""What the values in masks stand for, and whether they are classes at all."""

import collections
import itertools
import logging
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.masked import UNLABELLED
from capskit.data.readers.masks.grids import Grid
from capskit.data.schema import MaskLayout

log = logging.getLogger(__name__)

_GREY = 0x010101
_MOST_CLASSES = UNLABELLED - 1
_JUDGED_MASKS = 30
_FEWEST_SPECKLED, _MOST_THIN, _FEWEST_OBJECTS = 3, 16, 10
_RESAVE = "Save the masks as PNG, and resize them only by nearest neighbours."


class Mask(NamedTuple):
    name: str
    pixels: NDArray[np.uint8]  # indices into the two lists below
    numbers: list[int] | None  # as the file has them, unless it has only colours
    colours: list[int] | None  # as 0xRRGGBB, if it has any


def mask_of(grid: Grid) -> Mask:
    values = _packed(grid.values) if grid.colours else grid.values
    if values.ndim not in (2, 3) or values.dtype.kind not in "biuf":
        raise CapskitError(
            f"{grid.name} has the shape {values.shape} and holds {values.dtype}, but a mask has a "
            "number for each pixel or voxel."
        )
    distinct = np.unique(values)
    if not (np.isfinite(distinct).all() and np.allclose(distinct, distinct.round(), 0, 0.01)):
        raise CapskitError(f"{grid.name} has values that are no whole numbers. {_RESAVE}")
    if len(distinct) > _MOST_CLASSES:
        raise _too_many(grid.name, len(distinct))
    pixels = np.empty(values.shape, np.uint8)
    for plane, own in zip(pixels, values, strict=True):  # which saves memory
        plane[:] = np.searchsorted(distinct, own)
    found = [round(each) for each in distinct.tolist()]
    if grid.palette is not None:
        return Mask(
            grid.name, pixels, found, _packed(grid.palette.take(found, 0, mode="clip")).tolist()
        )
    return Mask(grid.name, pixels, *((None, found) if grid.colours else (found, None)))


def _packed(colours: NDArray[Any]) -> NDArray[Any]:
    return colours.astype(np.int32) @ np.array([1 << 16, 1 << 8, 1], np.int32)


def layout_of(masks: Sequence[Mask], asked: str | None, names: Mapping[int, str]) -> MaskLayout:
    """Of the training masks. Unless all have one palette, its colours count."""
    pairs = {pair for it in masks for pair in zip(it.numbers or (), it.colours or (), strict=False)}
    palette = dict(pairs)
    is_shared = len(pairs) == len(palette) and all(it.numbers and it.colours for it in masks)
    is_grey = all(colour % _GREY == 0 for each in masks for colour in each.colours or ())
    layout = MaskLayout("palette" if is_shared else "numbers" if is_grey else "colours")
    values = sorted({value for each in masks for value in values_in(each, layout)})
    unlabelled = value_of(asked, layout.form, palette)
    if asked is not None and unlabelled not in values:
        found = first_few(name_of(value, layout) for value in values)
        log.warning(
            "No mask has the value %s of %s. They have: %s.", asked, option("unlabelled"), found
        )
    values = [value for value in values if value != unlabelled]
    if len(values) > _MOST_CLASSES:
        raise _too_many("The set of masks", len(values))
    called = tuple(names.get(value) or name_of(value, layout) for value in values)
    colours = tuple(palette[value] for value in values) if is_shared else ()
    return MaskLayout(layout.form, tuple(values), called, colours, unlabelled)


def value_of(asked: str | None, form: str, palette: Mapping[int, int]) -> int | None:
    """The user's number or colour, as masks of that form hold it."""
    if asked is None:
        return None
    if not asked.startswith("#"):
        return int(asked) * (_GREY if form == "colours" else 1)
    colour = int(asked[1:], 16)
    if form == "palette":
        return next((index for index in palette if palette[index] == colour), colour)
    return colour // _GREY if form == "numbers" and colour % _GREY == 0 else colour


def values_in(mask: Mask, layout: MaskLayout) -> list[int]:
    """What each index in its pixels stands for, in the form of the training masks."""
    if mask.colours is None:
        assert mask.numbers is not None
        return [_GREY * it for it in mask.numbers] if layout.form == "colours" else mask.numbers
    if layout.form == "colours":
        return mask.colours
    if layout.form == "numbers":
        plain = zip(mask.colours, mask.numbers or mask.colours, strict=True)
        return [own if colour % _GREY else colour // _GREY for colour, own in plain]
    known = dict(zip(layout.palette, layout.mask_values, strict=True))
    known = known if len(known) == len(layout.palette) else {}  # classes may share a colour
    return [
        known.get(*pair) for pair in zip(mask.colours, mask.numbers or mask.colours, strict=True)
    ]


def name_of(value: int, layout: MaskLayout) -> str:
    known = dict(zip(layout.mask_values, layout.mask_names, strict=True))
    return known.get(value) or (f"#{value:06x}" if layout.form == "colours" else str(value))


def require_classes(masks: Sequence[Mask], layout: MaskLayout, are_vouched_for: bool) -> None:
    """Refuses values that are no classes. The user may vouch for a few that seem doubtful."""
    some = masks[:: len(masks) // _JUDGED_MASKS + 1]
    speckled = _speckled(some, layout)
    fewest = _MOST_THIN if are_vouched_for else _FEWEST_SPECKLED
    vouch = f"If they are classes, give {option('task', 'segmentation')}."
    if len(speckled) >= max(fewest, len(layout.mask_values) / 4):
        raise CapskitError(
            f"The masks, such as {some[0].name}, have {len(layout.mask_values)} different values, "
            f"of which {len(speckled)} only lie scattered or along edges. That comes of JPEG or of "
            f"smoothing. {_RESAVE} {vouch * (len(speckled) < _MOST_THIN)}".strip()
        )
    if are_vouched_for:
        return
    both = any({1, 255} <= set(values_in(each, layout)) for each in masks)
    if layout.mask_values == (0, 1, 255) and not both:
        raise CapskitError(
            f"Some masks have 0 and 1, and others 0 and 255. Save all alike. {vouch}"
        )
    if _number_objects(some, layout):
        raise CapskitError(
            f"The masks, such as {some[0].name}, seem to number single objects "
            f"({first_few(layout.mask_names, 6)}), which are no classes. To tell objects from the "
            f"background, save them all with one value. {vouch}"
        )


def _speckled(masks: Sequence[Mask], layout: MaskLayout) -> list[int]:
    """The values whose labelled neighbours mostly have other values."""
    alike, beside = collections.defaultdict[int, Any](int), collections.defaultdict[int, Any](int)
    for mask in masks:
        values = values_in(mask, layout)
        labelled = np.array([value != layout.unlabelled for value in values])[mask.pixels]
        for axis in range(mask.pixels.ndim):
            pixels, known = mask.pixels.swapaxes(0, axis), labelled.swapaxes(0, axis)
            same = np.bincount(pixels[1:][pixels[1:] == pixels[:-1]], minlength=len(values))
            every = np.bincount(pixels[1:][known[:-1]], minlength=len(values))
            for at, value in enumerate(values):
                alike[value] += same[at]
                beside[value] += every[at]
    return [value for value in layout.mask_values if alike[value] < beside[value] / 2]


def _number_objects(masks: Sequence[Mask], layout: MaskLayout) -> bool:
    """Each value is one region. They count up to a varying number, or say nothing of its size."""
    from scipy import ndimage

    areas, is_one_region, sets = collections.defaultdict(list), [], set()
    for mask in masks:
        values = values_in(mask, layout)
        objects = [it for it in values if it not in (0, layout.unlabelled)]
        sets.add(frozenset(objects))
        for at, box in enumerate(ndimage.find_objects(mask.pixels + 1)):
            if values[at] in objects:
                own = mask.pixels[box] == at
                is_one_region.append(ndimage.label(own, np.ones((3,) * own.ndim))[1] == 1)
                areas[values[at]].append(np.log(own.sum()))
    if len(areas) < 3 or np.mean(is_one_region) < 0.8:
        return False
    growing = sorted(filter(None, sets), key=len)
    fewest = 3 if growing[-1] == set(range(1, len(growing[-1]) + 1)) else 4
    if len(growing) >= fewest and all(a < b for a, b in itertools.pairwise(growing)):
        return True
    within = [np.var(each, ddof=1) for each in areas.values() if len(each) > 1]
    says_nothing = not within or np.mean(within) > np.var(np.concatenate([*areas.values()])) / 2
    return len(areas) >= _FEWEST_OBJECTS * (1 if within else 3) and bool(says_nothing)


def _too_many(name: str, count: int) -> CapskitError:
    return CapskitError(
        f"{name} has {count:,} different values, which are no classes. JPEG or smoothing does that "
        f"to a mask, and so does numbering single objects. {_RESAVE} Give all objects of a class "
        "one value."
    )
