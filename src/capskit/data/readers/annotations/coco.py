"""COCO: a JSON file that lists images, categories and boxes."""

import collections
import json
import posixpath
import re
from collections.abc import Sequence
from typing import Any

from capskit.core.errors import CapskitError, option
from capskit.data import limits
from capskit.data.readers.annotations import places
from capskit.data.readers.annotations.marks import Annotations, Mark, MarkedImage, number, spread
from capskit.data.readers.file_kinds import Finder
from capskit.data.readers.reading import Reading
from capskit.data.readers.tables.formats import explained
from capskit.data.readers.tree import Tree

Entry = dict[str, Any]

_GLANCE, _MEMORY_PER_BYTE = 2**20, 8
_SIGNS = re.compile(rb'"(images|annotations)"\s*:\s*\['), re.compile(rb'"(file_name|bbox)"')
_LIKELY_NAME = re.compile("annotations?[._]|instances|coco|labels|train|val|test", re.IGNORECASE)
_LISTS = ("images", "annotations", "categories")


def read_tree(tree: Tree, reading: Reading) -> Annotations | None:
    files = [name for name in tree.names if name.lower().endswith(".json")]
    # Where each image has a JSON file of its own, only a few of those are looked at.
    likely = [name for name in files if _LIKELY_NAME.search(posixpath.basename(name))]
    if not any(_is_coco(tree, name) for name in {*spread(likely), *spread(files)}):
        return None
    # COCO's own download has captions and keypoints for the same images.
    others = ("captions_", "person_keypoints_") if any("instances_" in n for n in files) else ()
    tree.used.update(name for name in files if posixpath.basename(name).startswith(others))
    return read_files(tree, [name for name in files if name not in tree.used], reading)


def read_files(tree: Tree, names: Sequence[str], reading: Reading) -> Annotations | None:
    """Those of `names` that are COCO files of boxes, and not of captions or classes alone."""
    loaded = {name: _load(tree, name, reading) for name in names if _is_coco(tree, name)}
    contents = {name: content for name, content in loaded.items() if _has_boxes(content)}
    images = []
    for name, split in zip(contents, places.splits_of_files([*contents]), strict=True):
        images += _images(tree, name, contents[name], split, reading)
    return Annotations("COCO", images) if contents else None


def _is_coco(tree: Tree, name: str) -> bool:
    start = tree.peek(name, _GLANCE)
    return all(sign.search(start) for sign in _SIGNS)


def _load(tree: Tree, name: str, reading: Reading) -> Any:
    """Such a file is often one long line, which `text_files` would refuse."""
    with (
        explained(tree.shown(name), f"JSON, or needs its {option('encoding')}"),
        tree.open(name) as file,
    ):
        content = file.read()
        limits.require_memory(tree.shown(name), _MEMORY_PER_BYTE * len(content), "Split it.")
        return json.loads(
            content.decode(reading.asked.encoding) if reading.asked.encoding else content
        )


def _has_boxes(content: Any) -> bool:
    if not isinstance(content, dict) or not isinstance(content.get("annotations"), list):
        return False
    if not content["annotations"]:
        return "images" in content
    return "images" in content and any(
        isinstance(each, dict) and ("bbox" in each or "segmentation" in each)
        for each in content["annotations"]
    )


def _images(
    tree: Tree, name: str, content: Entry, split: str | None, reading: Reading
) -> list[MarkedImage]:
    shown, finder = tree.shown(name), Finder(tree, name)
    for key in _LISTS:
        listed = content.get(key)
        if not isinstance(listed, list) or not all(isinstance(each, dict) for each in listed):
            raise CapskitError(f"{shown} is no whole COCO file: it needs a list of {key!r}.")
    entries, categories = (_by_id(content[key], key, shown) for key in ("images", "categories"))
    by_image = collections.defaultdict(list)
    for annotation in content["annotations"]:
        by_image[_spelling(annotation.get("image_id"))].append(annotation)
    for key in sorted(by_image.keys() - entries.keys()):
        reading.faults.append(f"{shown} has annotations for the image {key}, but does not list it.")
    images = []
    for key, entry in entries.items():
        with reading.noting_faults(f"{shown}, image {key}"):
            if not (path := str(entry.get("file_name") or "").strip()):
                raise CapskitError("it has no file_name")
            marks = [_mark(each, categories) for each in by_image[key] if not _is_crowd(each)]
            width, height = (number(entry.get(s) or 0, f"its {s}") for s in ("width", "height"))
            size = (width, height) if width and height else None
            crowds = [
                _mark(each, categories)
                for each in by_image[key]
                if _is_crowd(each) and each.get("bbox")
            ]
            images.append(
                MarkedImage(places.listed_image(finder, path), shown, marks, split, size, crowds)
            )
    return images


def _spelling(identifier: Any) -> str:
    """Alike for 1, 1.0 and "1"."""
    return str(identifier).removesuffix(".0")


def _by_id(entries: list[Entry], noun: str, shown: str) -> dict[str, Entry]:
    found: dict[str, Entry] = {}
    for entry in entries:
        if found.setdefault(key := _spelling(entry.get("id")), entry) != entry:
            raise CapskitError(f"In {shown}, several {noun} have the id {key}.")
    return found


def _is_crowd(annotation: Entry) -> bool:
    """CVAT, which adds attributes, sets the flag on every single object that was painted."""
    return annotation.get("iscrowd") in (1, "1") and "attributes" not in annotation


def _mark(annotation: Entry, categories: dict[str, Entry]) -> Mark:
    if (key := _spelling(annotation.get("category_id"))) not in categories:
        raise CapskitError(f"the category {key} is not among the file's categories")
    name = categories[key].get("name")
    label = key if name is None else str(name).strip() or key
    match annotation.get("bbox"), annotation.get("segmentation"):
        case [_, _, _, _] as box, _:
            upright = Mark.from_corner(label, *(number(each, "a value of a bbox") for each in box))
            attributes = annotation.get("attributes")
            return upright.turned(isinstance(attributes, dict) and attributes.get("rotation"))
        case None | [], [[_, _, *_], *_] as polygons if all(type(e) is list for e in polygons):
            values = [number(each, "a corner") for polygon in polygons for each in polygon]
            return Mark.around(label, values)

    box = annotation.get("bbox")
    raise CapskitError(f"a bbox should be [left, top, width, height], not {box!s:.60}")
