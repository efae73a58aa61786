"""COCO: a JSON file that lists images, categories and boxes."""

import collections
import posixpath
import re
from collections.abc import Sequence
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, Field, FiniteFloat

from capskit.core.errors import CapskitError, option
from capskit.data import limits
from capskit.data.readers.annotations.marks import Annotations, Mark, MarkedImage, number
from capskit.data.readers.file_kinds import Finder
from capskit.data.readers.names import splits_of_listings
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.formats import explained
from capskit.data.readers.tree import Tree

_GLANCE, _MEMORY_PER_BYTE = 2**20, 8
_SIGNS = re.compile(rb'(?s)(?=.*"(images|annotations)"\s*:\s*\[)(?=.*"(file_name|bbox)")')
Id = Annotated[int | str, Field(union_mode="left_to_right")]  # alike for 1, 1.0 and "1"
_Entry = TypeVar("_Entry", "_Image", "_Category")


class _Image(BaseModel):
    id: Id
    file_name: str
    width: float | None = None
    height: float | None = None


class _Category(BaseModel, coerce_numbers_to_str=True):
    id: Id
    name: str | None = None


class _Annotation(BaseModel):
    image_id: Id
    category_id: Id | None = None
    bbox: list[FiniteFloat] | None = None
    segmentation: Any = None
    iscrowd: bool | None = None
    attributes: Any = None

    @property
    def is_crowd(self) -> bool:
        """CVAT, which adds attributes, sets the flag on every single object that was painted."""
        return bool(self.iscrowd) and self.attributes is None


class _File(BaseModel):
    images: list[_Image] = []
    categories: list[_Category] | None = None
    annotations: list[_Annotation] | None = None

    @property
    def has_boxes(self) -> bool:
        """And not captions or classes alone."""
        shaped = (each.bbox is not None or each.segmentation for each in self.annotations or ())
        return bool(self.images) and (self.annotations == [] or any(shaped))


def read_tree(tree: Tree, reading: Reading) -> Annotations | None:
    names = tree.ending_in(".json")
    if any("instances_" in name for name in names):  # COCO's own download has more on its images
        others = ("captions_", "person_keypoints_")
        tree.used.update(name for name in names if posixpath.basename(name).startswith(others))
    return read_files(tree, [name for name in names if name not in tree.used], reading)


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Annotations | None:
    """Those of `names` that are COCO files of boxes."""
    names = [name for name in names if _SIGNS.match(tree.peek(name, _GLANCE))]
    loaded = {name: _load(tree, name, reading) for name in names}
    splits = splits_of_listings([name for name, content in loaded.items() if content.has_boxes])
    images = []
    for name, split in splits.items():
        images += _images(Finder(tree, name), loaded[name], split, reading)
    return Annotations("COCO", images) if splits else None


def _load(tree: Tree, name: str, reading: Reading) -> _File:
    """Such a file is often one long line, which `text_files` would refuse."""
    noun = f"COCO file, or needs its {option('encoding')}"
    with explained(tree.shown(name), noun), tree.open(name) as file:
        content = file.read()
        limits.require_memory(tree.shown(name), _MEMORY_PER_BYTE * len(content), "Split it.")
        return _File.model_validate_json(content.decode(reading.asked.encoding or "utf-8-sig"))


def _images(finder: Finder, file: _File, split: str | None, reading: Reading) -> list[MarkedImage]:
    shown = finder.tree.shown(finder.source)
    if file.categories is None:
        raise CapskitError(f"{shown} is no whole COCO file: it needs a list of 'categories'.")
    categories = _by_id(file.categories, "categories", shown)
    by_image = collections.defaultdict[Id | None, list[_Annotation]](list)
    for annotation in file.annotations or ():
        by_image[annotation.image_id].append(annotation)
    images = []
    for key, entry in _by_id(file.images, "images", shown).items():
        own = by_image.pop(key, [])
        with reading.noting_faults(f"{shown}, image {key}"):
            marks = [_mark(each, categories) for each in own if not each.is_crowd]
            crowds = [_mark(each, categories) for each in own if each.is_crowd and each.bbox]
            name, size = finder.image(entry.file_name), (entry.width or 0, entry.height or 0)
            images.append(MarkedImage(name, shown, marks, split, size, crowds))
    for key in by_image:
        reading.faults.append(f"{shown} has annotations for the image {key}, but does not list it.")
    return images


def _by_id(entries: list[_Entry], noun: str, shown: str) -> dict[Id | None, _Entry]:
    found: dict[Id | None, _Entry] = {}
    for entry in entries:
        if found.setdefault(entry.id, entry) != entry:
            raise CapskitError(f"In {shown}, several {noun} have the id {entry.id}.")
    return found


def _mark(annotation: _Annotation, categories: dict[Id | None, _Category]) -> Mark:
    if not (category := categories.get(annotation.category_id)):
        raise CapskitError(f"the category {annotation.category_id} is not among the file's")
    label = (category.name or "").strip() or str(category.id)
    match annotation.bbox, annotation.segmentation, annotation.attributes:
        case [_, _, _, _] as box, _, {"rotation": degrees}:
            return Mark.from_corner(label, *box).turned(degrees)
        case [_, _, _, _] as box, _, _:
            return Mark.from_corner(label, *box)
        case None | [], [[_, _, *_], *_] as polygons, _ if all(type(e) is list for e in polygons):
            return Mark.around(label, [number(it, "a corner") for each in polygons for it in each])
    raise CapskitError(f"a bbox should be [left, top, width, height], not {annotation.bbox!s:.60}")
