"""Pascal VOC: an XML file for each image."""

import re
from pathlib import PureWindowsPath
from xml.etree import ElementTree

from capskit.core.errors import CapskitError, option
from capskit.data.readers.annotations.marks import Annotations, Mark, MarkedImage, number
from capskit.data.readers.file_index import FileIndex, only
from capskit.data.readers.names import is_image_name, stem_of
from capskit.data.readers.reading import Reading
from capskit.data.readers.text_files import read_bytes, read_text
from capskit.data.readers.tree import Tree

_ROOT = re.compile(rb"<annotation[\s>]")


def read_tree(tree: Tree, reading: Reading) -> Annotations | None:
    files = tree.ending_in(".xml")
    if not any(_ROOT.search(tree.peek(name)) for name in files):
        return None
    index = FileIndex(filter(is_image_name, tree.names))
    images = []
    for name in files:
        with reading.noting_faults(shown := tree.shown(name)):
            if (root := _parse(tree, name, reading)).tag == "annotation":
                marks = [_mark(each, place) for place, each in enumerate(root.findall("object"), 1)]
                size = _side(root, "width"), _side(root, "height")
                images.append(MarkedImage(_image(root, name, index), shown, marks, None, size))
    return Annotations("Pascal VOC", images)


def _parse(tree: Tree, name: str, reading: Reading) -> ElementTree.Element:
    """Unless the user gives an encoding, the XML declares its own."""
    content = read_text(tree, name, reading) if reading.asked.encoding else read_bytes(tree, name)
    try:
        return ElementTree.fromstring(content.lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        problem = f"the XML is damaged, or needs its {option('encoding')}"
        raise CapskitError(f"{problem} ({error})") from error


def _image(root: ElementTree.Element, name: str, index: FileIndex) -> str:
    """Files get renamed together, and the name inside the XML then stays behind."""
    stated = PureWindowsPath(root.findtext("filename", "").strip()).name
    paths = stem_of(name), stated, stem_of(stated)
    path = next(filter(index.has, paths), stated or paths[0])
    return only(index.closest(path, name), path)


def _side(root: ElementTree.Element, side: str) -> float:
    return number(root.findtext(f"size/{side}", "").strip() or 0, f"the image's {side}")


def _mark(thing: ElementTree.Element, place: int) -> Mark:
    if not (label := thing.findtext("name", "").strip()):
        raise CapskitError(f"object {place} has no name")
    corners = [
        number(thing.findtext(f"bndbox/{edge}"), f"the {edge} of object {place}")
        for edge in ("xmin", "ymin", "xmax", "ymax")
    ]
    rotation = thing.findtext("attributes/attribute[name='rotation']/value")
    return Mark.between(label, *corners).turned(rotation)
