"""Pascal VOC: an XML file for each image."""

import posixpath
import re
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

from capskit.core.errors import CapskitError, option
from capskit.data.readers import text_files
from capskit.data.readers.annotations import places
from capskit.data.readers.annotations.marks import Annotations, Mark, MarkedImage, number, spread
from capskit.data.readers.names import stem_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.tree import Tree

_ROOT = re.compile(rb"<annotation[\s>]")


def read_tree(tree: Tree, reading: Reading) -> Annotations | None:
    files = [name for name in tree.names if name.lower().endswith(".xml")]
    if not any(_ROOT.search(tree.peek(name)) for name in spread(files)):
        return None
    by_stem, images = places.images_by_stem(tree.names), []
    for name in files:
        with reading.noting_faults(tree.shown(name)):
            if (annotation := _parse(tree, name, reading)).tag == "annotation":
                image, marks = _image(annotation, name, by_stem), _marks(annotation)
                images.append(
                    MarkedImage(image, tree.shown(name), marks, None, _stated_size(annotation))
                )
    return Annotations("Pascal VOC", images)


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
    stems = stem_of(name), stem_of(stated), stated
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
        rotation = thing.findtext("attributes/attribute[name='rotation']/value")
        marks.append(Mark.between(label, *corners).turned(rotation))
    return marks
