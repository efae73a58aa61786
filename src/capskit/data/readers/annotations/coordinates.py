"""What the names of a table's columns say of its points or boxes."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from capskit.data.readers.annotations.marks import Mark
from capskit.data.readers.names import name_key

_PREFIX = re.compile("^(?!bbox$)(b?box|bb|bndbox|boundingbox|rect)(?=.)")
_UNIT = re.compile(r"(?<=.)[(\[]?(px|pixels?)[)\]]?$")
_NEAR_CORNERS = "xmin ymin", "minx miny", "left top", "xtl ytl", "startx starty", "x0 y0", "x1 y1"
_FAR_CORNERS = "xmax ymax", "maxx maxy", "right bottom", "xbr ybr", "endx endy", "x1 y1", "x2 y2"
_CENTRES = (
    *("cx cy", "xc yc", "xcenter ycenter", "xcentre ycentre", "centerx centery", "centrex centrey"),
    *("centroidx centroidy", "xcentroid ycentroid"),
)
_POINTS = "x y", "posx posy", "xpos ypos", "positionx positiony", "xcoord ycoord"
_SIDES = "width height", "w h"
_IMAGE_SIDES = "imagewidth imageheight", "imgwidth imgheight", "imagew imageh", "imgw imgh"

# The names of the columns, and what makes a mark of a label and their values. The first that fits
# is taken. None is for boxes that may be given by a corner or by the centre.
_FORMS: dict[str, Callable[..., Mark] | None] = {
    **{f"{a} {b}": Mark.between for a, b in zip(_NEAR_CORNERS, _FAR_CORNERS, strict=True)},
    **{f"{corner} {sides}": Mark.from_corner for corner in _NEAR_CORNERS for sides in _SIDES},
    **{f"{centre} {sides}": Mark for centre in _CENTRES for sides in _SIDES},
    **{f"{point} {sides}": None for point in _POINTS for sides in _SIDES},
    **dict.fromkeys((*_POINTS, *_CENTRES), Mark),
    "bbox": None,
}


class Coordinates(NamedTuple):
    columns: list[int]
    make_mark: Callable[..., Mark] | None
    image_sides: list[int]  # the columns of the image's width and height, or none


def find(names: Sequence[str]) -> Coordinates | None:
    keys = {_UNIT.sub("", name_key(name)): at for at, name in enumerate(names)}
    # Of "width" and "box_width", the second is the box's.
    places = keys | {_PREFIX.sub("", key): at for key, at in keys.items() if _PREFIX.match(key)}
    if {"x3", "y3"} <= places.keys() or {"x0", "x1", "x2"} <= places.keys():  # landmarks
        places = {key: at for key, at in places.items() if not re.fullmatch(r"[xy]\d", key)}
    for form, make_mark in _FORMS.items():
        if columns := _all_of(form, places):
            free = {key: at for key, at in keys.items() if at not in columns}
            sides = (_all_of(each, free) for each in (*_IMAGE_SIDES, "width height"))
            return Coordinates(columns, make_mark, next(filter(None, sides), []))
    return None


def _all_of(names: str, places: dict[str, int]) -> list[int]:
    return [places[name] for name in names.split()] if {*names.split()} <= places.keys() else []
