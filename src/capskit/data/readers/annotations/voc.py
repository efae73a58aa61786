"""Pascal VOC: an XML file for each image, and perhaps lists of the splits in ImageSets/Main."""

import logging
import math
import posixpath
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from capskit.core.errors import CapskitError, first_few, option
from capskit.data.readers import text_files
from capskit.data.readers.annotations import places
from capskit.data.readers.annotations.marks import Annotations, Mark, MarkedImage, as_fault, number
from capskit.data.readers.annotations.sniffing import first_bytes, spread
from capskit.data.readers.image_files import is_image_name
from capskit.data.readers.names import SPLIT_WORDS
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

log = logging.getLogger(__name__)

_ROOT = re.compile(rb"<annotation[\s>]")
_LIST = re.compile(r"(.*/|)imagesets/(?:main/)?(\w+)\.txt", re.IGNORECASE)
_LIST_NAMES = {word: split for split, words in SPLIT_WORDS.items() for word in words}


def read_tree(tree: Tree, reading: Reading) -> Annotations | None:
    files = [name for name in tree.names if name.lower().endswith(".xml")]
    if not any(_ROOT.search(first_bytes(tree, name)) for name in spread(files)):
        return None
    by_stem, lists = places.images_by_stem(tree.names), _lists(tree, reading)
    images, unlisted = [], []
    for name in files:
        root = next((each for each in sorted(lists, reverse=True) if name.startswith(each)), None)
        splits = [None] if root is None else lists[root].pop(places.stem_of(name), [])
        with as_fault(tree.shown(name), reading):
            if splits and (annotation := _parse(tree, name, reading)).tag == "annotation":
                image, marks = _image(annotation, name, by_stem), _marks(annotation)
                size = _stated_size(annotation)
                images += [MarkedImage(image, tree.shown(name), marks, at, size) for at in splits]
        unlisted += [] if splits else [name]
    if unlisted:
        log.warning(
            "Skipped XML files that no list in ImageSets names (%d): %s",
            *(len(unlisted), first_few(unlisted, 3)),
        )
    if lacking := [stem for listed in lists.values() for stem in listed]:
        log.warning(
            "Skipped names in ImageSets that have no XML file (%d): %s",
            *(len(lacking), first_few(lacking, 3)),
        )
    return Annotations("Pascal VOC", images)


def _lists(tree: Tree, reading: Reading) -> dict[str, dict[str, list[str | None]]]:
    """By the folder that holds ImageSets, and by an image's stem, the splits that list it."""
    files: dict[str, dict[str, str]] = {}
    for match in filter(None, map(_LIST.fullmatch, tree.names)):
        if (word := match[2].lower()) in (*_LIST_NAMES, "trainval"):
            files.setdefault(match[1], {})[_LIST_NAMES.get(word, word)] = match[0]
    lists: dict[str, dict[str, list[str | None]]] = {root: {} for root in files}
    for root, by_split in files.items():
        for split in filter(by_split.__contains__, SPLIT_WORDS):
            for stem in _stems(tree, by_split[split], reading):
                lists[root].setdefault(stem, []).append(split)
        if "trainval" in by_split and "train" not in by_split:
            for stem in _stems(tree, by_split["trainval"], reading):
                lists[root].setdefault(stem, ["train"])
    return lists


def _stems(tree: Tree, name: str, reading: Reading) -> list[str]:
    lines = text_files.read_text(tree, name, reading).replace("\\", "/").split("\n")
    files = [posixpath.basename(line.strip()) for line in lines if line.strip()]
    with_suffix = {file for file in files if is_image_name(file) or file.endswith(".xml")}
    return [places.stem_of(file) if file in with_suffix else file for file in dict.fromkeys(files)]


def _parse(tree: Tree, name: str, reading: Reading) -> Element:
    read = text_files.read_text(tree, name, reading) if reading.asked.encoding else None
    content = read or bytes(text_files.read_bytes(tree, name))
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        other = "" if content.isascii() else f", or needs its {option('encoding')}"
        raise CapskitError(f"the XML is damaged{other} ({error})") from error


def _image(annotation: Element, name: str, by_stem: dict[str, list[str]]) -> str:
    """Files get renamed together, and the name inside the XML then stays behind."""
    stated = posixpath.basename(annotation.findtext("filename", "").strip().replace("\\", "/"))
    stems = places.stem_of(name), places.stem_of(stated), stated
    found = next(filter(None, map(by_stem.get, stems)), [])
    return places.nearest(found, name, stated or stems[0])


def _stated_size(annotation: Element) -> tuple[float, float] | None:
    """Some programs write zeros, or nothing, for a size that they do not know."""
    width, height = (
        number(annotation.findtext(f"size/{side}", "").strip() or 0, f"the image's {side}")
        for side in ("width", "height")
    )
    return (width, height) if width and height else None


def _marks(annotation: Element) -> list[Mark]:
    marks = []
    for place, thing in enumerate(annotation.findall("object"), 1):
        if not (label := thing.findtext("name", "").strip()):
            raise CapskitError(f"object {place} has no name")
        corners = [
            number(thing.findtext(f"bndbox/{edge}"), f"the {edge} of object {place}")
            for edge in ("xmin", "ymin", "xmax", "ymax")
        ]
        marks.append(_turned(Mark.between(label, *corners), thing, place))
    return marks


def _turned(mark: Mark, thing: Element, place: int) -> Mark:
    """CVAT writes a turned box as an upright one with a rotation. This is the box around it."""
    rotation = thing.findtext("attributes/attribute[name='rotation']/value") or 0
    angle = math.radians(number(rotation, f"the rotation of object {place}"))
    cos, sin = abs(math.cos(angle)), abs(math.sin(angle))
    width, height = mark.width, mark.height
    return mark._replace(width=cos * width + sin * height, height=sin * width + cos * height)
